#pragma once

#include "cuda/kernel.cuh"
#include "weights/format.h"

// A piece is what one thread takes from a panel with 16-byte loads: kColumns columns by kDepths inputs. Consecutive
// pieces lie side by side, and piece i starts at column i * kColumns % 16. A weight is scale() * level().
namespace strop::cuda {

/// Four words, which stay in registers as long as `index` is known after unrolling.
struct Quad {
  uint4 words;

  __device__ __forceinline__ unsigned operator[](int index) const {
    return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
  }
};

__device__ __forceinline__ std::uint16_t half_of(unsigned word, int which) {
  return static_cast<std::uint16_t>(word >> (16 * which));
}

template <class T>
struct FloatPiece {
  static constexpr int kColumns = 16 / sizeof(T);
  static constexpr int kDepths = 1;
  static constexpr int kPerBlock = kBlockDepth * kPanelWidth / kColumns;
  static constexpr int kInFlight = 4;

  Quad raw;

  __device__ __forceinline__ void read(const std::byte* blocks, int index) {
    raw.words = load<uint4>(blocks + index * sizeof(uint4));
  }
  __device__ __forceinline__ static int depth(int index, int /*d*/) { return index / (kPanelWidth / kColumns); }
  __device__ __forceinline__ float scale(int /*c*/) const { return 1; }
  __device__ __forceinline__ float level(int /*index*/, int c, int /*d*/) const {
    if constexpr (std::is_same_v<T, float>) {
      return __uint_as_float(raw[c]);
    } else if constexpr (std::is_same_v<T, F16>) {
      return from_f16(half_of(raw[c / 2], c % 2));
    } else {
      return from_bf16(half_of(raw[c / 2], c % 2));
    }
  }
};

template <int Bits, int Offset>
struct PlainBlock {
  static constexpr int kOffset = Offset;
  F16 scales[kPanelWidth];
  std::uint8_t planes[Bits][kPlaneBytes];
};
using Q8Block = PlainBlock<8, 0>;
using Q6Block = PlainBlock<6, 32>;
using Q5Block = PlainBlock<5, 16>;
using Q4Block = PlainBlock<4, 8>;
using Q3Block = PlainBlock<3, 4>;
using TernaryBlock = PlainBlock<2, 1>;

/// Groups g and g + 4 of four columns. After its scales, every format's block is a run of 64-byte planes.
template <class Block>
struct IntegerPiece {
  static constexpr int kColumns = 4;
  static constexpr int kDepths = 2 * kGroupDepth;
  static constexpr int kPerBlock = 16;
  static constexpr int kInFlight = 2;

  uint2 scales;
  Quad planes[3];

  __device__ __forceinline__ void read(const std::byte* blocks, int index) {
    const std::byte* block = blocks + index / kPerBlock * sizeof(Block);
    const int g = group(index);
    const auto plane = [&](int number) {
      return Quad{load<uint4>(block + sizeof(Block::scales) + (4 * number + index % 4) * sizeof(uint4))};
    };
    scales = load<uint2>(block + index % 4 * sizeof(uint2));
    planes[0] = plane(kIs<Q3Block> ? g / 2 : kIs<TernaryBlock> ? 0 : g);
    if constexpr (!kIs<Q4Block>) planes[1] = plane(kIs<Q8Block> ? g + 4 : kIs<Q3Block> ? 2 : kIs<TernaryBlock> ? 1 : 4);
    if constexpr (kIs<Q6Block> || kIs<Q3Block>) planes[2] = plane(kIs<Q6Block> ? 5 : g % 2);
  }
  __device__ __forceinline__ static int depth(int index, int d) {
    return index / kPerBlock * kBlockDepth + (group(index) + d / kGroupDepth * 4) * kGroupDepth + d % kGroupDepth;
  }
  __device__ __forceinline__ float scale(int c) const { return from_f16(half_of(c < 2 ? scales.x : scales.y, c % 2)); }
  __device__ __forceinline__ float level(int index, int c, int d) const {
    // The byte becomes the mantissa of 2^23. A conversion instruction has an eighth of an addition's throughput.
    const unsigned bits = __byte_perm(biased_levels(group(index), c, d / kGroupDepth), 0x4B000000U, 0x7650U + d % 4);
    return __uint_as_float(bits) - (0x1p23F + bias());
  }

 private:
  template <class Other>
  static constexpr bool kIs = std::is_same_v<Block, Other>;

  __device__ __forceinline__ static int group(int index) { return index / 4 % 4; }
  __device__ __forceinline__ static float bias() {
    if constexpr (kIs<Q8Block>) {
      return 128;
    } else {
      return Block::kOffset;
    }
  }

  // A byte for each input of group g + 4 * upper.
  __device__ __forceinline__ unsigned biased_levels(int g, int c, int upper) const {
    constexpr unsigned kBytes = 0x01010101U;
    if constexpr (kIs<Q8Block>) {
      return planes[upper][c] ^ 0x80 * kBytes;
    } else if constexpr (kIs<TernaryBlock>) {
      return planes[upper][c] >> 2 * g & 3 * kBytes;
    } else if constexpr (kIs<Q3Block>) {
      // A mask chooses, because the lanes of a warp differ in g.
      const unsigned split = upper == 0 ? 0 : 0U - g / 2;
      const unsigned whole = planes[upper][c] >> g % 2 * 3 & 7 * kBytes;
      return (whole & ~split) | (((planes[2][c] >> 6 & 3 * kBytes) | (planes[1][c] >> (g + 4) & kBytes) << 2) & split);
    } else {
      unsigned levels = planes[0][c] >> 4 * upper & 0xF * kBytes;
      if constexpr (kIs<Q6Block>) levels |= (planes[1 + upper][c] >> 2 * g & 3 * kBytes) << 4;
      if constexpr (kIs<Q5Block>) levels |= (planes[1][c] >> (g + 4 * upper) & kBytes) << 4;
      return levels;
    }
  }
};

/// Calls `body` with an unread piece of the format.
template <class Body>
__device__ __forceinline__ void with_piece_of(WeightFormat format, const Body& body) {
  switch (format) {
    case WeightFormat::kF32:
      return body(FloatPiece<float>{});
    case WeightFormat::kF16:
      return body(FloatPiece<F16>{});
    case WeightFormat::kBF16:
      return body(FloatPiece<BF16>{});
    case WeightFormat::kQ8_0:
      return body(IntegerPiece<Q8Block>{});
    case WeightFormat::kQ6_0:
      return body(IntegerPiece<Q6Block>{});
    case WeightFormat::kQ5_0:
      return body(IntegerPiece<Q5Block>{});
    case WeightFormat::kQ4_0:
      return body(IntegerPiece<Q4Block>{});
    case WeightFormat::kQ3_0:
      return body(IntegerPiece<Q3Block>{});
    case WeightFormat::kTernary:
      return body(IntegerPiece<TernaryBlock>{});
    default:  // ResidentModel has refused the others.
      return;
  }
}

}  // namespace strop::cuda
