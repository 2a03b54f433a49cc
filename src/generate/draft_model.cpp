#include "generate/draft_model.h"

#include <algorithm>

#include "base/error.h"
#include "cpu/kernels.h"
#include "generate/model_state.h"
#include "models/footprint.h"

namespace strop {
namespace {

Model load_draft(const LoadOptions& target, const Poll& poll) {
  LoadOptions options;
  options.weights = target.draft_weights;
  options.device = target.device;
  options.threads = target.threads;
  options.tuning = target.tuning;
  options.draft = "none";
  try {
    return Model(target.draft, options, poll);
  } catch (const ModelTooLarge& error) {
    fail("{}. Give this draft model narrower weights, or use the draft lookup", error.shortage());
  } catch (const Error& error) {
    fail("the draft must be auto, lookup, none or a model, and {} does not load: {}", target.draft, error.what());
  }
}

const Tokenizer* find_tokenizer(const Model::State& model) {
  return model.codec ? &model.codec->tokenizer() : model.tokenizer ? &*model.tokenizer : nullptr;
}

// Tokenizers decide where there are two, since the sizes of one family pad their embeddings differently.
std::optional<std::string> vocabulary_difference(const Model::State& draft, const Model::State& target) {
  const Tokenizer* own = find_tokenizer(draft);
  const Tokenizer* wanted = find_tokenizer(target);
  const bool spelled = own != nullptr && wanted != nullptr;
  const int size = spelled ? own->vocab_size() : draft.decoder.model().dimensions.vocab_size;
  const int wanted_size = spelled ? wanted->vocab_size() : target.decoder.model().dimensions.vocab_size;
  if (size != wanted_size) return fmt::format("it has {} tokens, not {}", size, wanted_size);
  for (TokenId id = 0; spelled && id < size; ++id) {
    if (own->token(id) == wanted->token(id)) continue;
    return fmt::format(R"(its token {} is "{}", not "{}")", id, own->token(id), wanted->token(id));
  }
  return std::nullopt;
}

bool can_read(const Dimensions& dimensions, std::span<const TokenId> ids) {
  return std::ssize(ids) <= dimensions.context_length && *std::ranges::max_element(ids) < dimensions.vocab_size;
}

}  // namespace

DraftModel::DraftModel(const Model::State& target, const LoadOptions& options, const Poll& poll)
    : model_(load_draft(options, poll)),
      shared_vocab_size_(std::min(model_.vocab_size(), target.decoder.model().dimensions.vocab_size)),
      step_cost_(pass_cost(model_.state().decoder.model(), 0, 1).bytes /
                 pass_cost(target.decoder.model(), 0, 1).bytes) {
  if (model_.is_encoder_decoder() != target.seq2seq.has_value()) {
    fail("{}: this draft model is {}, and {} is not. Use one of the same family, or the draft lookup", options.draft,
         target.seq2seq ? "decoder-only" : "an encoder-decoder", target.folder.string());
  }
  if (const std::optional<std::string> difference = vocabulary_difference(model_.state(), target)) {
    fail("{}: this draft model has another vocabulary than {}: {}. Use one of the same family, or the draft lookup",
         options.draft, target.folder.string(), *difference);
  }
}

std::vector<TokenId> DraftModel::guess(std::span<const TokenId> source, std::span<const TokenId> sequence, int count,
                                       const Poll& poll) const {
  Model::State& state = model_.state();
  std::optional<EncoderDecoder>& seq2seq = state.seq2seq;
  if (seq2seq && !can_read(seq2seq->source_dimensions(), source)) return {};
  std::vector<TokenId> text(sequence.begin(), sequence.end());
  try {
    for (int i = 0; i < count && can_read(state.decoder.model().dimensions, text); ++i) {
      const std::span<const float> logits =
          seq2seq ? seq2seq->next_logits(source, text, poll) : state.decoder.next_logits(text, poll);
      text.push_back(cpu::kernels().argmax(logits.data(), shared_vocab_size_));
    }
  } catch (const NonFiniteLogits&) {
    return {};
  }
  return {text.begin() + std::ssize(sequence), text.end()};
}

}  // namespace strop
