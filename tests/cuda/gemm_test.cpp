#include <cmath>

#include "cuda/device_values.h"
#include "cuda/gemm_schedule.h"
#include "cuda/probes.h"
#include "strop/matmul.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop::cuda::test {
namespace {

struct GemmCase {
  int rows, columns, depth;
  int offset;   ///< of each matrix, in floats
  int padding;  ///< after each row
};

TEST(CudaGemm, EveryScheduleGivesTheBitsOfAnOrderedSumAndTouchesNothingElse) {
  Stream stream;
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
    for (const cpu::Schedule& schedule : gemm_schedules()) {
      const DeviceMemory c = to_device(stream, before);
      gemm(stream,
           {device_a.as<float>() + offset, a_stride, device_b.as<float>() + offset, stride, c.as<float>() + offset,
            stride, rows, columns, depth},
           schedule);
      ASSERT_TRUE(same_bits(to_host<float>(stream, c), expected))
          << rows << "x" << columns << "x" << depth << " in blocks of " << schedule.block_rows << "x"
          << schedule.block_columns;
    }
  }
}

TEST(CudaGemm, TheDefaultsBlocksSuitTheShape) {
  EXPECT_EQ(default_gemm_schedule(8192, 8192).block_rows, 128);
  EXPECT_EQ(default_gemm_schedule(1 << 20, 32).block_columns, 32);
  EXPECT_EQ(default_gemm_schedule(32, 32).block_rows, 16);
}

TEST(CudaGemm, MatmulTakesStridedHostMatrices) {
  std::mt19937 random(2);
  const auto a = random_floats(random, 19 * 30), b = random_floats(random, 27 * 50);
  std::vector<float> expected(19 * 47, 5), actual = expected;
  matmul({a.data(), 19, 27, 30}, {b.data(), 27, 45, 50}, {expected.data(), 19, 45, 47});
  matmul({a.data(), 19, 27, 30}, {b.data(), 27, 45, 50}, {actual.data(), 19, 45, 47}, Device::kCuda);
  EXPECT_TRUE(close_to(actual, expected, 1e-6));
  matmul({nullptr, 1, 0}, {nullptr, 0, 2}, {actual.data(), 1, 2}, Device::kCuda);
  EXPECT_TRUE(actual[0] == 0 && actual[1] == 0);
  matmul({nullptr, 0, 3}, {b.data(), 3, 2}, {nullptr, 0, 2}, Device::kCuda);
  const auto mismatched = [&] { matmul({a.data(), 1, 2}, {b.data(), 3, 1}, {actual.data(), 1, 1}, Device::kCuda); };
  EXPECT_TRUE(fails_with(mismatched, {"a's columns must equal b's rows"}));
}

TEST(CudaProbes, TheBandwidthProbeReadsEveryWordOnce) {
  Stream stream;
  std::mt19937 random(3);
  std::vector<unsigned> words(4 * 2500);
  unsigned difference = 0;
  for (unsigned& word : words) difference += word = random();
  const DeviceMemory data = to_device(stream, words), sink(2 * kProbeThreads * sizeof(unsigned), "a test");
  launch_read_probe(stream, data.data(), data.size(), 2, sink.as<unsigned>());
  for (const unsigned sum : to_host<unsigned>(stream, sink)) difference -= sum;
  EXPECT_EQ(difference, 0U);
}

}  // namespace
}  // namespace strop::cuda::test
