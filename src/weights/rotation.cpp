#include "weights/rotation.h"

#include <algorithm>
#include <bit>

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

struct RotatedPiece {
  float* values;
  int first_block;  ///< within its span
  unsigned blocks;
  std::size_t width;

  void multiply_by_signs() const {
    const float factor = kRotationFactors[std::countr_zero(blocks)];
    const float factors[] = {factor, -factor};
    for (std::size_t k = 0; k < blocks * kBlockDepth; ++k) {
      const float own = factors[kRotationSigns[first_block + k / kBlockDepth] >> k % kBlockDepth & 1];
      for (std::size_t i = 0; i < width; ++i) values[k * width + i] *= own;
    }
  }

  void transform() const {
    const std::size_t size = width * blocks * kBlockDepth;
    std::size_t step = width;
    for (; 4 * step <= size; step *= 4) {
      for (float* at = values; at < values + size; at += 4 * step)
        mix_quarters(at, at + step, at + 2 * step, at + 3 * step, step);
    }
    if (step < size) mix_halves(values, values + step, step);
  }
};

template <class Visit>
void for_each_piece(float* values, int depth, std::size_t width, Visit visit) {
  const int whole = depth / kBlockDepth;
  for (int block = 0; block < whole;) {
    const unsigned blocks = std::bit_floor<unsigned>(std::min(whole - block, kSpanBlocks));
    visit(RotatedPiece{values + width * block * kBlockDepth, block % kSpanBlocks, blocks, width});
    block += static_cast<int>(blocks);
  }
}

}  // namespace

void rotate(float* values, int depth, std::size_t width) {
  for_each_piece(values, depth, width, [](const RotatedPiece& piece) {
    piece.multiply_by_signs();
    piece.transform();
  });
}

void rotate_back(float* values, int depth, std::size_t width) {
  for_each_piece(values, depth, width, [](const RotatedPiece& piece) {
    piece.transform();
    piece.multiply_by_signs();
  });
}

}  // namespace strop
