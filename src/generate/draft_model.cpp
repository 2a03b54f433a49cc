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
  options.cache_mb = target.cache_mb;
  options.long_context = target.long_context;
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
  const int size = spelled ? own->vocab_size() : draft.graph().dimensions.vocab_size;
  const int wanted_size = spelled ? wanted->vocab_size() : target.graph().dimensions.vocab_size;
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

class Guess final : public Request {
 public:
  Guess(const ModelGraph& model, std::span<const TokenId> source, std::span<const TokenId> sequence,
        int shared_vocab_size)
      : Request(Input::kLogits, std::make_shared<SearchSettings>(),
                {.source = {source.begin(), source.end()}, .max_tokens = model.dimensions.context_length},
                {sequence.begin(), sequence.end()}, shared_vocab_size),
        vocab_size_(shared_vocab_size) {}

  /// While it is paused. Guesses that the target did not follow are dropped.
  void aim(std::span<const TokenId> sequence, int length) {
    Lane& lane = lanes.front();
    lane.text = ConstrainedTokens({sequence.begin(), sequence.end()}, *settings, own, vocab_size_);
    lane.sequence.truncate(std::min(shared_length(sequence, lane.sequence.tokens()), lane.text.size() - 1));
    snapshot_lengths = {lane.text.size()};
    length_ = length;
  }

  void advance(float* logits) override { append(cpu::kernels().argmax(logits, vocab_size_)); }
  bool is_paused() const override { return lanes.front().text.size() >= length_; }

 private:
  int vocab_size_;
  int length_ = 0;
};

}  // namespace

DraftModel::DraftModel(const Model::State& target, const LoadOptions& options, const Poll& poll)
    : model_(load_draft(options, poll)),
      shared_vocab_size_(std::min(model_.vocab_size(), target.graph().dimensions.vocab_size)),
      step_cost_(pass_cost(model_.state().graph(), 0, 1).bytes / pass_cost(target.graph(), 0, 1).bytes) {
  require_logits(model_.state().graph());
  if (model_.is_encoder_decoder() != target.graph().encoder.has_value()) {
    fail("{}: this draft model is {}, and {} is not. Use one of the same family, or the draft lookup", options.draft,
         target.graph().encoder ? "decoder-only" : "an encoder-decoder", target.folder.string());
  }
  if (const std::optional<std::string> difference = vocabulary_difference(model_.state(), target)) {
    fail("{}: this draft model has another vocabulary than {}: {}. Use one of the same family, or the draft lookup",
         options.draft, target.folder.string(), *difference);
  }
}

struct Guesser::Running {
  Ticket<Guess> request;
};

Guesser::Guesser(const DraftModel& model, std::span<const TokenId> source, std::string cache_scope)
    : model_(model), source_(source), cache_scope_(std::move(cache_scope)) {}

Guesser::~Guesser() = default;

std::vector<TokenId> Guesser::guess(std::span<const TokenId> sequence, int count, const Poll& poll) {
  Model::State& state = model_.model_.state();
  const ModelGraph& graph = state.graph();
  if (!can_read(graph.dimensions, sequence) || (graph.encoder && !can_read(graph.encoder->dimensions, source_)))
    return {};
  if (!running_) {
    auto request = std::make_shared<Guess>(graph, source_, sequence, model_.shared_vocab_size_);
    request->reuse.scope = cache_scope_;
    running_ = std::make_unique<Running>(Running{{state.scheduler, std::move(request)}});
  }
  const Ticket<Guess>& request = running_->request;
  request->aim(sequence, std::min(static_cast<int>(sequence.size()) + count, graph.dimensions.context_length + 1));
  state.scheduler.run_until([&] { return request->is_paused() || request->has_ended; }, poll);
  // One that has failed guesses no more, and the target goes on by itself.
  const std::span<const TokenId> guessed = request->lanes.front().text.tokens().subspan(sequence.size());
  return {guessed.begin(), guessed.end()};
}

}  // namespace strop
