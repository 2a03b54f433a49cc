#include "quantize/calibration_text.h"

#include <algorithm>

#include "base/error.h"
#include "base/free_memory.h"
#include "cpu/backend.h"
#include "generate/model_state.h"
#include "generate/sampler.h"
#include "models/footprint.h"
#include "models/token_inputs.h"
#include "weights/policy.h"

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

// Extends sequences that all have the same length to `length`.
void sample_together(Executable& step, TokenInputs& inputs, Sampler& sampler, std::span<std::vector<TokenId>> sequences,
                     int length, int vocab_size, std::span<const TokenId> banned, Phase& phase) {
  std::vector<float> logits(sequences.size() * vocab_size);
  float* output = logits.data();
  for (int position = 0; position + 1 < length; ++position) {
    std::vector<TokenId> tokens;
    std::vector<Segment> segments;
    for (const auto& sequence : sequences) {
      segments.push_back({1, position, static_cast<int>(tokens.size())});
      tokens.push_back(sequence[position]);
    }
    step.run({tokens, 0, {&output, 1}, nullptr, &phase.poll(), segments, inputs.fetch(tokens)});
    if (!cpu::kernels().all_finite(logits.data(), logits.size())) {
      fail("the model's logits hold NaN or infinity, so it cannot write text. Use --calibrate FILE or --no-calibrate");
    }
    for (std::size_t row = 0; row < sequences.size(); ++row) {
      if (std::ssize(sequences[row]) > position + 1) continue;
      sequences[row].push_back(sampler.pick(std::span(logits).subspan(row * vocab_size, vocab_size), banned));
    }
    phase.advance(static_cast<double>(sequences.size()));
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
  const ModelGraph model = describe_model(checkpoint, Policy("q4", "f16"));
  const int vocab_size = model.dimensions.vocab_size;
  const int length = window_length(model.dimensions, tokens);
  const std::vector<TokenId> opening = opening_tokens(checkpoint, tokenizer_in(checkpoint.folder()), vocab_size);
  Windows windows(ceil_div(tokens, length), opening);
  std::mt19937 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same command must give the same folder
  for (auto& window : windows) {
    window.push_back(static_cast<TokenId>(random() % vocab_size));
    window.resize(std::min<std::size_t>(window.size(), length));
  }
  std::vector<TokenId> banned = checkpoint.stop_ids();
  std::erase_if(banned, [&](TokenId id) { return id >= vocab_size || id == windows.front().back(); });

  const std::size_t sequences = std::min<std::size_t>(kSampledAtOnce, windows.size());
  require_free_memory(footprint(model).packed_bytes + sequences * kv_bytes(model, length),
                      "generating calibration text",
                      "Give a text with --calibrate FILE, which needs only one layer in memory");
  const auto backend = cpu::make_backend(model.graph, model.sources, cpu::kernels(), threads, phase.poll());
  TokenInputs inputs(model);
  const auto step = backend->prepare(compile(
      model.graph,
      {.max_rows = kSampledAtOnce, .outputs = {model.logits}, .output_rows = Rows::kAll, .inputs = inputs.values()}));
  Sampler sampler({.temperature = 1, .top_p = 0.95, .seed = 0}, vocab_size);
  for (std::span rest(windows); !rest.empty();) {
    const auto batch = rest.first(std::min<std::size_t>(kSampledAtOnce, rest.size()));
    sample_together(*step, inputs, sampler, batch, length, vocab_size, banned, phase);
    rest = rest.subspan(batch.size());
  }
  return windows;
}

}  // namespace strop::shrink
