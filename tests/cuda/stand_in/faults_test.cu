// Each fault that the stand-in claims to catch, planted. These never run on a GPU.

#include <set>

#include "cuda/kernel.cuh"
#include "gpu/device_values.h"
#include "support/testing.h"

namespace strop::cuda::test {
namespace {

using gpu::test::to_device;
using gpu::test::to_host;

class StandIn : public testing::Test {
 protected:
  using Kernel = void (*)(float*);

  StandIn() { stream_.synchronize(); }

  std::vector<float> run(Kernel kernel, const LaunchShape& shape = {{1}, {64}}) {
    launch(stream_, "planted", kernel, shape, memory_.as<float>());
    return to_host<float>(stream_, memory_);
  }
  testing::AssertionResult catches(std::string_view fault, Kernel kernel, const LaunchShape& shape = {{1}, {64}}) {
    return fails_with([&] { run(kernel, shape); }, {fault});
  }

  Driver& driver_ = device_row(Device::kCuda).gpu_driver();
  Stream stream_{driver_};
  DeviceMemory memory_ = to_device(stream_, std::vector<float>(64));
};

TEST_F(StandIn, CatchesAccessOutOfBoundsAndRecovers) {
  EXPECT_TRUE(catches("planted, block (0, 0, 0), thread (63, 0, 0): out-of-bounds",
                      [](float* data) { data[0] = data[threadIdx.x + 1]; }));
  EXPECT_TRUE(catches("out-of-bounds", [](float*) { *(block_shared<float[63]>() + threadIdx.x) = 1; }));
  EXPECT_TRUE(catches("out-of-bounds", [](float*) { dynamic_shared<float>()[threadIdx.x] = 1; }, {{1}, {64}, 240}));
#ifndef __SANITIZE_ADDRESS__  // which ends the process at these
  EXPECT_TRUE(catches("out-of-bounds write", [](float* data) { data[-1] = 1; }));
  EXPECT_TRUE(catches("uninitialised", [](float* data) { data[0] = data[-1]; }));
#endif
  EXPECT_EQ(run([](float* data) { data[threadIdx.x] = 2; }), std::vector<float>(64, 2));
  EXPECT_TRUE(fails_with([&] { stream_.copy(memory_.data() + 128, memory_.data(), 132); }, {"out-of-bounds"}));
}

TEST_F(StandIn, CatchesMisalignedVectors) {
  EXPECT_TRUE(catches("misaligned", [](float* data) { data[0] = load<float4>(data + 2).x; }));
  EXPECT_TRUE(catches("misaligned", [](float* data) { store(data + 1, make_float2(1, 2)); }));
#ifndef __SANITIZE_ADDRESS__
  EXPECT_TRUE(catches("misaligned", [](float* data) { data[0] = reinterpret_cast<float4*>(data + 2)->x; }));
#endif
}

TEST_F(StandIn, CatchesDivergence) {
  EXPECT_TRUE(catches("divergent barrier", [](float*) {
    if (threadIdx.x < 40) __syncthreads();
  }));
  const Kernel two_barriers = [](float*) {
    if (threadIdx.x < 32) return __syncthreads();
    __syncthreads();
  };
  EXPECT_TRUE(catches("divergent barrier", two_barriers));
  EXPECT_TRUE(catches("divergent warp", [](float*) {
    if (threadIdx.x % 2 == 0) __syncwarp();
    __syncthreads();
  }));
  EXPECT_TRUE(catches("takes no part", [](float*) {
    if (threadIdx.x < 20) warp_sum(1);
  }));
  EXPECT_TRUE(catches("not in the mask", [](float*) { __syncwarp(1); }));
}

TEST_F(StandIn, CatchesTooMuchSharedMemory) {
  EXPECT_TRUE(catches("too much shared memory", [](float*) { block_shared<char[49 << 10]>(); }));
}

TEST_F(StandIn, CatchesUninitialisedMemory) {
  EXPECT_TRUE(catches("uninitialised", [](float* data) { data[0] = 1 + 0 * block_shared<float>(); }));
  memory_ = DeviceMemory(driver_, 256, "a test");
  EXPECT_TRUE(catches("byte 252 of a download", [](float* data) { data[threadIdx.x] = 1; }, {{1}, {63}}));
}

TEST_F(StandIn, OrdersVarySoThatAMissingBarrierShows) {
  std::set<float> last_threads, last_blocks;
  for (int attempt = 0; attempt < 20; ++attempt) {
    const Kernel racing = [](float* data) { store(data, make_float2(threadIdx.x, blockIdx.x)); };
    const std::vector<float> last = run(racing, {{2}, {64}});
    last_threads.insert(last[0]);
    last_blocks.insert(last[1]);
  }
  EXPECT_GT(last_threads.size(), 8U);
  EXPECT_TRUE(*last_threads.begin() < 32 && *last_threads.rbegin() >= 32);
  EXPECT_EQ(last_blocks.size(), 2U);
  EXPECT_TRUE(catches("uninitialised", [](float* data) {
    auto& staged = block_shared<float[64]>();
    staged[threadIdx.x] = 1;
    data[threadIdx.x] = staged[63 - threadIdx.x];
  }));
}

TEST_F(StandIn, WorkWaitsUntilItMustRun) {
  const PinnedMemory host(driver_, 4, "a test");
  *host.as<int>() = 7;
  stream_.download(host.data(), memory_.data(), 4);
  Stream(driver_).synchronize();
  EXPECT_EQ(*host.as<int>(), 7);
  stream_.synchronize();
  EXPECT_EQ(*host.as<int>(), 0);
}

TEST_F(StandIn, CatchesHostAndFreedPointers) {
  const Kernel write = [](float* data) { data[0] = 1; };
  float on_stack = 0;
  launch(stream_, "planted", write, {}, &on_stack);
  EXPECT_TRUE(fails_with([&] { stream_.synchronize(); }, {"out-of-bounds"}));
  EXPECT_EQ(on_stack, 0);
  EXPECT_TRUE(fails_with([&] { stream_.upload(&on_stack, memory_.data(), 4); }, {"direction"}));
  const Recording graph = stream_.capture([&] { launch(stream_, "planted", write, {}, memory_.as<float>()); });
  memory_ = DeviceMemory(driver_, 256, "a test");
  stream_.replay(graph);
  EXPECT_TRUE(fails_with([&] { stream_.synchronize(); }, {"out-of-bounds"}));
}

TEST_F(StandIn, CaptureRefusesPageableCopiesEventsAndFreeing) {
  const auto refuses = [&](const std::function<void()>& action) {
    return fails_with([&] { stream_.capture(action); }, {"capture"});
  };
  float value = 0;
  Event event(driver_);
  EXPECT_TRUE(refuses([&] { stream_.upload(memory_.data(), &value, 4); }));
  EXPECT_TRUE(refuses([&] { stream_.record(event); }));
  EXPECT_TRUE(refuses([&] { memory_ = {}; }));
}

}  // namespace
}  // namespace strop::cuda::test
