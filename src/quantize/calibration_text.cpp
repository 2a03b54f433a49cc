#include "quantize/calibration_text.h"

#include <algorithm>

#include "base/error.h"
#include "base/free_memory.h"
#include "generate/model_state.h"
#include "generate/sampler.h"
#include "models/footprint.h"
#include "models/token_inputs.h"
#include "quantize/openings.h"
#include "runtime/forward.h"

namespace strop::shrink {
namespace {

int window_length(const Dimensions& model, int tokens, int longest) {
  return std::min({longest, model.context_length, tokens});
}

// The BOS token, if the model is used to it.
std::vector<TokenId> opening_tokens(const Checkpoint& checkpoint, const std::optional<Tokenizer>& tokenizer,
                                    int vocab_size) {
  const int bos = checkpoint.bos_id().integer_or(-1, -1, std::numeric_limits<int>::max());
  if (bos < 0 || bos >= vocab_size) return {};
  if (!tokenizer) return {bos};
  const std::vector<TokenId> ids = tokenizer->encode("a");
  return ids.size() > 1 && ids.front() == bos ? std::vector{bos} : std::vector<TokenId>{};
}

// Each window has its own sampler, so it does not depend on which others are written beside it. The temperature is
// high because a tuned model's own text is plainer than what it will be given.
class SampledWindow final : public Request {
 public:
  SampledWindow(std::shared_ptr<const SearchSettings> bans, const std::vector<TokenId>& opening, int length,
                int vocab_size, std::uint64_t seed)
      : Request(Input::kLogits, std::move(bans), {.max_tokens = length - static_cast<int>(opening.size())}, opening,
                vocab_size),
        vocab_size_(vocab_size),
        sampler_({.temperature = 1.2, .top_p = 0.99, .seed = seed}, vocab_size) {}

  void advance(float* logits) override {
    append(sampler_.pick({logits, vocab_size_}, lanes.front().text.mask().rule()));
    has_ended = generated() == own.max_tokens;
  }

 private:
  std::size_t vocab_size_;
  Sampler sampler_;
};

// Each is shorter than `length`, unless that leaves no room to write.
Windows first_tokens_of_windows(const Checkpoint& checkpoint, int vocab_size, int count, std::size_t length) {
  const std::optional<Tokenizer> tokenizer = tokenizer_in(checkpoint.folder());
  const std::vector<TokenId> bos = opening_tokens(checkpoint, tokenizer, vocab_size);
  Windows windows = tokenizer ? varied_openings(*tokenizer, bos, count) : Windows(count);
  std::mt19937 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same command must give the same folder
  for (auto& window : windows) {
    if (window.empty() || std::ranges::max(window) >= vocab_size) {
      window = bos;
      window.push_back(static_cast<TokenId>(random() % vocab_size));
    }
    window.resize(std::min(window.size(), std::max<std::size_t>(length * 3 / 4, 1)));
  }
  return windows;
}

// Windows that are written side by side share each pass over the weights, but each needs its own KV cache.
int windows_at_once(const ModelGraph& model, int count, int length) {
  constexpr std::size_t kCacheBytes = 1'000'000'000;
  const auto most = std::clamp<std::size_t>(kCacheBytes / std::max<std::size_t>(kv_bytes(model, length), 1), 1, 32);
  return ceil_div(count, ceil_div(count, static_cast<int>(most)));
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
  const std::size_t length = window_length(model, tokens, 512);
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

Windows generate_windows(const Checkpoint& checkpoint, const ModelGraph& reader, int tokens, int threads,
                         const Progress& progress) {
  const int vocab_size = reader.dimensions.vocab_size;
  // Many subjects teach more than long ones.
  const int length = window_length(reader.dimensions, tokens, 96);
  const int count = ceil_div(tokens, length);
  Phase phase(progress, "Generating calibration text", static_cast<double>(count) * length);
  Windows windows = first_tokens_of_windows(checkpoint, vocab_size, count, length);
  if (length == 1) return windows;
  const auto bans = std::make_shared<SearchSettings>();
  for (const TokenId id : checkpoint.stop_ids()) bans->banned.push_back({id});
  if (std::ssize(bans->banned) >= vocab_size) bans->banned.clear();

  // The windows have a bounded size, so none needs to wait for memory.
  const LoadOptions options{.threads = threads,
                            .tuning = "none",
                            .parallel = windows_at_once(reader, count, length),
                            .cache_mb = std::numeric_limits<double>::infinity()};
  require_free_memory(options.parallel * kv_bytes(reader, length), "generating calibration text",
                      "Give a text with --calibrate FILE, which needs only one layer in memory");
  Session session(reader, checkpoint.folder(), options, Session::Packing::kNever, phase.poll());
  Scheduler scheduler(session, options.parallel);
  std::uint64_t seed = 0;
  for (std::span rest(windows); !rest.empty();) {
    const auto batch = rest.first(std::min<std::size_t>(options.parallel, rest.size()));
    std::vector<Ticket<SampledWindow>> requests;
    for (const auto& window : batch)
      requests.emplace_back(scheduler, std::make_shared<SampledWindow>(bans, window, length, vocab_size, seed++));
    const auto& longest = *std::ranges::max_element(requests, {}, [](const auto& own) { return own->own.max_tokens; });
    for (int done = 1; done <= longest->own.max_tokens; ++done) {
      scheduler.run_until([&] { return longest->generated() >= done || longest->has_ended; }, phase.poll());
      phase.advance(static_cast<double>(batch.size()) * length / longest->own.max_tokens);
    }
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
  for (std::size_t id = 0; id < reader.sources.size(); ++id)
    release_source(reader.sources[id], reader.graph.matrices[id]);
  return windows;
}

}  // namespace strop::shrink
