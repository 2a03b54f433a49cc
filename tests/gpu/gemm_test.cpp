#include <cmath>

#include "gpu/device_values.h"
#include "gpu/gemm_schedule.h"
#include "gpu/kernels.h"
#include "strop/matmul.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop::gpu::test {
namespace {

struct GemmCase {
  int rows, columns, depth;
  int offset;   ///< of each matrix, in floats
  int padding;  ///< after each row
};

TEST(GpuGemm, EveryScheduleGivesTheSameBitsAndTouchesNothingElse) {
  Stream stream(tested_driver());
  std::mt19937 random(1);
  for (const auto& [rows, columns, depth, offset, padding] : {GemmCase{1, 1, 1, 0, 0},
                                                              {130, 136, 68, 0, 4},
                                                              {37, 67, 35, 0, 1},
                                                              {9, 12, 20, 1, 0},
                                                              {33, 5, 7, 0, 0},
                                                              {3, 4, 0, 0, 0}}) {
    const std::size_t a_stride = depth + padding, stride = columns + padding;
    auto a = random_floats(random, offset + rows * a_stride), b = random_floats(random, offset + depth * stride);
    for (int i = 0; i < rows && padding > 0; ++i) a[offset + i * a_stride + depth] = NAN;
    const std::vector<float> before = random_floats(random, offset + rows * stride);
    std::vector<float> expected = before;
    for (int i = 0; i < rows; ++i) {
      for (int j = 0; j < columns; ++j) {
        float& sum = expected[offset + i * stride + j] = 0;
        for (int k = 0; k < depth; ++k) sum = std::fma(a[offset + i * a_stride + k], b[offset + k * stride + j], sum);
      }
    }
    const DeviceMemory device_a = to_device(stream, a), device_b = to_device(stream, b);
    // CUDA promises the bits of an ordered sum. A shader's compiler need not fuse a multiply-add.
    bool knows_bits = tested_device().device == Device::kCuda;
    for (const cpu::Schedule& schedule : gemm_schedules(tested_driver())) {
      const DeviceMemory c = to_device(stream, before);
      gemm(stream,
           {device_a.as<float>() + offset, a_stride, device_b.as<float>() + offset, stride, c.as<float>() + offset,
            stride, rows, columns, depth},
           schedule);
      const std::vector<float> actual = to_host<float>(stream, c);
      ASSERT_TRUE(knows_bits ? same_bits(actual, expected) : close_to(actual, expected, 1e-6))
          << rows << "x" << columns << "x" << depth << " in blocks of " << schedule.block_rows << "x"
          << schedule.block_columns;
      expected = actual;
      knows_bits = true;
    }
  }
}

TEST(GpuGemm, TheDefaultsBlocksSuitTheShape) {
  const Driver& driver = tested_driver();
  const std::span<const GemmTiling> tilings = driver.kernels().gemm_tilings;
  EXPECT_EQ(default_gemm_schedule(driver, 8192, 8192).block_rows, tilings.front().block_rows);
  EXPECT_LT(default_gemm_schedule(driver, 1 << 20, 32).block_columns, 64);
  EXPECT_EQ(default_gemm_schedule(driver, 8, 8).block_rows, tilings.back().block_rows);
}

TEST(GpuGemm, MatmulTakesStridedHostMatrices) {
  std::mt19937 random(2);
  const auto a = random_floats(random, 19 * 30), b = random_floats(random, 27 * 50);
  std::vector<float> expected(19 * 47, 5), actual = expected;
  matmul({a.data(), 19, 27, 30}, {b.data(), 27, 45, 50}, {expected.data(), 19, 45, 47});
  matmul({a.data(), 19, 27, 30}, {b.data(), 27, 45, 50}, {actual.data(), 19, 45, 47}, tested_device().device);
  EXPECT_TRUE(close_to(actual, expected, 1e-6));
  matmul({nullptr, 1, 0}, {nullptr, 0, 2}, {actual.data(), 1, 2}, tested_device().device);
  EXPECT_TRUE(actual[0] == 0 && actual[1] == 0);
  matmul({nullptr, 0, 3}, {b.data(), 3, 2}, {nullptr, 0, 2}, tested_device().device);
  const auto mismatched = [&] {
    matmul({a.data(), 1, 2}, {b.data(), 3, 1}, {actual.data(), 1, 1}, tested_device().device);
  };
  EXPECT_TRUE(fails_with(mismatched, {"a's columns must equal b's rows"}));
}

TEST(GpuProbes, TheBandwidthProbeReadsEveryWordOnce) {
  Stream stream(tested_driver());
  std::mt19937 random(3);
  std::vector<unsigned> words(4 * 2500);
  unsigned difference = 0;
  for (unsigned& word : words) difference += word = random();
  const DeviceMemory data = to_device(stream, words),
                     sink(tested_driver(), 2 * kProbeThreads * sizeof(unsigned), "a test");
  stream.kernels().read_probe(stream, {data.data(), data.size(), sink.as<unsigned>(), 2});
  for (const unsigned sum : to_host<unsigned>(stream, sink)) difference -= sum;
  EXPECT_EQ(difference, 0U);
}

}  // namespace
}  // namespace strop::gpu::test
