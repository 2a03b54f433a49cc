#include "cpu/avx2/integer_formats.h"
#include "cpu/avx2/table.h"

namespace strop::cpu::avx2 {
namespace {

constexpr int kHalves = kPanelWidth / Vector::kLanes;
constexpr int kMaxRows = 5;

constexpr int smaller(int a, int b) { return a < b ? a : b; }
constexpr int blocks_in(int depth) { return (depth + kBlockDepth - 1) / kBlockDepth; }

template <class Block>
STROP_INLINE void prefetch_block(const Block* block, std::size_t bytes_ahead) {
  STROP_UNROLL for (std::size_t line = 0; line < sizeof(Block); line += 64) {
    __builtin_prefetch(reinterpret_cast<const std::byte*>(block) + bytes_ahead + line);
  }
}

// Rows x 16 outputs. Each block is summed in integers, then scaled and added to the float sums.
template <class Format, int Rows, bool Prefetch>
[[gnu::noinline]] void multiply_tile(const Product& p, int row, int panel, std::size_t bytes_ahead) {
  using Input = typename Format::Input;
  const auto* block = reinterpret_cast<const typename Format::Block*>(p.weights.data + panel * p.weights.panel_stride);
  float* output = p.output + row * p.output_stride + panel * kPanelWidth;
  const Input* inputs[Rows];
  __m256 totals[Rows][kHalves];
  STROP_UNROLL for (int r = 0; r < Rows; ++r) {
    inputs[r] = reinterpret_cast<const Input*>(p.input + (row + r) * p.input_stride);
    STROP_UNROLL for (int h = 0; h < kHalves; ++h) {
      totals[r][h] = p.accumulate ? Vector::load(output + r * p.output_stride + h * Vector::kLanes) : Vector::all(0);
    }
  }

  for (int b = 0, blocks = blocks_in(p.depth); b < blocks; ++b, ++block) {
    if constexpr (Prefetch) prefetch_block(block, bytes_ahead);
    __m256i sums[Rows][kHalves];
    STROP_UNROLL for (int r = 0; r < Rows; ++r) sums[r][0] = sums[r][1] = Format::begin(inputs[r][b]);
    STROP_UNROLL for (int step = 0; step < Input::kWords; ++step) {
      const int word = Format::word_at(step);
      const __m256i levels[kHalves] = {Format::levels(*block, word, 0), Format::levels(*block, word, 1)};
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        const __m256i x = _mm256_set1_epi32(inputs[r][b].words[word]);
        STROP_UNROLL for (int h = 0; h < kHalves; ++h) {
          __m256i sum = Format::add(sums[r][h], levels[h], x);
          // Left alone, the compiler regroups these additions into a tree that spills every product.
          asm volatile("" : "+x"(sum));
          sums[r][h] = sum;
        }
      }
    }
    STROP_UNROLL for (int h = 0; h < kHalves; ++h) {
      const __m256 scales = Vector::load(block->scales + h * Vector::kLanes);
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        const __m256 sum = _mm256_cvtepi32_ps(Format::end(sums[r][h]));
        totals[r][h] = Vector::fma(sum, scales * inputs[r][b].scale, totals[r][h]);
      }
    }
  }

  STROP_UNROLL for (int r = 0; r < Rows; ++r) {
    STROP_UNROLL for (int h = 0; h < kHalves; ++h) {
      Vector::store(output + r * p.output_stride + h * Vector::kLanes, totals[r][h]);
    }
  }
}

template <class Format, bool Prefetch>
void sweep(const Product& p, Tile tile) {
  constexpr void (*kTiles[kMaxRows])(const Product&, int, int, std::size_t) = {
      multiply_tile<Format, 1, Prefetch>, multiply_tile<Format, 2, Prefetch>, multiply_tile<Format, 3, Prefetch>,
      multiply_tile<Format, 4, Prefetch>, multiply_tile<Format, 5, Prefetch>};
  const std::size_t bytes_ahead = blocks_in(tile.prefetch) * sizeof(typename Format::Block);
  const int rows = smaller(tile.rows, kMaxRows);
  const int panels = p.columns / kPanelWidth;
  const int strip = tile.columns_outer ? 1 : panels;
  for (int first = 0; first < panels; first += strip) {
    for (int row = 0; row < p.rows; row += rows) {
      const auto multiply = kTiles[smaller(rows, p.rows - row) - 1];
      for (int panel = first; panel < first + strip; ++panel) multiply(p, row, panel, bytes_ahead);
    }
  }
}

template <class Format>
Panels unpack(const Product& p, int prefetch, std::byte* scratch) {
  using Packed = typename Format::Block;
  auto* out = reinterpret_cast<typename Unpacked<Format>::Block*>(scratch);
  const int blocks = blocks_in(p.depth);
  for (int panel = 0; panel < p.columns / kPanelWidth; ++panel) {
    const auto* block = reinterpret_cast<const Packed*>(p.weights.data + panel * p.weights.panel_stride);
    for (int b = 0; b < blocks; ++b, ++block, ++out) {
      prefetch_block(block, blocks_in(prefetch) * sizeof(Packed));
      STROP_UNROLL for (int h = 0; h < kHalves; ++h) {
        Vector::store(out->scales + h * Vector::kLanes, Vector::load(block->scales + h * Vector::kLanes));
        STROP_UNROLL for (int word = 0; word < Format::Input::kWords; ++word) {
          out->levels[word][h] = Format::levels(*block, word, h);
        }
      }
    }
  }
  return {scratch, blocks * sizeof *out, 0};
}

template <class Format>
void multiply(const Product& p, Tile tile, std::byte* scratch) {
  if (scratch == nullptr) return sweep<Format, true>(p, tile);
  Product part = p;
  if (tile.columns_outer) part.columns = kPanelWidth;
  for (int column = 0; column < p.columns; column += part.columns) {
    part.output = p.output + column;
    part.weights = {p.weights.data + column / kPanelWidth * p.weights.panel_stride, p.weights.panel_stride, 0};
    part.weights = unpack<Format>(part, tile.prefetch, scratch);
    sweep<Unpacked<Format>, false>(part, tile);
  }
}

}  // namespace

void add_integer_products(Kernels& table) {
  table.inputs[static_cast<int>(InputType::kI16)] = {sizeof(Int16Input), encode_int16};
  table.inputs[static_cast<int>(InputType::kI8)] = {sizeof(Int8Input), encode_int8};
  table.multiply[static_cast<int>(WeightFormat::kQ8)] = multiply<Q8>;
  table.multiply[static_cast<int>(WeightFormat::kQ6)] = multiply<Q6>;
  table.multiply[static_cast<int>(WeightFormat::kQ5)] = multiply<Q5>;
  table.multiply[static_cast<int>(WeightFormat::kQ4)] = multiply<Q4>;
  table.multiply[static_cast<int>(WeightFormat::kQ3)] = multiply<Q3>;
  table.multiply[static_cast<int>(WeightFormat::kTernary)] = multiply<Ternary>;
}

}  // namespace strop::cpu::avx2
