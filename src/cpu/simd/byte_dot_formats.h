#pragma once

#include "cpu/simd/integer_levels.h"
#include "cpu/simd/integer_product.h"
#include "cpu/simd/rounded_block.h"
#include "weights/integer_blocks.h"

namespace strop::cpu::simd {

/// The integer formats on an ISA that adds four products of bytes to an int32 lane in one instruction.
template <class V>
class ByteDotFormats {
 public:
  static void add_to(Kernels& table) {
    table.inputs[static_cast<int>(InputType::kI16)] = {sizeof(Bytes<2>), encode<2>};
    table.inputs[static_cast<int>(InputType::kI8)] = {sizeof(Bytes<1>), encode<1>};
    for_each_integer_block([&]<WeightFormat Format, class Block>() {
      using Layout = std::conditional_t<std::is_same_v<Block, Q8Block>, Q8, Narrow<Block>>;
      table.multiply[static_cast<int>(Format)] = IntegerProduct<V, Layout>::multiply;
    });
  }

 private:
  using Words = typename V::Words;
  static constexpr int kUnsignedOffset = 128;
  // What a signed level must be raised by for `dot`.
  static constexpr int kByteOffset = V::kUnsignedWeights ? kUnsignedOffset : 0;

  // A block of inputs as signed bytes. A 16-bit level is 256 times its first part plus its second.
  template <int Parts>
  struct Bytes {
    std::int32_t words[Parts * kBlockGroups];
    std::int32_t offsets[Parts];  // -128 times the sum of each part, which takes the weights' offset out of a sum
    float scale;
  };

  template <int Parts>
  static void encode(const float* row, int depth, std::byte* out) {
    auto* block = reinterpret_cast<Bytes<Parts>*>(out);
    for (int k = 0; k < depth; k += kBlockDepth, ++block) {
      const RoundedBlock<V> rounded(row + k, depth - k, Parts == 1 ? 127 : 127 * 256 + 127);
      block->scale = rounded.scale;
      STROP_UNROLL for (int part = 0; part < Parts; ++part) {
        Words bytes[RoundedBlock<V>::kVectors];
        Words sums{};
        STROP_UNROLL for (int v = 0; v < RoundedBlock<V>::kVectors; ++v) {
          // Levels that are not finite may be anything, so even those that should fit are cut to a byte.
          const Words level = part + 1 < Parts ? (rounded.levels[v] + 128) >> 8 : rounded.levels[v];
          bytes[v] = level << 24 >> 24;
          sums += bytes[v];
        }
        V::store_bytes(bytes, block->words + part * kBlockGroups);
        block->offsets[part] = -kUnsignedOffset * V::total(sums);
      }
    }
  }

  template <int Parts, int Offset>
  struct Summing {
    using Input = Bytes<Parts>;
    static constexpr int kParts = Parts;
    static constexpr int kSteps = kBlockGroups;

    STROP_INLINE static Words begin(const Input& input, int part, Words sum) {
      Words offset{};
      if constexpr (Offset != 0) offset = (offset + input.offsets[part]) >> __builtin_ctz(kUnsignedOffset / Offset);
      return part == 0 ? offset : (sum << 8) + offset;
    }
    template <class Word>
    STROP_INLINE static Words add(Words sum, Words levels, Word word) {
      return V::dot(sum, levels, word);
    }
    STROP_INLINE static Words end(Words sum) { return sum; }
  };

  // Every format unpacks to the same offset, so they share these kernels.
  template <int Parts>
  struct Wide : Summing<Parts, kByteOffset> {
    using Block = UnpackedBlock<V, kBlockGroups>;
    using Unpacked = Wide;

    STROP_INLINE static constexpr int word_at(int step) { return step; }
    STROP_INLINE static Words levels(const Block& block, int word, int v) { return block.levels[word][v]; }
  };

  struct Q8 : Summing<2, kByteOffset> {
    using Block = Q8Block;
    using Unpacked = Wide<2>;

    STROP_INLINE static constexpr int word_at(int step) { return step; }
    STROP_INLINE static Words levels(const Block& block, int word, int v) {
      return PackedLevels<V>::read(block, word, v) ^ static_cast<int>(kByteOffset * 0x01010101U);
    }
    STROP_INLINE static Words unpack(const Block& block, int word, int v) { return levels(block, word, v); }
  };

  template <class PackedBlock>
  struct Narrow : Summing<1, PackedBlock::kOffset> {
    using Block = PackedBlock;
    using Unpacked = Wide<1>;

    STROP_INLINE static constexpr int word_at(int step) { return PackedLevels<V>::template group_at<Block>(step); }
    STROP_INLINE static Words levels(const Block& block, int word, int v) {
      return PackedLevels<V>::read(block, word, v);
    }
    STROP_INLINE static Words unpack(const Block& block, int word, int v) {
      using Octets = typename V::Octets;
      constexpr auto kChange = static_cast<std::uint8_t>(kByteOffset - Block::kOffset);
      return reinterpret_cast<Words>(reinterpret_cast<Octets>(levels(block, word, v)) + kChange);
    }
  };
};

}  // namespace strop::cpu::simd
