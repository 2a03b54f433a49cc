#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cpu/schedule.h"

namespace strop::cpu {

/// What a schedule is tuned for.
struct Matmul {
  static constexpr int kMaxSize = 1 << 24;

  int rows;
  int columns;
  int depth;
  /// The format of a model's packed weights; none for the general GEMM.
  std::optional<WeightFormat> weights;

  bool operator==(const Matmul&) const = default;
  /// Such as "128x64x32" or "q4 1x576x576".
  std::string name() const;
  /// False if a size is below 1 or a matrix is too large to tune.
  bool in_range() const;
  MatrixLayout layout() const { return {weights.value_or(WeightFormat::kF32), columns, depth}; }
  Schedule untuned(int threads) const;
};

bool same_schedule(const Schedule& a, const Schedule& b);

/// The memory that each thread needs.
std::size_t working_bytes(const Matmul& matmul, const Schedule& schedule);
constexpr std::size_t kMaxWorkingBytes = 256U << 20;

/// Schedules that replace the defaults, each for exactly one matmul.
class ScheduleTable {
 public:
  void add(const Matmul& matmul, const Schedule& schedule) { entries_.push_back({matmul, schedule}); }
  bool empty() const { return entries_.empty(); }
  /// The entry, or else the default.
  Schedule choose(const Matmul& matmul, int threads) const;
  /// Weights that are not packed yet keep the default: nothing was timed on them.
  Schedule choose(const MatrixLayout& weights, int rows, int threads) const;

 private:
  struct Entry {
    Matmul matmul;
    Schedule schedule;
  };
  std::vector<Entry> entries_;
};

}  // namespace strop::cpu
