#include "store/row_hash.h"

#include <random>
#include <set>

#include "support/testing.h"

namespace strop::store {
namespace {

std::vector<std::byte> noise_bytes(std::size_t size) {
  std::mt19937 random(size);
  std::vector<std::byte> bytes(size);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

TEST(RowHash, IsTheSameWithEveryErrandAndCopiesExactly) {
  for (std::size_t size = 2; size < 2500; size += 14) {
    const std::vector<std::byte> row = noise_bytes(size);
    for (const std::size_t copied : {std::size_t{0}, size, 2 * size}) {
      for (const bool streaming : {false, true}) {
        const std::vector<std::byte> in = noise_bytes(copied);
        const std::size_t offset = size % 61;
        std::vector<std::byte> out(offset + copied + 64);
        std::vector<std::byte> expected = out;
        std::ranges::copy(in, expected.data() + offset);
        const RowErrands errands{.out = out.data() + offset, .in = in, .streaming = streaming, .upcoming = row.data()};
        EXPECT_EQ(row_hash()(row, errands), portable_row_hash(row, {}));
        finish_streaming();
        EXPECT_TRUE(out == expected) << size << " " << copied;
      }
    }
  }
}

// Sums alone would miss two flipped signs, and rows of zeros are the hardest for products.
TEST(RowHash, TellsApartEveryFlippedBitAndPairOfSigns) {
  for (std::vector<std::byte> row : {noise_bytes(1302), std::vector<std::byte>(1302)}) {
    std::set<std::uint64_t> seen{row_hash()(row, {})};
    const auto flip = [&](std::size_t bit) { row[bit / 8] ^= std::byte{1} << bit % 8; };
    for (std::size_t bit = 0; bit < 8 * row.size(); ++bit) {
      flip(bit);
      ASSERT_TRUE(seen.insert(row_hash()(row, {})).second) << bit;
      for (std::size_t other = bit + 64; bit % 16 == 15 && other < 8 * row.size(); other += 64) {
        flip(other);
        ASSERT_TRUE(seen.insert(row_hash()(row, {})).second) << bit << " " << other;
        flip(other);
      }
      flip(bit);
    }
  }
}

}  // namespace
}  // namespace strop::store
