#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/thread_pool.h"
#include "store/reader_state.h"
#include "store/row_order.h"

namespace strop::store {
namespace {

// The square of a float is exact as a double, and the order of the sums is fixed, so every CPU gives the same bits.
// A row that holds NaN counts as infinite.
double norm_of(std::span<const float> row) {
  std::array<double, 8> sums{};
  std::size_t i = 0;
  for (; i + sums.size() <= row.size(); i += sums.size()) {
    for (std::size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += double{row[i + lane]} * row[i + lane];
  }
  for (; i < row.size(); ++i) sums[0] += double{row[i]} * row[i];
  const double total = std::accumulate(sums.begin(), sums.end(), 0.0);
  return std::isnan(total) ? std::numeric_limits<double>::infinity() : std::sqrt(total);
}

// Visits the first `count` rows of an order.
void for_each_norm(const Reader& reader, std::size_t tap, const RowOrder& order, std::uint64_t count, const Poll& poll,
                   const std::function<void(std::int64_t row, double norm)>& visit) {
  constexpr std::size_t kValuesAtOnce = 2U << 20;
  reader.read(tap, {}, Dtype::kF32, {});
  const std::size_t width = reader.layout().taps[tap].width;
  const std::uint64_t step = std::min<std::uint64_t>(count, std::max<std::size_t>(kValuesAtOnce / width, 1));
  std::vector<float> values(step * width);
  std::vector<double> norms(step);
  const std::shared_ptr<ThreadPool> pool = shared_pool();
  for (std::uint64_t first = 0; first < count; first += step) {
    const std::vector<std::int64_t> rows = order.rows(first, std::min(step, count - first));
    reader.read(tap, rows, Dtype::kF32, std::as_writable_bytes(std::span(values).first(rows.size() * width)), poll);
    pool->run([&](int thread) {
      const std::size_t end = rows.size() * (thread + 1) / pool->size();
      for (std::size_t i = rows.size() * thread / pool->size(); i < end; ++i) {
        norms[i] = norm_of(std::span(values).subspan(i * width, width));
      }
    });
    for (std::size_t i = 0; i < rows.size(); ++i) visit(rows[i], norms[i]);
  }
}

}  // namespace

double Reader::median_norm(std::size_t tap, const Poll& poll) const {
  constexpr std::uint64_t kSample = 16384;
  if (rows() == 0) fail("{}: the store has no rows, so they have no median norm", folder().string());
  std::vector<double> norms;
  for_each_norm(*this, tap, RowOrder(*this, {.seed = 0}), std::min(rows(), kSample), poll,
                [&](std::int64_t, double norm) { norms.push_back(norm); });
  std::sort(norms.begin(), norms.end());
  return (norms[(norms.size() - 1) / 2] + norms[norms.size() / 2]) / 2;
}

std::vector<std::int64_t> Reader::rows_above_norm(std::size_t tap, double limit, const Poll& poll) const {
  if (!std::isfinite(limit) || limit <= 0) fail("a limit on norms must be a finite number above 0, found {}", limit);
  std::vector<std::int64_t> above;
  for_each_norm(*this, tap, RowOrder(*this, {}), rows(), poll, [&](std::int64_t row, double norm) {
    if (norm > limit) above.push_back(row);
  });
  return above;
}

}  // namespace strop::store
