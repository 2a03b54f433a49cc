#include <cmath>
#include <limits>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "cpu/sparse_rows.h"
#include "sparse/pair_walk.h"
#include "sparse/parallel.h"

namespace strop::sparse {
namespace {

/// The running results of some rows.
class PooledRows {
 public:
  PooledRows(Reduction reduction, std::size_t rows, std::size_t channels)
      : reduction_(reduction),
        channels_(channels),
        values_(rows * channels, reduction == Reduction::kMax ? -std::numeric_limits<float>::infinity() : 0.0F),
        counts_(rows) {}

  void add(std::size_t row, const Features<const void>& input, std::size_t input_row) {
    ++counts_[row];
    if (input.dtype == Dtype::kF32) return combine(row, static_cast<const float*>(input.data) + input_row * channels_);
    widened_.resize(channels_);
    widen(format_of(input.dtype), row_at(input, input_row), channels_, widened_.data());
    combine(row, widened_.data());
  }

  /// Threads may absorb into different rows at once.
  void absorb(std::size_t row, const PooledRows& other, std::size_t other_row) {
    counts_[row] += other.counts_[other_row];
    combine(row, &other.values_[other_row * channels_]);
  }

  /// Call it once for a row.
  const float* finish(std::size_t row) {
    const std::span values(&values_[row * channels_], channels_);
    if (counts_[row] == 0) {
      std::ranges::fill(values, 0.0F);
    } else if (reduction_ == Reduction::kMean) {
      const auto count = static_cast<float>(counts_[row]);
      for (float& value : values) value /= count;
    }
    return values.data();
  }

 private:
  void combine(std::size_t row, const float* __restrict more) {
    float* __restrict const values = &values_[row * channels_];
    const std::size_t channels = channels_;
    if (reduction_ != Reduction::kMax) {
      for (std::size_t i = 0; i < channels; ++i) values[i] += more[i];
      return;
    }
    for (std::size_t i = 0; i < channels; ++i) {
      // std::max keeps a NaN that is its first argument.
      const float larger = std::max(values[i], more[i]);
      values[i] = std::isnan(more[i]) ? more[i] : larger;
    }
  }

  Reduction reduction_;
  std::size_t channels_;
  std::vector<float> values_;
  std::vector<std::size_t> counts_;
  std::vector<float> widened_;
};

/// The rows of each member of a batch, in their order: those of member `i` are `rows[starts[i]]` up to the next start.
struct RowsByMember {
  RowsByMember(std::span<const std::int32_t> batch, std::size_t members) : starts(members + 1), rows(batch.size()) {
    for (std::size_t row = 0; row < batch.size(); ++row) {
      if (batch[row] < 0 || static_cast<std::size_t>(batch[row]) >= members) {
        fail("row {} has the batch index {}, which is out of range for a batch_size of {}", row, batch[row], members);
      }
      ++starts[batch[row] + std::size_t{1}];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<std::size_t> next = starts;
    for (std::size_t row = 0; row < batch.size(); ++row) rows[next[batch[row]]++] = row;
  }

  std::vector<std::size_t> starts;
  std::vector<std::size_t> rows;
};

constexpr std::size_t kPoolingTasksPerWave = 256;

}  // namespace

void pool(const Features<const void>& input, const Neighbors& neighbors, Reduction reduction,
          const Features<void>& output, const Poll& poll) {
  check_pooling(input, neighbors.input_rows(), output, neighbors.output_rows());
  constexpr std::size_t kTileValues = 1U << 15;
  const std::size_t tile_rows = std::clamp<std::size_t>(kTileValues / input.channels, 16, 1024);
  const PairWalk walk(neighbors);
  const cpu::Kernels& kernels = cpu::kernels();
  const auto reduce_tile = [&](std::size_t tile, int /*thread*/) {
    const std::size_t first = tile * tile_rows;
    const std::size_t last = std::min(first + tile_rows, output.rows);
    PooledRows pooled(reduction, last - first, input.channels);
    const auto add = [&](std::uint32_t row, std::size_t place) { pooled.add(place - first, input, row); };
    walk.for_each(
        first, last, [](std::size_t /*tap*/) {}, add);
    for (std::size_t place = first; place < last; ++place) {
      store_row(kernels, pooled.finish(place - first), output, walk.output_row(place));
    }
  };
  run_in_waves(*shared_pool(), ceil_div(output.rows, tile_rows), kPoolingTasksPerWave, poll, reduce_tile);
}

// A member's rows are cut into pieces of a fixed length, so that the order of a sum does not depend on the threads.
// The pieces are then added in pairs, which keeps the rounding error of a long sum small.
void global_pool(const Features<const void>& input, std::span<const std::int32_t> batch, Reduction reduction,
                 const Features<void>& output, const Poll& poll) {
  check_pooling(input, batch.size(), output, output.rows);
  constexpr std::size_t kPieceRows = 256;
  const RowsByMember members(batch, output.rows);
  std::vector<std::span<const std::size_t>> pieces;
  std::vector<std::size_t> first_piece{0};
  for (std::size_t member = 0; member < output.rows; ++member) {
    const std::size_t end = members.starts[member + 1];
    std::size_t start = members.starts[member];
    do {  // A member without rows has one empty piece.
      pieces.push_back(std::span(members.rows).subspan(start, std::min(kPieceRows, end - start)));
    } while ((start += kPieceRows) < end);
    first_piece.push_back(pieces.size());
  }

  PooledRows pooled(reduction, pieces.size(), input.channels);
  run_in_waves(*shared_pool(), pieces.size(), kPoolingTasksPerWave, poll, [&](std::size_t piece, int /*thread*/) {
    PooledRows own(reduction, 1, input.channels);  // Neighbouring pieces would fight for a cache line.
    for (const std::size_t row : pieces[piece]) own.add(0, input, row);
    pooled.absorb(piece, own, 0);
  });
  for (std::size_t member = 0; member < output.rows; ++member) {
    const std::size_t first = first_piece[member];
    const std::size_t last = first_piece[member + 1];
    for (std::size_t step = 1; first + step < last; step *= 2) {
      for (std::size_t piece = first; piece + step < last; piece += 2 * step)
        pooled.absorb(piece, pooled, piece + step);
    }
    store_row(cpu::kernels(), pooled.finish(first), output, member);
  }
}

}  // namespace strop::sparse
