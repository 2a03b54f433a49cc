#include "support/numeric.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace strop {

// Compiled from the sources of the real tables, by tests/simde.
namespace cpu::avxvnni_simde {
const Kernels& table();
}
namespace cpu::avx512_simde {
const Kernels& table();
}

namespace {

[[maybe_unused]] cpu::Kernels renamed(cpu::Kernels table, const char* name) {
  table.name = name;
  return table;
}

template <class Agree>
testing::AssertionResult compare(std::span<const float> actual, std::span<const float> expected, Agree agree) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " values, expected " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (agree(actual[i], expected[i])) continue;
    return testing::AssertionFailure() << "value " << i << " is " << actual[i] << ", expected " << expected[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace

testing::AssertionResult close_to(std::span<const float> actual, std::span<const float> expected, double tolerance) {
  double largest = 0;
  for (const float value : expected) largest = std::max<double>(largest, std::fabs(value));
  return compare(actual, expected,
                 [&](double a, double b) { return std::isfinite(b) && std::fabs(a - b) <= tolerance * largest; });
}

testing::AssertionResult same_bits(std::span<const float> actual, std::span<const float> expected) {
  return compare(actual, expected, [](float a, float b) {
    return !std::isnan(a) && std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b);
  });
}

std::vector<float> random_floats(std::mt19937& random, std::size_t count, float limit) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>((static_cast<double>(random()) * 0x1p-31 - 1) * limit);
  return values;
}

std::vector<float> product_in_fp64(std::span<const float> input, std::span<const float> weights, std::size_t depth) {
  std::vector<float> out;
  for (std::size_t row = 0; row < input.size(); row += depth) {
    for (std::size_t column = 0; column < weights.size(); column += depth) {
      double sum = 0;
      for (std::size_t k = 0; k < depth; ++k) sum += static_cast<double>(input[row + k]) * weights[column + k];
      out.push_back(static_cast<float>(sum));
    }
  }
  return out;
}

int random_int(std::mt19937& random, int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); }

std::vector<const cpu::Kernels*> every_isa() {
  std::vector<const cpu::Kernels*> tables;
  while (const cpu::Kernels* table = cpu::supported_kernels(static_cast<int>(tables.size()))) tables.push_back(table);
  // Emulation needs AVX2, which the machine that built this had.
  if (tables.size() == 1) return tables;
#ifdef STROP_EMULATES_AVXVNNI
  static const cpu::Kernels avxvnni = renamed(cpu::avxvnni_simde::table(), "avxvnni_simde");
  tables.push_back(&avxvnni);
#endif
#ifdef STROP_EMULATES_AVX512
  static const cpu::Kernels avx512 = renamed(cpu::avx512_simde::table(), "avx512_simde");
  tables.push_back(&avx512);
#endif
  return tables;
}

TEST(Comparator, FailsOnNanOnAWrongNegativeAndOnOneWrongElement) {
  using Floats = std::vector<float>;
  const Floats expected{1, -10, 3};
  EXPECT_TRUE(close_to(Floats{1, -10, 3.0005F}, expected, 1e-4));
  EXPECT_FALSE(close_to(Floats{1, -10, 3.002F}, expected, 1e-4));
  EXPECT_FALSE(close_to(Floats{1, -11, 3}, expected, 1e-4));
  EXPECT_FALSE(close_to(Floats{NAN, -10, 3}, expected, 1e-4));
  EXPECT_FALSE(close_to(expected, Floats{1, INFINITY, 3}, 1e-4));
  EXPECT_FALSE(close_to(Floats{1, -10}, expected, 1e-4));
  EXPECT_TRUE(same_bits(expected, expected));
  EXPECT_FALSE(same_bits(Floats{std::nextafter(1.0F, 2.0F), -10, 3}, expected));
  EXPECT_FALSE(same_bits(Floats{NAN}, Floats{NAN}));
}

}  // namespace strop
