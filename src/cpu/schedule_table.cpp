#include "cpu/schedule_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

namespace strop::cpu {

std::string Matmul::name() const {
  const std::string shape = fmt::format("{}x{}x{}", rows, columns, depth);
  return weights ? fmt::format("{} {}", info(*weights).name, shape) : shape;
}

bool Matmul::in_range() const {
  const auto fits = [](std::int64_t a, std::int64_t b) { return a >= 1 && a <= kMaxSize && a * b <= 1LL << 31; };
  return fits(rows, columns) && fits(columns, depth) && fits(depth, rows);
}

Schedule Matmul::untuned(int threads) const {
  return weights ? default_schedule(layout(), rows, threads) : default_gemm_schedule(rows, columns, depth, threads);
}

bool same_schedule(const Schedule& a, const Schedule& b) {
  const auto fields = [](const Schedule& s) {
    return std::tie(s.tile.rows, s.tile.columns, s.tile.columns_outer, s.tile.prefetch, s.block_rows, s.block_columns,
                    s.block_depth, s.unpack, s.split);
  };
  return fields(a) == fields(b);
}

std::size_t working_bytes(const Matmul& matmul, const Schedule& schedule) {
  // A model's matmul keeps a task's sums, twice if it is gated.
  const std::size_t sums = 2 * sizeof(float) * std::min(matmul.rows, schedule.block_rows) * schedule.block_columns;
  return scratch_bytes(schedule) + (matmul.weights ? sums : 0);
}

Schedule ScheduleTable::choose(const Matmul& matmul, int threads) const {
  const auto entry = std::ranges::find(entries_, matmul, &Entry::matmul);
  return entry == entries_.end() ? matmul.untuned(threads) : entry->schedule;
}

Schedule ScheduleTable::choose(const MatrixLayout& weights, int rows, int threads) const {
  if (weights.storage != Storage::kPanels) return default_schedule(weights, rows, threads);
  return choose({rows, weights.columns, weights.depth, weights.format}, threads);
}

}  // namespace strop::cpu
