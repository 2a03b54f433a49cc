#include <cstring>

#include "base/buffer.h"
#include "cpu/kv_tile.h"
#include "support/numeric.h"
#include "weights/kv_codes.h"

namespace strop::cpu {
namespace {

// Random codes under the scale position + 1, laid out as keys or as values.
struct CodedPositions {
  CodedPositions(std::mt19937& random, KvFormat format, int positions, int size, bool keys)
      : words(kv_words(format, size)),
        position_bytes(sizeof(BF16) + 4 * words),
        codes(positions * words),
        bytes(positions * position_bytes) {
    for (int position = 0; position < positions; ++position) {
      const int lanes = keys ? kPanelWidth : 1;
      const int lane = position % lanes;
      std::byte* start = &bytes[(position - lane) * position_bytes];
      const BF16 scale = to_bf16(static_cast<float>(position + 1));
      std::memcpy(start + lane * sizeof scale, &scale, sizeof scale);
      for (std::size_t word = 0; word < words; ++word) {
        const std::uint32_t code = codes[position * words + word] = random();
        std::memcpy(start + lanes * sizeof scale + 4 * (word * lanes + lane), &code, 4);
      }
    }
  }

  std::size_t words;
  std::size_t position_bytes;
  std::vector<std::uint32_t> codes;
  std::vector<std::byte> bytes;
};

using KvTiles = OnEveryIsa;
STROP_ON_EVERY_ISA(KvTiles);

TEST_P(KvTiles, HoldEachCodesLevelTimesItsScale) {
  constexpr int kSide = KvTile::kSide;
  const Buffer tile(sizeof(float) * kSide * kSide);
  for (int trial = 0; trial < 32; ++trial) {
    const auto format = static_cast<KvFormat>(static_cast<int>(KvFormat::kQ8) + trial % 4);
    const bool keys = trial / 4 % 2 == 0;
    const int positions = keys ? random_int(random_, 1, 4) * kPanelWidth : random_int(random_, 1, kSide);
    const int first = random_int(random_, 0, 1) * kSide;
    const int dimensions = random_int(random_, 1, kSide);
    const CodedPositions coded(random_, format, positions, first + dimensions, keys);
    (keys ? kernels_.expand_keys : kernels_.expand_values)(
        {format, coded.bytes.data(), coded.position_bytes, positions, first, dimensions, 0}, tile.as<float>());
    std::vector<float> found;
    std::vector<float> expected;
    for (int position = 0; position < positions; ++position) {
      const int lane = position % kPanelWidth;
      for (int i = 0; i < dimensions; ++i) {
        const int bit = (first + i) * kv_bits(format);
        const std::uint32_t code = coded.codes[position * coded.words + bit / 32] >> bit % 32;
        expected.push_back(kv_level(format, code) * static_cast<float>(position + 1));
        found.push_back(
            tile.as<float>()[keys ? (position - lane) * kSide + i * kPanelWidth + lane : position * kSide + i]);
      }
    }
    ASSERT_TRUE(same_bits(found, expected)) << "trial " << trial;
  }
}

}  // namespace
}  // namespace strop::cpu
