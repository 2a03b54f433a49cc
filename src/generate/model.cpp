#include "strop/model.h"

#include "base/error.h"
#include "chat/reply_marks.h"
#include "formats/gguf_file.h"
#include "formats/weight_files.h"
#include "generate/model_state.h"
#include "grammar/token_table.h"
#include "runtime/forward.h"
#include "tokenizer/gguf_tokenizer.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/text_sample.h"
#include "tokenizer/tokenizer_layouts.h"

namespace strop {

namespace {

// An adapter that brings a tokenizer may have been trained to end its turns with another token than its base.
std::vector<TokenId> all_stop_ids(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer) {
  std::vector<TokenId> ids = checkpoint.stop_ids();
  if (!tokenizer || checkpoint.location().tokenizer() != checkpoint.location().adapter) return ids;
  const std::optional<TokenId> end = find_added_token(*tokenizer, tokenizer->pipeline().settings.role("eos_token", ""));
  if (end && std::ranges::count(ids, *end) == 0) ids.push_back(*end);
  return ids;
}

void write_logits(Model::State& model, ModelInput input, std::span<const Edit> edits, std::span<float> out,
                  const Poll& poll) {
  check_tokens(model.graph(), input.tokens);
  const BoundEdits bound(
      model.graph(), edits,
      {.tokens = static_cast<int>(input.tokens.size()), .source_tokens = static_cast<int>(input.source.size())});
  input.edits = &bound;
  model.scheduler.run_alone(
      std::max(input.tokens.size(), input.source.size()), [&] { all_logits(model.session, input, out, poll); }, poll);
}

}  // namespace

std::optional<Tokenizer> tokenizer_in(const std::filesystem::path& folder) {
  if (is_gguf_file(folder))
    return has_gguf_tokenizer(folder) ? std::optional(Tokenizer(folder.string())) : std::nullopt;
  const std::filesystem::path file = find_tokenizer(folder).value_or("").filename();
  if (!has_entry(folder / "tokenizer.json") && file != "vocab.txt" && file != "merges.txt") return std::nullopt;
  return Tokenizer(folder.string());
}

Model::State::State(const std::string& path_or_name, const OpenedModel& opened, const LoadOptions& options,
                    const Poll& poll)
    : origin(path_or_name, opened.checkpoint),
      folder(opened.checkpoint.folder()),
      generation_config(opened.checkpoint.generation_config()),
      bos_id(opened.checkpoint.bos_id()),
      tokenizer(opened.graph.encoder ? std::nullopt : tokenizer_in(opened.checkpoint.location().tokenizer())),
      stop_ids(all_stop_ids(opened.checkpoint, tokenizer)),
      codec(opened.graph.encoder ? load_codec(opened.checkpoint.location().tokenizer(), opened.checkpoint.config())
                                 : nullptr),
      session(opened, options, poll),
      scheduler(session, options.parallel) {
  drafting = load_drafting(*this, options, poll);
}

const ModelGraph& Model::State::encoder_decoder() const {
  require_logits(graph());
  if (!graph().encoder) {
    fail(
        "{}: this needs an encoder-decoder model such as T5, and {} is decoder-only. Give it a prompt with `strop run` "
        "or generate",
        folder.string(), graph().architecture);
  }
  return graph();
}

const TextCodec& Model::State::text_codec() const {
  if (!codec)
    fail("{}: there is no tokenizer, so text cannot be read or written. Add its files, or use token ids",
         folder.string());
  return *codec;
}

const TokenTable& Model::State::token_table() {
  if (graph().encoder) fail("a schema or a regex needs a decoder-only model, and {} is not one", graph().architecture);
  if (!tokenizer) fail("{}: a schema or a regex needs a tokenizer.json, and there is none", folder.string());
  const std::lock_guard lock(token_table_mutex_);
  if (!token_table_) {
    token_table_ = std::make_shared<TokenTable>(
        token_bytes(*tokenizer, graph().dimensions.vocab_size, ReplyMarks(*tokenizer).plain()));
  }
  return *token_table_;
}

void refuse_oversized_prompt(const Model& model, std::string_view text) {
  constexpr std::size_t kQuickBytes = 1U << 20;  // a shorter text is refused later, with its exact count
  if (text.size() <= kQuickBytes) return;
  const ModelGraph& graph = model.state().graph();
  const std::size_t context = (graph.encoder ? graph.encoder->dimensions : graph.dimensions).context_length;
  // A template or a codec may change the count a little.
  if (first_tokens(model.tokenizer(), text, 2 * context).size() <= 2 * context) return;
  fail("the input has over {} tokens, but the model's context holds {}. {}", 2 * context, context,
       context_advice(graph));
}

std::vector<TokenId> encode_prompt(const Model& model, std::string_view text) {
  refuse_oversized_prompt(model, text);
  return model.is_encoder_decoder() ? model.state().text_codec().encode_raw(text, {}).ids
                                    : model.tokenizer().encode(text);
}

Model::Model(const std::string& path_or_name, const LoadOptions& options, const Poll& poll)
    : state_(new State(path_or_name, open_model(path_or_name, options, poll), options, poll), [](const State* state) {
        if (!state->scheduler.is_orphaned()) delete state;
      }) {}

int Model::vocab_size() const { return state_->graph().dimensions.vocab_size; }
int Model::context_length() const { return state_->graph().dimensions.context_length; }
bool Model::is_encoder_decoder() const { return state_->graph().encoder.has_value(); }
int Model::parallel() const { return state_->scheduler.parallel(); }
bool Model::has_tokenizer() const { return state_->codec || state_->tokenizer; }

const Tokenizer& Model::tokenizer() const {
  if (is_encoder_decoder()) return state_->text_codec().tokenizer();
  const std::optional<Tokenizer>& tokenizer = state_->tokenizer;
  if (!tokenizer) {
    fail("{}: there is no tokenizer.json, so text cannot be read or written. Add the file, or use token ids",
         state_->folder.string());
  }
  return *tokenizer;
}

void Model::logits(std::span<const TokenId> ids, std::span<float> out, const Poll& poll,
                   std::span<const Edit> edits) const {
  if (is_encoder_decoder()) fail("the logits of an encoder-decoder model need decoder_ids besides the source's ids");
  write_logits(*state_, {ids}, edits, out, poll);
}

void Model::logits(std::span<const TokenId> ids, std::span<const TokenId> decoder_ids, std::span<float> out,
                   const Poll& poll, std::span<const Edit> edits) const {
  if (!is_encoder_decoder())
    fail("decoder_ids are for encoder-decoder models, and this one is decoder-only. Leave them out");
  check_source(state_->graph(), ids);
  write_logits(*state_, {.tokens = decoder_ids, .source = ids}, edits, out, poll);
}

CacheUsage Model::cache_usage() const { return state_->scheduler.usage(); }
void Model::clear_cache(const Poll& poll) const { state_->scheduler.clear_prefixes(poll); }

}  // namespace strop
