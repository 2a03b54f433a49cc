#include "weights/format.h"

#include <bit>
#include <cstring>

#include "weights/quantize.h"

namespace strop {
namespace {

static_assert(std::endian::native == std::endian::little, "checkpoints and packed blocks are little-endian");

// The four bytes of each column in each group, as one word, so that bit fields of all four move at once.
struct GroupWords {
  std::uint32_t words[kBlockGroups][kPanelWidth]{};

  GroupWords(const Levels& levels, int offset) {
    for (int k = 0; k < kBlockDepth; ++k) {
      for (int c = 0; c < kPanelWidth; ++c) {
        words[k / kGroupDepth][c] |= static_cast<std::uint32_t>((levels.values[k][c] + offset) & 0xFF)
                                     << (k % kGroupDepth * 8);
      }
    }
  }

  void store_nibbles(void* out) const {
    constexpr int kHalf = kBlockGroups / 2;
    std::uint32_t packed[kHalf][kPanelWidth];
    for (int g = 0; g < kHalf; ++g) {
      for (int c = 0; c < kPanelWidth; ++c) {
        packed[g][c] = (words[g][c] & 0x0F0F0F0FU) | (words[g + kHalf][c] & 0x0F0F0F0FU) << 4;
      }
    }
    std::memcpy(out, packed, sizeof packed);
  }

  void store_top_pairs(void* out) const {
    std::uint32_t packed[kBlockGroups / 4][kPanelWidth]{};
    for (int g = 0; g < kBlockGroups; ++g) {
      for (int c = 0; c < kPanelWidth; ++c) packed[g / 4][c] |= (words[g][c] >> 4 & 0x03030303U) << (g % 4 * 2);
    }
    std::memcpy(out, packed, sizeof packed);
  }
};

void store(const Levels& levels, Q8Block& block) {
  std::memcpy(block.levels, GroupWords(levels, 0).words, sizeof block.levels);
}

void store(const Levels& levels, Q6Block& block) {
  const GroupWords words(levels, Q6Block::kOffset);
  words.store_nibbles(block.nibbles);
  words.store_top_pairs(block.pairs);
}

void store(const Levels& levels, Q4Block& block) { GroupWords(levels, Q4Block::kOffset).store_nibbles(block.nibbles); }

template <class Block>
int nibble(const Block& block, int group, int column, int index) {
  return block.nibbles[group % 4][column][index] >> (group / 4 * 4) & 0xF;
}

int level(const Q8Block& block, int group, int column, int index) { return block.levels[group][column][index]; }

int level(const Q6Block& block, int group, int column, int index) {
  const int pair = block.pairs[group / 4][column][index] >> (group % 4 * 2) & 3;
  return (nibble(block, group, column, index) | pair << 4) - Q6Block::kOffset;
}

int level(const Q4Block& block, int group, int column, int index) {
  return nibble(block, group, column, index) - Q4Block::kOffset;
}

template <class Block, int Bits>
constexpr FormatInfo integer_format(const char* name, InputType input) {
  const auto quantize = [](const DenseBlock<float>& values, std::byte* out) {
    Levels levels;
    if (!quantize_block(values, Bits, levels)) return false;
    auto& block = *reinterpret_cast<Block*>(out);
    std::memcpy(block.scales, levels.scales, sizeof block.scales);
    store(levels, block);
    return true;
  };
  const auto read_column = [](const std::byte* bytes, int column, float* out) {
    const auto& block = *reinterpret_cast<const Block*>(bytes);
    const float scale = to_float(block.scales[column]);
    for (int k = 0; k < kBlockDepth; ++k) {
      out[k] = scale * static_cast<float>(level(block, k / kGroupDepth, column, k % kGroupDepth));
    }
  };
  return {name, sizeof(Block), input, quantize, read_column};
}

template <class T>
constexpr FormatInfo float_format(const char* name) {
  const auto read_column = [](const std::byte* bytes, int column, float* out) {
    const auto& block = *reinterpret_cast<const DenseBlock<T>*>(bytes);
    for (int k = 0; k < kBlockDepth; ++k) out[k] = to_float(block.values[k][column]);
  };
  return {name, sizeof(DenseBlock<T>), InputType::kF32, nullptr, read_column};
}

// In the order of WeightFormat.
constexpr FormatInfo kFormats[kWeightFormats] = {
    float_format<float>("f32"),
    float_format<F16>("f16"),
    float_format<BF16>("bf16"),
    // Without VNNI, products of two full bytes saturate, and the way around that is no faster than 16-bit inputs.
    integer_format<Q8Block, 8>("q8", InputType::kI16),
    integer_format<Q6Block, 6>("q6", InputType::kI8),
    integer_format<Q4Block, 4>("q4", InputType::kI8),
};

}  // namespace

const FormatInfo& info(WeightFormat format) { return kFormats[static_cast<int>(format)]; }

}  // namespace strop
