#include "strop/model.h"

#include <chrono>

#include "base/error.h"
#include "formats/hub.h"
#include "generate/model_state.h"
#include "tokenizer/text_sample.h"

namespace strop {

std::optional<Tokenizer> tokenizer_in(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "tokenizer.json";
  std::error_code ignored;
  // A broken link in the hub cache is a damaged file, not an absent one.
  if (!std::filesystem::exists(std::filesystem::symlink_status(file, ignored))) return std::nullopt;
  return Tokenizer(folder.string());
}

Model::State::State(const Checkpoint& checkpoint, const LoadOptions& options, const Poll& poll)
    : folder(checkpoint.folder()),
      stop_ids(checkpoint.stop_ids()),
      bos_id(checkpoint.bos_id()),
      parallel(std::max(options.parallel, 1)),
      tokenizer(has_encoder(checkpoint.config()) ? std::nullopt : tokenizer_in(folder)),
      codec(has_encoder(checkpoint.config()) ? load_codec(folder, checkpoint.config()) : nullptr),
      decoder(checkpoint, options, poll) {
  if (const std::optional<EncoderGraph>& encoder = decoder.model().encoder) seq2seq.emplace(decoder, *encoder);
  drafting = load_drafting(*this, options, poll);
}

EncoderDecoder& Model::State::encoder_decoder() {
  if (!seq2seq) {
    fail(
        "{}: this needs an encoder-decoder model such as T5, and {} is decoder-only. Give it a prompt with `strop run` "
        "or generate",
        folder.string(), decoder.model().architecture);
  }
  return *seq2seq;
}

const TextCodec& Model::State::text_codec() const {
  if (!codec)
    fail("{}: there is no tokenizer, so text cannot be read or written. Add its files, or use token ids",
         folder.string());
  return *codec;
}

void refuse_oversized_prompt(const Model& model, std::string_view text) {
  constexpr std::size_t kQuickBytes = 1U << 20;  // a shorter text is refused later, with its exact count
  if (text.size() <= kQuickBytes) return;
  const ModelGraph& graph = model.state().decoder.model();
  const std::size_t context = (graph.encoder ? graph.encoder->dimensions : graph.dimensions).context_length;
  // A template or a codec may change the count a little.
  if (first_tokens(model.tokenizer(), text, 2 * context).size() <= 2 * context) return;
  fail("the input has over {} tokens, but the model's context holds {}. Shorten it", 2 * context, context);
}

std::vector<TokenId> encode_prompt(const Model& model, std::string_view text) {
  refuse_oversized_prompt(model, text);
  return model.is_encoder_decoder() ? model.state().text_codec().encode_raw(text, {}).ids
                                    : model.tokenizer().encode(text);
}

std::unique_lock<std::timed_mutex> Model::State::take_turn(const Poll& poll) {
  std::unique_lock lock(mutex, std::defer_lock);
  // g++ 12's ThreadSanitizer does not see a lock that is taken against the steady clock.
  while (!lock.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds(50))) {
    if (poll) poll();
  }
  return lock;
}

Model::Model(const std::string& path_or_name, const LoadOptions& options, const Poll& poll)
    : state_(std::make_shared<State>(Checkpoint(resolve_model(path_or_name, ModelFiles::kAll, poll), poll), options,
                                     poll)) {}

int Model::vocab_size() const { return state_->decoder.model().dimensions.vocab_size; }
int Model::context_length() const { return state_->decoder.model().dimensions.context_length; }
bool Model::is_encoder_decoder() const { return state_->seq2seq.has_value(); }
int Model::parallel() const { return state_->parallel; }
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

void Model::logits(std::span<const TokenId> ids, std::span<float> out, const Poll& poll) const {
  if (is_encoder_decoder()) fail("the logits of an encoder-decoder model need decoder_ids besides the source's ids");
  const auto turn = state_->take_turn(poll);
  state_->decoder.all_logits(ids, out, poll);
}

void Model::logits(std::span<const TokenId> ids, std::span<const TokenId> decoder_ids, std::span<float> out,
                   const Poll& poll) const {
  if (!is_encoder_decoder())
    fail("decoder_ids are for encoder-decoder models, and this one is decoder-only. Leave them out");
  const auto turn = state_->take_turn(poll);
  state_->encoder_decoder().all_logits(ids, decoder_ids, out, poll);
}

}  // namespace strop
