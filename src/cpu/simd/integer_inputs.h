#pragma once

#include <utility>

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"
#include "weights/rotation.h"

namespace strop::cpu::simd {

/// What is added to every level before it meets V::dot, which may want unsigned bytes.
template <class V, bool Wide>
inline constexpr int kLevelBias = !V::kUnsignedWeights     ? 0
                                  : V::kSumsPairs && !Wide ? kNarrowZero
                                                           : 128;

/// A block of inputs under a scale of its own. Each word is broadcast against one vector of weights.
struct PlainInput {
  std::int32_t words[kBlockGroups];
  /// For the whole block, and then for each half. A sum that begins with a start has kLevelBias taken out already.
  std::int32_t starts[3];
  float sums[3];  ///< of the rounded values, which is what an offset multiplies
  float scale;
  float padding;
};

/// A block of 16-bit levels. An ISA that sums pairs holds two words for each group, with its even and its odd inputs.
/// The others hold all the groups' high bytes, and then their low ones.
struct FineInput {
  std::int32_t words[2 * kBlockGroups];
  std::int32_t start;
  float scale;
};

/// A block under its span's scale. Wide levels are summed over a whole span, whose start is in its first block.
struct RotatedInput {
  std::int32_t words[kBlockGroups];
  std::int32_t starts[1];
  float scale;
};

/// Rounds rows of floats as InputType describes, to the same levels as the scalar table.
template <class V>
class IntegerInputs {
 public:
  static void add_to(Kernels& table) {
    table.inputs[static_cast<int>(InputType::kNarrow)] = {sizeof(PlainInput), encode_plain<false>};
    table.inputs[static_cast<int>(InputType::kWide)] = {sizeof(PlainInput), encode_plain<true>};
    table.inputs[static_cast<int>(InputType::kFine)] = {sizeof(FineInput), encode_fine};
    table.inputs[static_cast<int>(InputType::kRotatedNarrow)] = {sizeof(RotatedInput), encode_rotated<false>};
    table.inputs[static_cast<int>(InputType::kRotatedWide)] = {sizeof(RotatedInput), encode_rotated<true>};
  }

 private:
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  using EachLane = std::make_integer_sequence<int, V::kLanes>;
  static constexpr int kVectors = kBlockDepth / V::kLanes;
  using Block = Floats[kVectors];

  /// The summed levels of inputs 4g and 4g + 1, and those of the others.
  struct LaneSums {
    int low;
    int high;
  };

  struct Signs {
    std::uint32_t bits[kSpanDepth];

    constexpr Signs() : bits() {
      for (int k = 0; k < kSpanDepth; ++k) bits[k] = kRotationSigns[k / kBlockDepth] >> k % kBlockDepth << 31;
    }
  };

  // Lane i gets lane i ^ Distance.
  template <int Distance, class Vector, int... Lane>
  STROP_INLINE static Vector exchanged(Vector values, std::integer_sequence<int, Lane...> /*lanes*/) {
    return __builtin_shufflevector(values, values, (Lane ^ Distance)...);
  }
  template <int Distance, class Vector>
  STROP_INLINE static Vector plus_exchanged(Vector values) {
    if constexpr (Distance < V::kLanes) values += exchanged<Distance>(values, EachLane());
    return values;
  }
  // Lanes 0 and 2 get the two sums that LaneSums describes.
  template <int Count, class Vector>
  STROP_INLINE static Vector fold(const Vector* vectors) {
    Vector sums[Count];
    STROP_UNROLL for (int v = 0; v < Count; ++v) sums[v] = vectors[v];
    STROP_UNROLL for (int stage = 1; stage <= __builtin_ctz(Count); ++stage) {
      STROP_UNROLL for (int v = 0; v < Count >> stage; ++v) sums[v] += sums[v + (Count >> stage)];
    }
    return plus_exchanged<1>(plus_exchanged<4>(plus_exchanged<8>(sums[0])));
  }

  template <int Distance, int... Lane>
  STROP_INLINE static Floats mix_lanes(Floats values, std::integer_sequence<int, Lane...> lanes) {
    if constexpr (Distance == V::kLanes) {
      return values;
    } else {
      const Floats signs{((Lane & Distance) != 0 ? -1.0F : 1.0F)...};
      return mix_lanes<2 * Distance>(V::fma(values, signs, exchanged<Distance>(values, lanes)), lanes);
    }
  }
  STROP_INLINE static void mix(Floats& first, Floats& second) {
    const Floats sum = first + second;
    second = first - second;
    first = sum;
  }

  static void rotate_piece(const float* values, int first_block, int blocks, Block* out) {
    static constexpr Signs kSigns;
    const auto factor = reinterpret_cast<Words>(V::all(kRotationFactors[__builtin_ctz(blocks)]));
    for (int b = first_block; b < first_block + blocks; ++b) {
      Block x;
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
        const int k = b * kBlockDepth + v * V::kLanes;
        Words signs;
        __builtin_memcpy(&signs, kSigns.bits + k, sizeof signs);
        x[v] = mix_lanes<1>(V::load(values + k) * reinterpret_cast<Floats>(factor ^ signs), EachLane());
      }
      STROP_UNROLL for (int stage = 0; stage < __builtin_ctz(kVectors); ++stage) {
        STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
          if ((v >> stage & 1) == 0) mix(x[v], x[v | 1 << stage]);
        }
      }
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) out[b][v] = x[v];
    }
    for (int step = 1; step < blocks; step *= 2) {
      for (int b = first_block; b < first_block + blocks; b = (b + step + 1) & ~step) {
        STROP_UNROLL for (int v = 0; v < kVectors; ++v) mix(out[b][v], out[b + step][v]);
      }
    }
  }

  STROP_INLINE static void load_block(const float* values, int count, Block& x) {
    STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
      const float* source = values + v * V::kLanes;
      x[v] = count >= kBlockDepth ? V::load(source) : V::load(source, V::first(count - v * V::kLanes));
    }
  }

  // Magnitudes are compared as integers, where NaN is the largest, so that it reaches the scale.
  STROP_INLINE static Words magnitude_bits(Floats value) { return reinterpret_cast<Words>(value) & 0x7FFFFFFF; }

  // The largest lane is what may become level 127.
  template <bool Wide>
  STROP_INLINE static Words widen_extent(const Block& x, Words extent) {
    const auto include = [&](Floats value) __attribute__((always_inline)) {
      extent = V::larger(extent, magnitude_bits(value));
    };
    Block magnitudes;
    STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
      magnitudes[v] = V::abs(x[v]);
      include(magnitudes[v]);
      if constexpr (Wide) include(plus_exchanged<1>(x[v]) * (127.0F / kMostPairSum));
    }
    if constexpr (!Wide) include(fold<kVectors>(magnitudes) * (127.0F / kMostLaneSum));
    return extent;
  }

  STROP_INLINE static void round_block(const Block& x, float extent, Words (&levels)[kVectors], std::int32_t* words) {
    const float inverse = extent > 0x1p-100F ? 127 / extent : 0.0F;
    // Values that are not finite may round to anything, which must not overflow the sums.
    STROP_UNROLL for (int v = 0; v < kVectors; ++v) levels[v] = V::nearest(x[v] * inverse) << 24 >> 24;
    V::store_bytes(levels, words);
  }

  template <int Count>
  STROP_INLINE static LaneSums lane_sums(const Words* levels) {
    const Words sums = fold<Count>(levels);
    return {sums[0], sums[2]};
  }

  template <bool Wide>
  STROP_INLINE static std::int32_t start_of(LaneSums sums) {
    constexpr int kBias = kLevelBias<V, Wide>;
    if constexpr (!V::kSumsPairs || Wide) return -kBias * (sums.low + sums.high);
    return static_cast<std::int32_t>((-kBias * sums.low & 0xFFFF) | static_cast<unsigned>(-kBias * sums.high) << 16);
  }

  template <bool Wide>
  STROP_INLINE static void round_plain(const Block& x, PlainInput& out) {
    const auto extent = __builtin_bit_cast(float, V::largest(widen_extent<Wide>(x, Words{})));
    Words levels[kVectors];
    round_block(x, extent, levels, out.words);
    out.scale = extent / 127;
    const LaneSums first = lane_sums<kVectors / 2>(levels);
    const LaneSums second = lane_sums<kVectors / 2>(levels + kVectors / 2);
    const LaneSums parts[] = {{first.low + second.low, first.high + second.high}, first, second};
    STROP_UNROLL for (int part = 0; part < 3; ++part) {
      out.starts[part] = start_of<Wide>(parts[part]);
      out.sums[part] = out.scale * static_cast<float>(parts[part].low + parts[part].high);
    }
  }

  template <bool Wide>
  static void encode_plain(const float* row, int depth, std::byte* out) {
    auto* block = reinterpret_cast<PlainInput*>(out);
    for (int k = 0; k < depth; k += kBlockDepth, ++block) {
      Block x;
      load_block(row + k, depth - k, x);
      round_plain<Wide>(x, *block);
    }
  }

  STROP_INLINE static void store_fine(const Words (&levels)[kVectors], FineInput& out) {
    if constexpr (V::kSumsPairs) {
      V::store_even_and_odd(levels, out.words);
    } else {
      Words bytes[kVectors];
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) bytes[v] = (levels[v] + 128) << 16 >> 24;
      V::store_bytes(bytes, out.words);
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) bytes[v] = levels[v] << 24 >> 24;
      V::store_bytes(bytes, out.words + kBlockGroups);
    }
  }

  static void encode_fine(const float* row, int depth, std::byte* out) {
    auto* block = reinterpret_cast<FineInput*>(out);
    for (int k = 0; k < depth; k += kBlockDepth, ++block) {
      Block x;
      load_block(row + k, depth - k, x);
      Words extents{};
      STROP_UNROLL for (const Floats value : x) extents = V::larger(extents, magnitude_bits(value));
      const auto extent = __builtin_bit_cast(float, V::largest(extents));
      const float inverse = extent > 0x1p-100F ? kMostFineLevel / extent : 0.0F;
      Words levels[kVectors];
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) levels[v] = V::nearest(x[v] * inverse) << 16 >> 16;
      store_fine(levels, *block);
      block->start = start_of<true>(lane_sums<kVectors>(levels));
      block->scale = extent / kMostFineLevel;
    }
  }

  template <bool Wide>
  static void encode_rotated(const float* row, int depth, std::byte* out) {
    auto* span = reinterpret_cast<RotatedInput*>(out);
    for (; depth > 0; depth -= kSpanDepth, row += kSpanDepth, span += kSpanBlocks) {
      const int whole = depth < kSpanDepth ? depth / kBlockDepth : kSpanBlocks;
      Block x[kSpanBlocks];
      int blocks = 0;
      for (int piece = kSpanBlocks; piece > 0; piece /= 2) {
        if ((whole & piece) == 0) continue;
        rotate_piece(row, blocks, piece, x);
        blocks += piece;
      }
      if (const int rest = depth - whole * kBlockDepth; whole < kSpanBlocks && rest > 0)
        load_block(row + whole * kBlockDepth, rest, x[blocks++]);

      Words extents{};
      for (int b = 0; b < blocks; ++b) extents = widen_extent<Wide>(x[b], extents);
      const auto extent = __builtin_bit_cast(float, V::largest(extents));
      for (int b = 0; b < blocks; ++b) {
        Words levels[kVectors];
        round_block(x[b], extent, levels, span[b].words);
        span[b].scale = extent / 127;
        span[b].starts[0] = start_of<Wide>(lane_sums<kVectors>(levels));
        if (Wide && b > 0) span[0].starts[0] += span[b].starts[0];
      }
    }
  }
};

}  // namespace strop::cpu::simd
