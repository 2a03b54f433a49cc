#include "quantize/calibration_text.h"

#include <algorithm>

#include "base/error.h"
#include "base/free_memory.h"
#include "generate/model_state.h"
#include "generate/sampler.h"
#include "models/footprint.h"
#include "models/token_inputs.h"
#include "runtime/forward.h"

namespace strop::shrink {
namespace {

// Sequences that are sampled side by side share each pass over the weights.
constexpr int kSampledAtOnce = 16;

int window_length(const Dimensions& model, int tokens) { return std::min({512, model.context_length, tokens}); }

// The BOS token, if the model is used to it.
std::vector<TokenId> opening_tokens(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer,
                                    int vocab_size) {
  const int bos = checkpoint.bos_id().integer_or(-1, -1, std::numeric_limits<int>::max());
  if (bos < 0 || bos >= vocab_size) return {};
  if (!tokenizer) return {bos};
  const std::vector<TokenId> ids = tokenizer->encode("a");
  return ids.size() > 1 && ids.front() == bos ? std::vector{bos} : std::vector<TokenId>{};
}

// Windows that are written side by side draw from one sampler, in turn.
class SampledWindow final : public Request {
 public:
  SampledWindow(std::shared_ptr<const SearchSettings> bans, const std::vector<TokenId>& opening, int length,
                int vocab_size, Sampler& sampler)
      : Request(Input::kLogits, std::move(bans), {.max_tokens = length - static_cast<int>(opening.size())}, opening,
                vocab_size),
        vocab_size_(vocab_size),
        sampler_(sampler) {}

  void advance(float* logits) override {
    append(sampler_.pick({logits, vocab_size_}, lanes.front().text.mask().rule()));
    has_ended = generated() == own.max_tokens;
  }

 private:
  std::size_t vocab_size_;
  Sampler& sampler_;
};

void await_windows(Scheduler& scheduler, std::span<const Ticket<SampledWindow>> requests, Phase& phase) {
  const Ticket<SampledWindow>& first = requests.front();
  for (int done = 1; done <= first->own.max_tokens; ++done) {
    scheduler.run_until([&] { return first->generated() >= done || first->has_ended; }, phase.poll());
    phase.advance(static_cast<double>(requests.size()));
  }
}

}  // namespace

std::size_t count_tokens(std::span<const std::vector<TokenId>> windows) {
  std::size_t count = 0;
  for (const auto& window : windows) count += window.size();
  return count;
}

Windows windows_of_file(const Checkpoint& checkpoint, const Dimensions& model, const std::string& path,
                        const TextForm& form, int tokens, const Progress& progress) {
  const Phase phase(progress, "Reading the calibration text", 1);
  const Tokenizer tokenizer(checkpoint.folder().string());
  const std::size_t sample_bytes = std::max<std::size_t>(4U << 20, std::size_t{64} * tokens);
  const std::vector<TokenId> ids = tokens_in_file(tokenizer, path, form, phase.poll(), sample_bytes);
  if (const TokenId largest = std::ranges::max(ids); largest >= model.vocab_size) {
    fail("{}: it has the token id {}, outside the model's vocabulary of {}. Use the model's own tokenizer", path,
         largest, model.vocab_size);
  }
  const std::size_t length = window_length(model, tokens);
  const auto opening = length > 1 ? opening_tokens(checkpoint, tokenizer, model.vocab_size) : std::vector<TokenId>{};
  const std::size_t body = length - opening.size();
  const std::size_t count = std::min(ceil_div<std::size_t>(tokens, length), ceil_div(ids.size(), body));
  const std::size_t stride = std::max(body, ids.size() / count);
  Windows windows(count, opening);
  for (std::size_t index = 0; index < count; ++index) {
    const auto rest = std::span(ids).subspan(index * stride);
    const auto piece = rest.first(std::min(body, rest.size()));
    windows[index].insert(windows[index].end(), piece.begin(), piece.end());
  }
  return windows;
}

Windows generate_windows(const Checkpoint& checkpoint, int tokens, int threads, const Progress& progress) {
  Phase phase(progress, "Generating calibration text", tokens);
  // No window may wait for memory, or the order of the draws would depend on the machine.
  const LoadOptions options{.weights = "q4",
                            .kv = "f16",
                            .threads = threads,
                            .tuning = "none",
                            .parallel = kSampledAtOnce,
                            .cache_mb = std::numeric_limits<double>::infinity()};
  const OpenedModel opened = open_model(checkpoint.folder(), options);
  const ModelGraph& model = opened.graph;
  const int vocab_size = model.dimensions.vocab_size;
  const int length = window_length(model.dimensions, tokens);
  const std::vector<TokenId> opening = opening_tokens(checkpoint, tokenizer_in(checkpoint.folder()), vocab_size);
  Windows windows(ceil_div(tokens, length), opening);
  std::mt19937 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same command must give the same folder
  for (auto& window : windows) {
    window.push_back(static_cast<TokenId>(random() % vocab_size));
    window.resize(std::min<std::size_t>(window.size(), length));
  }
  if (std::ssize(windows.front()) == length) return windows;
  const auto bans = std::make_shared<SearchSettings>();
  for (const TokenId id : checkpoint.stop_ids()) {
    if (id != windows.front().back()) bans->banned.push_back({id});
  }

  const std::size_t sequences = std::min<std::size_t>(kSampledAtOnce, windows.size());
  require_free_memory(footprint(model).packed_bytes + sequences * kv_bytes(model, length),
                      "generating calibration text",
                      "Give a text with --calibrate FILE, which needs only one layer in memory");
  Session session(opened, options, phase.poll());
  Scheduler scheduler(session, options.parallel);
  Sampler sampler({.temperature = 1, .top_p = 0.95, .seed = 0}, vocab_size);
  for (std::span rest(windows); !rest.empty();) {
    const auto batch = rest.first(std::min<std::size_t>(kSampledAtOnce, rest.size()));
    std::vector<Ticket<SampledWindow>> requests;
    for (const auto& window : batch)
      requests.emplace_back(scheduler, std::make_shared<SampledWindow>(bans, window, length, vocab_size, sampler));
    await_windows(scheduler, requests, phase);
    for (std::size_t index = 0; index < batch.size(); ++index) {
      try {
        const std::span<const TokenId> text = requests[index].finish(phase.poll()).lanes.front().text.tokens();
        batch[index].assign(text.begin(), text.end());
      } catch (const NonFiniteLogits&) {
        fail(
            "the model's logits hold NaN or infinity, so it cannot write text. Use --calibrate FILE or --no-calibrate");
      }
    }
    scheduler.clear_prefixes(phase.poll());
    rest = rest.subspan(batch.size());
  }
  return windows;
}

}  // namespace strop::shrink
