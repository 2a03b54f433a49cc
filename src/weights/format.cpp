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

  // Fields of `width` bits, from bit `first` of each level, fill each byte from the bottom up in order of group.
  void store_fields(int first, int width, void* out) const {
    const int per_byte = 8 / width;
    const std::uint32_t mask = 0x01010101U * ((1U << width) - 1);
    std::uint32_t packed[kBlockGroups][kPanelWidth]{};
    for (int g = 0; g < kBlockGroups; ++g) {
      for (int c = 0; c < kPanelWidth; ++c) {
        packed[g / per_byte][c] |= (words[g][c] >> first & mask) << (g % per_byte * width);
      }
    }
    std::memcpy(out, packed, width * sizeof packed[0]);
  }

  void store_triples(void* out) const {
    std::uint32_t packed[3][kPanelWidth];
    for (int c = 0; c < kPanelWidth; ++c) {
      packed[0][c] = words[0][c] | words[1][c] << 3 | (words[6][c] & 0x03030303U) << 6;
      packed[1][c] = words[2][c] | words[3][c] << 3 | (words[7][c] & 0x03030303U) << 6;
      packed[2][c] =
          words[4][c] | words[5][c] << 3 | (words[6][c] & 0x04040404U) << 4 | (words[7][c] & 0x04040404U) << 5;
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
  words.store_fields(4, 2, block.pairs);
}

void store(const Levels& levels, Q5Block& block) {
  const GroupWords words(levels, Q5Block::kOffset);
  words.store_nibbles(block.nibbles);
  words.store_fields(4, 1, block.tops);
}

void store(const Levels& levels, Q4Block& block) { GroupWords(levels, Q4Block::kOffset).store_nibbles(block.nibbles); }

void store(const Levels& levels, Q3Block& block) { GroupWords(levels, Q3Block::kOffset).store_triples(block.planes); }

void store(const Levels& levels, TernaryBlock& block) {
  GroupWords(levels, TernaryBlock::kOffset).store_fields(0, 2, block.pairs);
}

template <class Block>
void store_block(const Levels& levels, std::byte* out) {
  auto& block = *reinterpret_cast<Block*>(out);
  std::memcpy(block.scales, levels.scales, sizeof block.scales);
  store(levels, block);
}

template <class Block>
int bit_pair(const Block& block, int group, int column, int index) {
  return block.pairs[group / 4][column][index] >> (group % 4 * 2) & 3;
}

template <class Block>
int nibble(const Block& block, int group, int column, int index) {
  return block.nibbles[group % 4][column][index] >> (group / 4 * 4) & 0xF;
}

int level(const Q8Block& block, int group, int column, int index) { return block.levels[group][column][index]; }

int level(const Q6Block& block, int group, int column, int index) {
  return (nibble(block, group, column, index) | bit_pair(block, group, column, index) << 4) - Q6Block::kOffset;
}

int level(const Q5Block& block, int group, int column, int index) {
  return (nibble(block, group, column, index) | (block.tops[column][index] >> group & 1) << 4) - Q5Block::kOffset;
}

int level(const Q4Block& block, int group, int column, int index) {
  return nibble(block, group, column, index) - Q4Block::kOffset;
}

int level(const Q3Block& block, int group, int column, int index) {
  const auto plane = [&](int p) { return block.planes[p][column][index]; };
  const int bits =
      group < 6 ? plane(group / 2) >> (group % 2 * 3) & 7 : plane(group - 6) >> 6 | (plane(2) >> group & 1) << 2;
  return bits - Q3Block::kOffset;
}

int level(const TernaryBlock& block, int group, int column, int index) {
  return bit_pair(block, group, column, index) - TernaryBlock::kOffset;
}

template <class Block, int Lowest, int Highest>
constexpr FormatInfo integer_format(const char* name, InputType input) {
  const auto quantize = [](const DenseBlock<float>& values, std::byte* out) {
    Levels levels;
    if (!quantize_block(values, {Lowest, Highest}, levels)) return false;
    store_block<Block>(levels, out);
    return true;
  };
  const auto read_column = [](const std::byte* bytes, int column, float* out) {
    const auto& block = *reinterpret_cast<const Block*>(bytes);
    const float scale = to_float(block.scales[column]);
    for (int k = 0; k < kBlockDepth; ++k) {
      out[k] = scale * static_cast<float>(level(block, k / kGroupDepth, column, k % kGroupDepth));
    }
  };
  return {name, sizeof(Block), input, quantize, read_column, Lowest, Highest, store_block<Block>};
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
    // The levels leave out -128, which some ISAs' kernels cannot negate.
    integer_format<Q8Block, -127, 127>("q8", InputType::kI16),
    integer_format<Q6Block, -32, 31>("q6", InputType::kI8),
    integer_format<Q5Block, -16, 15>("q5", InputType::kI8),
    integer_format<Q4Block, -8, 7>("q4", InputType::kI8),
    integer_format<Q3Block, -4, 3>("q3", InputType::kI8),
    integer_format<TernaryBlock, -1, 1>("ternary", InputType::kI8),
};

}  // namespace

const FormatInfo& info(WeightFormat format) { return kFormats[static_cast<int>(format)]; }

}  // namespace strop
