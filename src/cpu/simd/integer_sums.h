#pragma once

#include <type_traits>

#include "cpu/simd/integer_inputs.h"
#include "cpu/simd/span_scales.h"

// The ways in which a span's levels meet its inputs. Every kernel for a format sums through one of these, and so gives
// the same bits. Each has:
//   Scales::read(format, span, blocks)    decodes what the span holds beside its codes
//   begin(input)                          what a span's total starts from; a total is floats or integers, held as Words
//   add_block(weights, inputs, b, totals) where `weights` gives group_at(step), levels(group, v) and scales(v),
//                                         and is told of each step once by ask_memory(step)
//   finish(total, scales, v, input, sum)  adds a span's total to an output
namespace strop::cpu::simd {

/// Sums of some of a block's products, for a tile of rows and vectors.
template <class V, bool Wide>
struct BlockSums {
  using Words = typename V::Words;
  using Floats = typename V::Floats;
  /// Each lane holds two int16 sums, which may wrap on the way: kMostLaneSum makes their final values fit.
  static constexpr bool kInPairs = V::kSumsPairs && !Wide;

  template <int FirstStep, int Steps, int FirstWord = 0, class Weights, class Input, int Rows, int Vectors>
  STROP_INLINE static void add(const Weights& weights, const Input* (&inputs)[Rows], int b,
                               Words (&sums)[Rows][Vectors]) {
    STROP_UNROLL for (int step = FirstStep; step < FirstStep + Steps; ++step) {
      const int group = Steps == kBlockGroups ? Weights::group_at(step) : step;
      if constexpr (FirstWord == 0) weights.ask_memory(step);
      Words levels[Vectors];
      STROP_UNROLL for (int v = 0; v < Vectors; ++v) levels[v] = weights.levels(group, v);
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        add_group(levels, V::input_word(&inputs[r][b].words[FirstWord + group]), sums[r]);
      }
    }
  }

  // Zen shares its pipes out better if all of a row's multiplications come before its additions.
  template <class Word, int Vectors>
  STROP_INLINE static void add_group(const Words (&levels)[Vectors], Word word, Words (&sums)[Vectors]) {
    Words values[Vectors];
    const auto for_each = [&](auto compute) __attribute__((always_inline)) {
      STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
        Words value = compute(v);
        STROP_PIN(value);
        values[v] = value;
      }
    };
    if constexpr (V::kSumsPairs) {
      for_each([&](int v) __attribute__((always_inline)) { return V::multiply_pairs(levels[v], word); });
      if constexpr (Wide) for_each([&](int v) __attribute__((always_inline)) { return join(values[v]); });
      for_each([&](int v) __attribute__((always_inline)) {
        return Wide ? sums[v] + values[v] : V::add_pairs(sums[v], values[v]);
      });
    } else {
      for_each([&](int v) __attribute__((always_inline)) { return V::dot(sums[v], levels[v], word); });
    }
    STROP_UNROLL for (int v = 0; v < Vectors; ++v) sums[v] = values[v];
  }

  STROP_INLINE static Words join(Words pairs) { return V::join_pairs(pairs, Words{} + 0x10001); }

  STROP_INLINE static Words start(std::int32_t value) { return V::kUnsignedWeights ? Words{} + value : Words{}; }

  STROP_INLINE static Floats to_floats(Words sum) {
    if constexpr (kInPairs) sum = join(sum);
    return __builtin_convertvector(sum, Floats);
  }

  STROP_INLINE static Words fma(Floats a, Floats b, Words total) {
    return reinterpret_cast<Words>(V::fma(a, b, reinterpret_cast<Floats>(total)));
  }
};

/// Each block, or each half, has float scales on both sides.
template <class V, bool Wide, bool Halves, bool HasOffsets>
struct PlainSums {
  using Words = typename V::Words;
  using Floats = typename V::Floats;
  using Input = PlainInput;
  using Block = BlockSums<V, Wide>;
  // Narrow codes from 0 are multiplied as they are.
  static constexpr int kBias = HasOffsets && !Wide ? 0 : kLevelBias<V, Wide>;
  static constexpr int kParts = Halves ? 2 : 1;
  static constexpr int kPanelVectors = kPanelWidth / V::kLanes;

  struct Scales {
    Floats scales[kParts * kSpanBlocks][kPanelVectors];
    Floats offsets[HasOffsets ? kParts * kSpanBlocks : 1][kPanelVectors];

    STROP_INLINE void read(const FormatInfo& format, const std::byte* span, int blocks) {
      SpanScales<V>::read(format, span, blocks, scales, offsets);
    }
  };

  STROP_INLINE static Words begin(const Input& /*input*/) { return Words{}; }

  template <int Part = 0, class Weights, int Rows, int Vectors>
  STROP_INLINE static void add_block(const Weights& weights, const Input* (&inputs)[Rows], int b,
                                     Words (&totals)[Rows][Vectors]) {
    const PlainInput* blocks[Rows];
    STROP_UNROLL for (int r = 0; r < Rows; ++r) blocks[r] = &inputs[r][b];
    constexpr int kSteps = kBlockGroups / kParts;
    constexpr int kSlot = Halves ? 1 + Part : 0;
    Words sums[Rows][Vectors];
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      STROP_UNROLL for (Words& sum : sums[r]) sum = Block::start(kBias == 0 ? 0 : blocks[r]->starts[kSlot]);
    }
    Block::template add<Part * kSteps, kSteps>(weights, blocks, 0, sums);
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Scales& own = weights.scales(v);
        const Floats scale = own.scales[b * kParts + Part][v % kPanelVectors] * blocks[r]->scale;
        totals[r][v] = Block::fma(Block::to_floats(sums[r][v]), scale, totals[r][v]);
        if constexpr (HasOffsets) {
          const Floats offset = own.offsets[b * kParts + Part][v % kPanelVectors];
          totals[r][v] = Block::fma(offset, V::all(blocks[r]->sums[kSlot]), totals[r][v]);
        }
      }
    }
    if constexpr (Part + 1 < kParts) add_block<Part + 1>(weights, inputs, b, totals);
  }

  STROP_INLINE static Floats finish(Words total, const Scales& /*scales*/, int /*v*/, const Input& /*input*/,
                                    Floats sum) {
    return sum + reinterpret_cast<Floats>(total);
  }
};

/// Wide levels times inputs of 16 bits, with float scales for each block.
template <class V>
struct FineSums {
  using Words = typename V::Words;
  using Floats = typename V::Floats;
  using Input = FineInput;
  using Block = BlockSums<V, true>;
  using Scales = typename PlainSums<V, true, false, false>::Scales;
  static constexpr int kBias = kLevelBias<V, true>;
  static constexpr int kPanelVectors = kPanelWidth / V::kLanes;

  STROP_INLINE static Words begin(const Input& /*input*/) { return Words{}; }

  template <class Weights, int Rows, int Vectors>
  STROP_INLINE static void add_block(const Weights& weights, const Input* (&inputs)[Rows], int b,
                                     Words (&totals)[Rows][Vectors]) {
    Words sums[Rows][Vectors]{};
    if constexpr (!V::kSumsPairs) Block::template add<0, kBlockGroups>(weights, inputs, b, sums);
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      STROP_UNROLL for (Words& sum : sums[r]) sum = (sum << 8) + Block::start(inputs[r][b].start);
    }
    if constexpr (V::kSumsPairs) {
      add_as_int16(weights, inputs, b, sums);
    } else {
      Block::template add<0, kBlockGroups, kBlockGroups>(weights, inputs, b, sums);
    }
    STROP_UNROLL for (int r = 0; r < Rows; ++r) {
      STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
        const Floats scale = weights.scales(v).scales[b][v % kPanelVectors] * inputs[r][b].scale;
        totals[r][v] = Block::fma(Block::to_floats(sums[r][v]), scale, totals[r][v]);
      }
    }
  }

  template <class Weights, int Rows, int Vectors>
  STROP_INLINE static void add_as_int16(const Weights& weights, const Input* (&inputs)[Rows], int b,
                                        Words (&sums)[Rows][Vectors]) {
    STROP_UNROLL for (int word = 0; word < 2 * kBlockGroups; ++word) {
      if (word % 2 == 0) weights.ask_memory(word / 2);
      Words levels[Vectors];
      STROP_UNROLL for (int v = 0; v < Vectors; ++v) levels[v] =
          V::bytes_as_pair(weights.levels(word / 2, v), word % 2);
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        const Words pair = V::input_word(&inputs[r][b].words[word]);
        Words products[Vectors];
        STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
          Words product = V::join_pairs(levels[v], pair);
          STROP_PIN(product);
          products[v] = product;
        }
        STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
          Words sum = sums[r][v] + products[v];
          STROP_PIN(sum);
          sums[r][v] = sum;
        }
      }
    }
  }

  STROP_INLINE static Floats finish(Words total, const Scales& /*scales*/, int /*v*/, const Input& /*input*/,
                                    Floats sum) {
    return sum + reinterpret_cast<Floats>(total);
  }
};

/// The float scales of both sides serve a whole span. Below them, narrow levels have a whole number for each block.
template <class V, bool Wide>
struct RotatedSums {
  using Words = typename V::Words;
  using Floats = typename V::Floats;
  using Input = RotatedInput;
  using Block = BlockSums<V, Wide>;
  static constexpr int kBias = kLevelBias<V, Wide>;
  static constexpr int kPanelVectors = kPanelWidth / V::kLanes;

  struct Scales {
    Floats span[kPanelVectors];
    /// Twice over as int16 if the sums are in pairs, or else as floats, which multiply faster than int32.
    Words blocks[Wide ? 1 : kSpanBlocks][kPanelVectors];

    STROP_INLINE void read(const FormatInfo& /*format*/, const std::byte* header, int /*blocks*/) {
      STROP_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        span[v] = V::load(reinterpret_cast<const BF16*>(header) + v * V::kLanes);
        if constexpr (!Wide) {
          const Words fields = load_plane<V>(header + kPanelWidth * sizeof(BF16), 0, v);
          const Words table = V::table(kFittedScales);
          const Words bytes[] = {V::look_up(table, fields & 0x0F0F0F0F), V::look_up(table, fields >> 4 & 0x0F0F0F0F)};
          STROP_UNROLL for (int b = 0; b < kSpanBlocks; ++b) blocks[b][v] = factor(bytes[b % 2], b / 2);
        }
      }
    }

    STROP_INLINE static Words factor(Words bytes, int index) {
      if constexpr (Block::kInPairs) {
        return V::byte_as_pair(bytes, index);
      } else {
        return reinterpret_cast<Words>(__builtin_convertvector(bytes << (24 - 8 * index) >> 24, Floats));
      }
    }
  };

  STROP_INLINE static Words begin(const Input& input) { return Wide ? Block::start(input.starts[0]) : Words{}; }

  template <class Weights, int Rows, int Vectors>
  STROP_INLINE static void add_block(const Weights& weights, const Input* (&inputs)[Rows], int b,
                                     Words (&totals)[Rows][Vectors]) {
    if constexpr (Wide) {
      Block::template add<0, kBlockGroups>(weights, inputs, b, totals);
    } else {
      Words sums[Rows][Vectors];
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        STROP_UNROLL for (Words& sum : sums[r]) sum = Block::start(inputs[r][b].starts[0]);
      }
      Block::template add<0, kBlockGroups>(weights, inputs, b, sums);
      STROP_UNROLL for (int r = 0; r < Rows; ++r) {
        STROP_UNROLL for (int v = 0; v < Vectors; ++v) {
          const Words factor = weights.scales(v).blocks[b][v % kPanelVectors];
          if constexpr (Block::kInPairs) {
            totals[r][v] += V::join_pairs(sums[r][v], factor);
          } else {
            totals[r][v] = Block::fma(Block::to_floats(sums[r][v]), reinterpret_cast<Floats>(factor), totals[r][v]);
          }
        }
      }
    }
  }

  STROP_INLINE static Floats finish(Words total, const Scales& scales, int v, const Input& input, Floats sum) {
    const Floats value =
        Wide || Block::kInPairs ? __builtin_convertvector(total, Floats) : reinterpret_cast<Floats>(total);
    return V::fma(value, scales.span[v % kPanelVectors] * input.scale, sum);
  }
};

}  // namespace strop::cpu::simd
