#include <algorithm>
#include <numeric>

#include "base/float16.h"
#include "cuda/blas.h"
#include "cuda/runtime_kernels.h"
#include "gpu/device_values.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop::cuda::test {
namespace {

using gpu::test::to_device;
using gpu::test::to_host;
using Ints = std::vector<int>;

class CudaRuntime : public testing::Test {
 protected:
  Driver& driver_ = device_row(Device::kCuda).gpu_driver();
  Stream stream_{driver_};
};

TEST_F(CudaRuntime, SharedMemoryMayExceed48KiB) {
  constexpr int kCount = 20'000;
  Ints values(2 * kCount);
  std::iota(values.begin(), values.end(), 0);
  const DeviceMemory memory = to_device(stream_, values);
  reverse_blocks(stream_, memory.as<int>(), 2, kCount);
  std::reverse(values.begin(), values.begin() + kCount);
  std::reverse(values.begin() + kCount, values.end());
  EXPECT_EQ(to_host<int>(stream_, memory), values);
}

TEST_F(CudaRuntime, LaunchLimitsNameTheKernel) {
  EXPECT_TRUE(fails_with([&] { reverse_blocks(stream_, nullptr, 65536, 1); }, {"reverse", "1x65536x1 blocks"}));
  EXPECT_TRUE(fails_with([&] { reverse_blocks(stream_, nullptr, 1, 1 << 20); }, {"reverse", "shared memory"}));
  EXPECT_TRUE(fails_with([&] { round_each(stream_, nullptr, nullptr, 1025); }, {"round", "1025x1x1 threads"}));
  add_to_each(stream_, nullptr, 0, 1);
  EXPECT_NO_THROW(stream_.synchronize());
}

TEST_F(CudaRuntime, LanesExchangeValues) {
  const DeviceMemory memory(driver_, 64 * sizeof(Exchanges), "a test");
  exchange(stream_, memory.as<Exchanges>());
  const auto seen = to_host<Exchanges>(stream_, memory);
  for (int i = 0; i < 64; ++i) {
    const Exchanges& own = seen[i];
    EXPECT_EQ((Ints{own.broadcast, own.butterfly, own.down, own.up, own.votes}),
              (Ints{i / 8 * 8 + 3, i ^ 5, i % 16 < 14 ? i + 2 : i, i % 32 == 0 ? i : i - 1, 22}));
    EXPECT_EQ(own.ballot, 0x22222222U);
    EXPECT_EQ(own.sum, i < 32 ? 496 : 1520);
    EXPECT_EQ(own.max, i < 32 ? 31 : 63);
  }
}

TEST_F(CudaRuntime, RoundsTo16BitsAsTheHostDoes) {
  const std::vector<float> values{0.1F, -3.14159F, 1 + 0x1p-11F, 1 + 0x3p-8F, 3e-6F, 65520, -0.0F};
  const DeviceMemory input = to_device(stream_, values), output(driver_, values.size() * sizeof(Rounded), "a test");
  round_each(stream_, input.as<float>(), output.as<Rounded>(), values.size());
  const auto rounded = to_host<Rounded>(stream_, output);
  for (std::size_t i = 0; i < values.size(); ++i) {
    EXPECT_EQ(rounded[i].f16, to_f16(values[i]).bits);
    EXPECT_EQ(rounded[i].bf16, to_bf16(values[i]).bits);
    EXPECT_EQ(rounded[i].from_f16, to_float(to_f16(values[i])));
    EXPECT_EQ(rounded[i].from_bf16, to_float(to_bf16(values[i])));
  }
}

TEST_F(CudaRuntime, ACaptureRefusesWaitingAndAllocating) {
  const DeviceMemory memory = to_device(stream_, Ints{1});
  EXPECT_TRUE(fails_with([&] { stream_.capture([&] { stream_.synchronize(); }); }, {"captur"}));
  EXPECT_TRUE(fails_with([&] { stream_.capture([&] { DeviceMemory(driver_, 1 << 26, "a test"); }); }, {"captur"}));
  add_to_each(stream_, memory.as<int>(), 1, 2);
  EXPECT_EQ(to_host<int>(stream_, memory), Ints{3});
}

// The tolerance is too tight for TF32.
TEST_F(CudaRuntime, BlasMultipliesRowMajorMatricesInAGraph) {
  constexpr std::size_t kRows = 37, kColumns = 48, kDepth = 64, kStride = 67;
  std::mt19937 random(1);
  const auto a = random_floats(random, kRows * kStride), b = random_floats(random, kStride * kStride);
  const DeviceMemory device_a = to_device(stream_, a), device_b = to_device(stream_, b);
  Blas blas(driver_);
  std::vector<float> expected = random_floats(random, kRows * kStride);
  const DeviceMemory out = to_device(stream_, expected);
  const Gemm product{.a = device_a.as<float>() + 1,
                     .a_stride = kStride,
                     .b = device_b.as<float>(),
                     .b_stride = kStride,
                     .c = out.as<float>(),
                     .c_stride = kStride,
                     .rows = kRows,
                     .columns = kColumns,
                     .depth = kDepth};
  const Recording recording = stream_.capture([&] { blas.multiply(stream_, product); });
  stream_.replay(recording);
  for (std::size_t i = 0; i < kRows; ++i) {
    for (std::size_t j = 0; j < kColumns; ++j) {
      double sum = 0;
      for (std::size_t k = 0; k < kDepth; ++k) sum += double{a[1 + i * kStride + k]} * b[k * kStride + j];
      expected[i * kStride + j] = static_cast<float>(sum);
    }
  }
  EXPECT_TRUE(close_to(to_host<float>(stream_, out), expected, 2e-6));
}

}  // namespace
}  // namespace strop::cuda::test
