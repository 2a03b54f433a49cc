#include "quantize/divergence.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/kernels.h"

namespace strop {
namespace {

// Neighbouring tokens are alike, so the spread is that of the means of runs of them.
double standard_error(std::span<const double> values) {
  const std::size_t runs = std::min<std::size_t>(values.size(), 16);
  if (runs < 2) return 0;
  const auto mean = [](std::span<const double> part) {
    return std::accumulate(part.begin(), part.end(), 0.0) / static_cast<double>(part.size());
  };
  const double overall = mean(values);
  double squares = 0;
  for (std::size_t run = 0; run < runs; ++run) {
    const std::size_t first = run * values.size() / runs;
    squares += std::pow(mean(values.subspan(first, (run + 1) * values.size() / runs - first)) - overall, 2);
  }
  return std::sqrt(squares / static_cast<double>(runs * (runs - 1)));
}

}  // namespace

LogitComparison::LogitComparison(int vocab_size) : weights_(vocab_size) {}

LogitComparison::Distribution LogitComparison::distribution(const float* logits) {
  const cpu::Kernels& kernels = cpu::kernels();
  const int size = static_cast<int>(weights_.size());
  std::copy_n(logits, size, weights_.begin());
  kernels.softmax(weights_.data(), size, 1);
  // The kernel sums in fp32, which loses as much over a large vocabulary as q8 costs.
  const double mass = std::accumulate(weights_.begin(), weights_.end(), 0.0);
  const int best = kernels.argmax(logits, size);
  return {best, mass, logits[best] - std::log(weights_[best] / mass)};
}

void LogitComparison::add(std::span<const float> reference, std::span<const float> candidate,
                          std::span<const TokenId> next) {
  const std::size_t size = weights_.size();
  for (std::size_t row = 0; row < next.size(); ++row) {
    const float* expected = reference.data() + row * size;
    const float* actual = candidate.data() + row * size;
    const Distribution q = distribution(actual);
    const Distribution p = distribution(expected);
    double gap = 0;
    for (std::size_t i = 0; i < size; ++i) gap += weights_[i] * (static_cast<double>(expected[i]) - actual[i]);
    kl_.push_back(std::max(0.0, gap / p.mass - p.log_normalizer + q.log_normalizer));
    agreements_ += p.best == q.best ? 1 : 0;
    loss_ += q.log_normalizer - actual[next[row]];
    reference_loss_ += p.log_normalizer - expected[next[row]];
  }
}

Divergence LogitComparison::result() const {
  if (kl_.empty()) return {};
  std::vector<double> sorted = kl_;
  std::sort(sorted.begin(), sorted.end());
  const auto count = static_cast<double>(sorted.size());
  const double rank = 0.99 * (count - 1);
  const auto below = static_cast<std::size_t>(rank);
  return {.tokens = sorted.size(),
          .mean_kl = std::accumulate(sorted.begin(), sorted.end(), 0.0) / count,
          .mean_kl_error = standard_error(kl_),
          .p99_kl = std::lerp(sorted[below], sorted[std::min(below + 1, sorted.size() - 1)], rank - std::floor(rank)),
          .top1_agreement = static_cast<double>(agreements_) / count,
          .perplexity = std::exp(loss_ / count),
          .reference_perplexity = std::exp(reference_loss_ / count)};
}

}  // namespace strop
