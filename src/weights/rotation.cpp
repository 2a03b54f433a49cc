#include "weights/rotation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <type_traits>

namespace strop {
namespace {

// Two stages of the transform in one pass over memory.
void mix_quarters(float* __restrict a, float* __restrict b, float* __restrict c, float* __restrict d,
                  std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const float sums[] = {a[i] + b[i], c[i] + d[i]};
    const float differences[] = {a[i] - b[i], c[i] - d[i]};
    a[i] = sums[0] + sums[1];
    b[i] = differences[0] + differences[1];
    c[i] = sums[0] - sums[1];
    d[i] = differences[0] - differences[1];
  }
}

void mix_halves(float* __restrict a, float* __restrict b, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    const float sum = a[i] + b[i];
    b[i] = a[i] - b[i];
    a[i] = sum;
  }
}

constexpr auto kSpanSigns = [] {
  std::array<float, kSpanDepth> signs{};
  for (int k = 0; k < kSpanDepth; ++k)
    signs[k] = (kRotationSigns[k / kBlockDepth] >> k % kBlockDepth & 1) != 0 ? -1 : 1;
  return signs;
}();

template <class Width>
struct RotatedPiece {
  float* values;
  int first_block;  ///< within its span
  unsigned blocks;
  Width width;

  void multiply_by_signs() const {
    const float factor = kRotationFactors[std::countr_zero(blocks)];
    const float* signs = kSpanSigns.data() + first_block * kBlockDepth;
    for (std::size_t k = 0; k < blocks * kBlockDepth; ++k) {
      const float own = factor * signs[k];
      for (std::size_t i = 0; i < width; ++i) values[k * width + i] *= own;
    }
  }

  void transform() const {
    const std::size_t size = width * blocks * kBlockDepth;
    const auto mix_all = [&](std::size_t step) __attribute__((always_inline)) {
      for (float* at = values; at < values + size; at += 4 * step)
        mix_quarters(at, at + step, at + 2 * step, at + 3 * step, step);
    };
    // A piece has at least 32 inputs. With a constant width, these short loops become straight code.
    mix_all(width);
    mix_all(4 * width);
    std::size_t step = 16 * width;
    for (; 4 * step <= size; step *= 4) mix_all(step);
    if (step < size) mix_halves(values, values + step, step);
  }
};

template <class Visit>
void for_each_piece(float* values, int depth, std::size_t width, Visit visit) {
  const int whole = depth / kBlockDepth;
  for (int block = 0; block < whole;) {
    const unsigned blocks = std::bit_floor<unsigned>(std::min(whole - block, kSpanBlocks));
    float* const first = values + width * block * kBlockDepth;
    if (width == 1) {
      visit(RotatedPiece<std::integral_constant<std::size_t, 1>>{first, block % kSpanBlocks, blocks, {}});
    } else {
      visit(RotatedPiece<std::size_t>{first, block % kSpanBlocks, blocks, width});
    }
    block += static_cast<int>(blocks);
  }
}

}  // namespace

void rotate(float* values, int depth, std::size_t width) {
  for_each_piece(values, depth, width, [](const auto& piece) {
    piece.multiply_by_signs();
    piece.transform();
  });
}

void rotate_back(float* values, int depth, std::size_t width) {
  for_each_piece(values, depth, width, [](const auto& piece) {
    piece.transform();
    piece.multiply_by_signs();
  });
}

}  // namespace strop
