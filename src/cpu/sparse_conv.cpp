#include "cpu/sparse_conv.h"

#include <utility>

#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/sparse_rows.h"
#include "sparse/pair_walk.h"
#include "sparse/parallel.h"

namespace strop::sparse {
namespace {

using cpu::IndexedProduct;
using cpu::RowPair;

/// A tile's pairs up to `end` belong to `tap`.
struct Batch {
  std::size_t tap;
  std::size_t end;
};

struct alignas(kCacheLine) Workspace {
  Buffer sums;
  Buffer widened;
  std::vector<RowPair> pairs;
  std::vector<Batch> batches;
};

/// A thread takes a tile of outputs that are consecutive in sorted order, and adds tap after tap to their sums. So no
/// two threads write one row, and the order of a row's sum depends on nothing but the kernel.
class Convolution {
 public:
  explicit Convolution(const Operands& operands)
      : input_(operands.input),
        output_(operands.output),
        map_(operands.map),
        walk_(operands.map, operands.inverse),
        pairs_(operands.pairs),
        weights_(operands.weights),
        columns_(weights_.layout.panels() * kPanelWidth),
        in_place_(output_.dtype == Dtype::kF32 && output_.channels % kPanelWidth == 0),
        start_(operands.bias.begin(), operands.bias.end()) {
    start_.resize(columns_);
  }

  void run(const Poll& poll) const {
    if (output_.rows == 0) return;
    const std::shared_ptr<ThreadPool> pool = shared_pool();
    const std::size_t tiles = count_tiles(pool->size());
    const double work = 2.0 * static_cast<double>(pairs_) * columns_ * weights_.layout.depth;
    const auto per_wave = static_cast<std::size_t>(kWorkPerWave * static_cast<double>(tiles) / (work + kWorkPerWave));
    std::vector<Workspace> workspaces(pool->size());
    run_in_waves(*pool, tiles, std::max<std::size_t>(per_wave, 2), poll, [&](std::size_t tile, int thread) {
      compute(output_.rows * tile / tiles, output_.rows * (tile + 1) / tiles, workspaces[thread]);
    });
  }

 private:
  static constexpr double kWorkPerWave = 8e9;

  // Long tiles use each tap's weights for more rows, and waste less on the last, short group of each tap.
  std::size_t count_tiles(std::size_t threads) const {
    constexpr std::size_t kLongest = 1024;
    constexpr std::size_t kShortest = 64;
    constexpr std::size_t kAllSums = 8U << 20;
    const std::size_t rows = std::clamp(kAllSums / threads / columns_, kShortest, kLongest);
    return std::min(round_up(ceil_div(output_.rows, rows), threads), ceil_div(output_.rows, kShortest));
  }

  void compute(std::size_t first, std::size_t last, Workspace& space) const {
    const MatrixLayout& layout = weights_.layout;
    if (!in_place_) space.sums.reserve((last - first) * columns_ * sizeof(float));
    space.widened.reserve(sizeof(float) * IndexedProduct::kGroupRows * layout.depth);
    auto* const sums = in_place_ ? static_cast<float*>(output_.data) : space.sums.as<float>();
    list_pairs(first, last, space);
    // A submanifold map's first batch is the centre tap, which reaches every row and so can start the sums.
    const float* start = map_.strided ? nullptr : start_.data();
    for (std::size_t place = first; map_.strided && place < last; ++place) {
      std::ranges::copy(start_, sums + std::size_t{sum_row(place, first)} * columns_);
    }
    std::size_t begin = 0;
    for (const Batch& batch : space.batches) {
      const cpu::Panels panels = cpu::packed_panels(layout, weights_.packed.data() + batch.tap * layout.bytes());
      kernels_.multiply_indexed({static_cast<const std::byte*>(input_.data), format_of(input_.dtype), panels,
                                 std::exchange(start, nullptr), sums, &space.pairs[begin],
                                 static_cast<int>(batch.end - begin), columns_, layout.depth,
                                 space.widened.as<float>()});
      begin = batch.end;
    }
    if (!in_place_) write_rows(first, last, sums);
  }

  std::uint32_t sum_row(std::size_t place, std::size_t first) const {
    return in_place_ ? walk_.output_row(place) : static_cast<std::uint32_t>(place - first);
  }

  // All taps are listed before any is multiplied, so that a kernel can prefetch across their borders.
  [[gnu::flatten]] void list_pairs(std::size_t first, std::size_t last, Workspace& space) const {
    space.pairs.clear();
    space.batches.clear();
    std::size_t tap = 0;
    std::size_t begin = 0;
    const auto end_batch = [&] {
      if (space.pairs.size() > begin) space.batches.push_back({tap, space.pairs.size()});
      begin = space.pairs.size();
    };
    const auto begin_tap = [&](std::size_t next) {
      end_batch();
      tap = next;
    };
    const auto add = [&](std::uint32_t input, std::size_t place) {
      space.pairs.push_back({input, sum_row(place, first)});
    };
    if (map_.duplicates == 0) {
      walk_.for_each(first, last, begin_tap, add);
    } else {
      // Duplicates may feed one output twice under a tap, which a kernel cannot do in one call.
      walk_.for_each(first, last, begin_tap, [&](std::uint32_t input, std::size_t place) {
        if (space.pairs.size() > begin && space.pairs.back().output == sum_row(place, first)) end_batch();
        add(input, place);
      });
    }
    end_batch();
    space.pairs.resize(space.pairs.size() + IndexedProduct::kGroupRows);
  }

  void write_rows(std::size_t first, std::size_t last, const float* sums) const {
    constexpr std::size_t kRowsAhead = 4;
    const std::size_t bytes = row_bytes(output_);
    for (std::size_t place = first; place < last; ++place, sums += columns_) {
      const std::byte* ahead = row_at(output_, walk_.output_row(std::min(place + kRowsAhead, last - 1)));
      for (std::size_t offset = 0; offset < bytes; offset += kCacheLine) __builtin_prefetch(ahead + offset, 1);
      store_row(kernels_, sums, output_, walk_.output_row(place));
    }
  }

  const cpu::Kernels& kernels_ = cpu::kernels();
  const Features<const void>& input_;
  const Features<void>& output_;
  const Neighbors::State& map_;
  PairWalk walk_;
  std::size_t pairs_;
  const Weights::State& weights_;
  int columns_;
  bool in_place_;             ///< the output holds the sums, which hides its cache misses behind the arithmetic
  std::vector<float> start_;  ///< the bias, padded to whole panels
};

}  // namespace

void convolve_on_cpu(const Operands& operands, const Poll& poll) { Convolution(operands).run(poll); }

}  // namespace strop::sparse
