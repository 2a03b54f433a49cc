#include "cpu/sparse_conv.h"

#include <cstring>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "sparse/parallel.h"

namespace strop::sparse {
namespace {

using cpu::IndexedProduct;
using cpu::RowPair;

// The side that a strided map made is sorted, and has no `order`.
std::uint32_t row_of(const std::uint32_t* order, std::size_t place) {
  return order != nullptr ? order[place] : static_cast<std::uint32_t>(place);
}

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
        inverse_(operands.inverse),
        pairs_(operands.pairs),
        weights_(operands.weights),
        columns_(weights_.layout.panels() * kPanelWidth),
        in_place_(output_.dtype == Dtype::kF32 && output_.channels % kPanelWidth == 0),
        input_order_(map_.strided && inverse_ ? nullptr : map_.order.as<std::uint32_t>()),
        output_order_(map_.strided && !inverse_ ? nullptr : map_.order.as<std::uint32_t>()),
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
    return in_place_ ? row_of(output_order_, place) : static_cast<std::uint32_t>(place - first);
  }

  // All taps are listed before any is multiplied, so that a kernel can prefetch across their borders.
  void list_pairs(std::size_t first, std::size_t last, Workspace& space) const {
    space.pairs.clear();
    space.batches.clear();
    const std::size_t stored = map_.taps.size();
    if (map_.strided) {
      for (std::size_t tap = 0; tap < stored; ++tap) {
        list_tap(map_.taps[tap], inverse_ ? kFrom : kTo, tap, first, last, space);
      }
    } else {
      for (std::size_t place = first; place < last; ++place) {
        space.pairs.push_back({input_order_[place], sum_row(place, first)});
      }
      space.batches.push_back({stored, space.pairs.size()});
      for (std::size_t i = 0; i < stored; ++i) list_tap(map_.taps[i], kTo, stored - 1 - i, first, last, space);
      for (std::size_t i = 0; i < stored; ++i) list_tap(map_.taps[i], kFrom, stored + 1 + i, first, last, space);
    }
    space.pairs.resize(space.pairs.size() + IndexedProduct::kGroupRows);
  }

  // Lists the links whose end `output` lies in the tile.
  void list_tap(const LinkRuns& runs, int output, std::size_t tap, std::size_t first, std::size_t last,
                Workspace& space) const {
    const auto before = [&](const Link& link) { return link[output] < first; };
    auto run = std::ranges::partition_point(runs, [&](std::span<const Link> links) { return before(links.back()); });
    const std::size_t begin = space.pairs.size();
    for (; run != runs.end() && run->front()[output] < last; ++run) {
      for (auto link = std::ranges::partition_point(*run, before); link != run->end(); ++link) {
        if ((*link)[output] >= last) break;
        const RowPair pair{row_of(input_order_, (*link)[1 - output]), sum_row((*link)[output], first)};
        // Only duplicate coordinates feed one output twice, which a kernel cannot do in one call.
        if (space.pairs.size() > begin && space.pairs.back().output == pair.output) {
          space.batches.push_back({tap, space.pairs.size()});
        }
        space.pairs.push_back(pair);
      }
    }
    if (space.pairs.size() > begin) space.batches.push_back({tap, space.pairs.size()});
  }

  void write_rows(std::size_t first, std::size_t last, const float* sums) const {
    constexpr std::size_t kRowsAhead = 4;
    const std::size_t bytes = row_bytes(output_);
    const int channels = weights_.layout.columns;
    const auto row_at = [&](std::size_t place) {
      return static_cast<std::byte*>(output_.data) + row_of(output_order_, place) * bytes;
    };
    for (std::size_t place = first; place < last; ++place, sums += columns_) {
      const std::byte* ahead = row_at(std::min(place + kRowsAhead, last - 1));
      for (std::size_t offset = 0; offset < bytes; offset += kCacheLine) __builtin_prefetch(ahead + offset, 1);
      std::byte* row = row_at(place);
      if (output_.dtype == Dtype::kF32) std::memcpy(row, sums, bytes);
      if (output_.dtype == Dtype::kF16) kernels_.narrow(sums, channels, reinterpret_cast<F16*>(row));
      if (output_.dtype == Dtype::kBF16) kernels_.narrow_bf16(sums, channels, reinterpret_cast<BF16*>(row));
    }
  }

  const cpu::Kernels& kernels_ = cpu::kernels();
  const Features<const void>& input_;
  const Features<void>& output_;
  const Neighbors::State& map_;
  bool inverse_;
  std::size_t pairs_;
  const Weights::State& weights_;
  int columns_;
  bool in_place_;  ///< the output holds the sums, which hides its cache misses behind the arithmetic
  const std::uint32_t* input_order_;
  const std::uint32_t* output_order_;
  std::vector<float> start_;  ///< the bias, padded to whole panels
};

}  // namespace

void convolve_on_cpu(const Operands& operands, const Poll& poll) { Convolution(operands).run(poll); }

}  // namespace strop::sparse
