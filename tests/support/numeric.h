#pragma once

#include <gtest/gtest.h>

#include <random>
#include <span>
#include <vector>

#include "cpu/kernels.h"

namespace strop {

/// Passes if the sizes agree and every element is within `tolerance` times the largest expected magnitude.
testing::AssertionResult close_to(std::span<const float> actual, std::span<const float> expected, double tolerance);

testing::AssertionResult same_bits(std::span<const float> actual, std::span<const float> expected);

/// Uniform in [-limit, limit], with full mantissas.
std::vector<float> random_floats(std::mt19937& random, std::size_t count, float limit = 1);

/// Row-major [rows, depth] inputs times [columns, depth] weights.
std::vector<float> product_in_fp64(std::span<const float> input, std::span<const float> weights, std::size_t depth);

/// From `low` to `high`, both included.
int random_int(std::mt19937& random, int low, int high);

/// A fixture that runs once for every kernel table that this CPU supports.
class OnEveryIsa : public testing::TestWithParam<const cpu::Kernels*> {
 protected:
  const cpu::Kernels& kernels_ = *GetParam();
  std::mt19937 random_{2024};
};
std::vector<const cpu::Kernels*> every_isa();

#define STROP_ON_EVERY_ISA(Fixture)                                      \
  INSTANTIATE_TEST_SUITE_P(Isa, Fixture, testing::ValuesIn(every_isa()), \
                           [](const auto& table) { return table.param->name; })

}  // namespace strop
