#include "lens/logit_lens.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/kernels.h"

namespace strop {
namespace {

class LensRow {
 public:
  explicit LensRow(std::span<const float> logits) : logits_(logits), probabilities_(logits.begin(), logits.end()) {
    const auto [largest, sum] = cpu::kernels().softmax(probabilities_.data(), size(), 1);
    log_sum_ = largest + std::log(static_cast<double>(sum));
  }

  TokenId best() const { return cpu::kernels().argmax(logits_.data(), size()); }

  LensGuess guess(TokenId id) const {
    const auto better = std::ranges::count_if(logits_, [own = logits_[id]](float other) { return other > own; });
    return {.id = id, .probability = probabilities_[id], .rank = static_cast<int>(better) + 1};
  }

  std::vector<LensGuess> likeliest() const {
    std::vector<float> rest(logits_.begin(), logits_.end());
    std::vector<LensGuess> guesses;
    for (int rank = 1; rank <= std::min(LensCell::kLikeliest, size()); ++rank) {
      const TokenId id = cpu::kernels().argmax(rest.data(), size());
      rest[id] = -std::numeric_limits<float>::infinity();
      guesses.push_back({.id = id, .probability = probabilities_[id], .rank = rank});
    }
    return guesses;
  }

  // From the logits, since an early layer's probabilities underflow.
  double divergence_of(const LensRow& other) const {
    double sum = 0;
    for (int id = 0; id < size(); ++id)
      sum += probabilities_[id] * ((logits_[id] - log_sum_) - (other.logits_[id] - other.log_sum_));
    return std::max(sum, 0.0);
  }

 private:
  int size() const { return static_cast<int>(logits_.size()); }

  std::span<const float> logits_;
  std::vector<float> probabilities_;
  double log_sum_;
};

}  // namespace

std::vector<std::vector<LensCell>> logit_lens(const Model& model, std::span<const TokenId> ids,
                                              std::span<const TapValues> residuals, const Poll& poll) {
  constexpr std::size_t kRowsAtOnce = 64;
  const std::size_t vocab_size = model.vocab_size();
  std::vector<std::vector<LensCell>> cells(residuals.size());
  std::vector<float> final_logits;
  std::vector<float> logits;
  for (std::size_t first = 0; first < ids.size(); first += kRowsAtOnce) {
    const std::size_t count = std::min(kRowsAtOnce, ids.size() - first);
    const auto unembed_into = [&](const TapValues& residual, std::vector<float>& out) {
      out.resize(count * vocab_size);
      unembed(model, std::span(residual.values).subspan(first * residual.width, count * residual.width), out, poll);
    };
    unembed_into(residuals.back(), final_logits);
    std::vector<LensRow> finals;
    for (std::size_t row = 0; row < count; ++row)
      finals.emplace_back(std::span(final_logits).subspan(row * vocab_size, vocab_size));
    for (std::size_t layer = 0; layer < residuals.size(); ++layer) {
      unembed_into(residuals[layer], logits);
      for (std::size_t row = 0; row < count; ++row) {
        const LensRow own({&logits[row * vocab_size], vocab_size});
        const std::size_t next = first + row + 1;
        cells[layer].push_back({.likeliest = own.likeliest(),
                                .next = next < ids.size() ? own.guess(ids[next]) : LensGuess{},
                                .output = own.guess(finals[row].best()),
                                .divergence = finals[row].divergence_of(own)});
      }
    }
  }
  return cells;
}

}  // namespace strop
