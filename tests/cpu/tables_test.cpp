#include <cstdlib>

#include "base/buffer.h"
#include "support/numeric.h"

namespace strop::cpu {
namespace {

// A caller that knows the CPU, as one that emulates it does, names the table that it expects.
TEST(Tables, TheBestSupportedOneIsChosen) {
  if (std::getenv("STROP_ISA") != nullptr) GTEST_SKIP() << "STROP_ISA forces a table";
  int count = 0;
  while (supported_kernels(count) != nullptr) ++count;
  EXPECT_STREQ(supported_kernels(0)->name, "scalar");
  EXPECT_EQ(&kernels(), supported_kernels(count - 1));
  if (const char* expected = std::getenv("STROP_EXPECTED_ISA")) {
    EXPECT_STREQ(kernels().name, expected);
  }
}

using Probing = OnEveryIsa;
STROP_ON_EVERY_ISA(Probing);

TEST_P(Probing, ReadsEveryLineAndCountsWorkByRounds) {
  constexpr std::size_t kSize = 4096;
  const Buffer bytes(kSize);
  std::fill_n(bytes.data(), kSize, std::byte{0});
  const std::uint64_t blank = kernels_.probes.read(bytes.data(), kSize, 512);
  for (std::size_t offset = 0; offset < kSize; offset += 61) {
    bytes.data()[offset] = std::byte{1};
    ASSERT_NE(kernels_.probes.read(bytes.data(), kSize, 512), blank) << offset;
    bytes.data()[offset] = std::byte{0};
  }
  for (const auto peak : {kernels_.probes.peak_fp32, kernels_.probes.peak_int8}) {
    EXPECT_GT(peak(1), 0);
    EXPECT_EQ(peak(10), 10 * peak(1));
  }
}

}  // namespace
}  // namespace strop::cpu
