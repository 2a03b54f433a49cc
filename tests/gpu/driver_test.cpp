// What src/gpu relies on in every driver.

#include <numeric>

#include "gpu/api.h"
#include "gpu/device_values.h"
#include "gpu/kernels.h"
#include "support/testing.h"

namespace strop::gpu::test {
namespace {

using Floats = std::vector<float>;

class GpuDriver : public testing::Test {
 protected:
  /// to = a x b, each of them one number.
  void multiply(Stream& stream, float* to, const float* a, const float* b) {
    driver_.kernels().gemm(
        stream,
        {.a = a, .a_stride = 1, .b = b, .b_stride = 1, .c = to, .c_stride = 1, .rows = 1, .columns = 1, .depth = 1},
        driver_.kernels().gemm_tilings.size() - 1, false);
  }

  Driver& driver_ = tested_driver();
  Stream stream_{driver_};
};

TEST_F(GpuDriver, OutOfMemorySaysHowMuchWasNeededAndLeavesTheDeviceUsable) {
  EXPECT_TRUE(fails_with([&] { DeviceMemory(driver_, std::size_t{1} << 42, "the cache"); },
                         {"out of GPU memory", "4194304.0 MiB needed for the cache", "free"}));
  EXPECT_EQ(to_host<float>(stream_, to_device(stream_, Floats{1, 2})), (Floats{1, 2}));
}

TEST_F(GpuDriver, CopiesAndFillsRunInOrder) {
  const DeviceMemory source = to_device(stream_, Floats{1, 2, 3, 4, 5, 6});
  const DeviceMemory target(driver_, source.size(), "a test");
  stream_.fill(target.data(), 0, target.size());
  stream_.copy({.direction = Direction::kWithinDevice,
                .to = target.data(),
                .from = source.data(),
                .bytes = 4,
                .rows = 2,
                .to_stride = 8,
                .from_stride = 12});
  stream_.copy(target.as<float>() + 4, source.as<float>() + 4, 8);
  EXPECT_EQ(to_host<float>(stream_, target), (Floats{1, 0, 4, 0, 5, 6}));
}

// More than a driver is likely to stage at once.
TEST_F(GpuDriver, ALargeUploadHasBeenReadWhenItReturns) {
  std::vector<unsigned> words((72U << 20) / sizeof(unsigned) + 3);
  for (std::size_t i = 0; i < words.size(); i += 1021) words[i] = i;
  const DeviceMemory memory = to_device(stream_, std::vector(words));
  EXPECT_TRUE(to_host<unsigned>(stream_, memory) == words);
}

// Vulkan promises only 4,096 allocations.
TEST_F(GpuDriver, ThousandsOfAllocationsAreAlignedAndApart) {
  std::vector<DeviceMemory> small;
  Floats numbers(4200);
  std::iota(numbers.begin(), numbers.end(), 0);
  const DeviceMemory source = to_device(stream_, numbers), target(driver_, source.size(), "a test");
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const DeviceMemory& memory = small.emplace_back(driver_, 4 + i % 3 * 200, "a test");
    ASSERT_EQ(reinterpret_cast<std::uintptr_t>(memory.data()) % 256, 0);
    if (i % 7 == 0) stream_.copy(memory.data(), source.as<float>() + i, 4);
  }
  stream_.fill(target.data(), 0, target.size());
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (i % 7 == 0) stream_.copy(target.as<float>() + i, small[i].data(), 4);
    if (i % 7 != 0) numbers[i] = 0;
  }
  EXPECT_EQ(to_host<float>(stream_, target), numbers);
}

TEST_F(GpuDriver, ARecordingRunsOnlyWhenReplayedAndReadsMemoryAnew) {
  const DeviceMemory memory = to_device(stream_, Floats{1, 0, 2, 3});
  float* const x = memory.as<float>();
  const Recording recording = stream_.capture([&] {
    multiply(stream_, x + 1, x, x + 2);
    multiply(stream_, x, x + 1, x + 3);
  });
  EXPECT_EQ(to_host<float>(stream_, memory)[0], 1);
  const PinnedMemory host(driver_, sizeof(float), "a test");
  *host.as<float>() = 5;
  stream_.upload(x, host.data(), host.size());
  stream_.replay(recording);
  stream_.replay(recording);
  stream_.download(host.data(), x, host.size());
  stream_.synchronize();
  EXPECT_EQ(*host.as<float>(), 180);
}

TEST_F(GpuDriver, AFailedCaptureLeavesTheStreamUsable) {
  const DeviceMemory memory = to_device(stream_, Floats{0, 3});
  float* const x = memory.as<float>();
  const auto give_up = [&] {
    multiply(stream_, x, x + 1, x + 1);
    throw Error("given up");
  };
  EXPECT_TRUE(fails_with([&] { stream_.capture(give_up); }, {"given up"}));
  EXPECT_EQ(to_host<float>(stream_, memory), (Floats{0, 3}));
}

TEST_F(GpuDriver, EventsOrderStreamsAndTimeThem) {
  Stream second(driver_);
  Event start(driver_), done(driver_);
  const DeviceMemory memory = to_device(stream_, Floats{0, 3});
  float* const x = memory.as<float>();
  stream_.record(start);
  multiply(stream_, x, x + 1, x + 1);
  stream_.record(done);
  second.wait(done);
  EXPECT_EQ(to_host<float>(second, memory), (Floats{9, 3}));
  EXPECT_GT(done.seconds_since(start), 0);
}

// The tested GPU, with kernels that do nothing.
class IdleDriver final : public Driver {
 public:
  explicit IdleDriver(Driver& real) : real_(real) {}

  const DeviceInfo& info() const override { return real_.info(); }
  const Kernels& kernels() const override { return kernels_; }
  void* allocate(Place place, std::size_t bytes) override { return real_.allocate(place, bytes); }
  void release(Place place, void* data) override { real_.release(place, data); }
  std::size_t free_bytes() override { return real_.free_bytes(); }
  Handle make_stream() override { return real_.make_stream(); }
  void synchronize_stream(void* stream) override { real_.synchronize_stream(stream); }
  void copy(void* stream, const Copy& copy) override { real_.copy(stream, copy); }
  void fill(void* stream, void* device, unsigned char byte, std::size_t bytes) override {
    real_.fill(stream, device, byte, bytes);
  }
  Handle make_event() override { return real_.make_event(); }
  void record_event(void* stream, void* event) override { real_.record_event(stream, event); }
  void wait_for_event(void* stream, void* event) override { real_.wait_for_event(stream, event); }
  void synchronize_event(void* event) override { real_.synchronize_event(event); }
  double seconds_between(void* start, void* end) override { return real_.seconds_between(start, end); }
  void begin_capture(void* stream) override { real_.begin_capture(stream); }
  Handle end_capture(void* stream) override { return real_.end_capture(stream); }
  void replay(void* stream, void* recording) override { real_.replay(stream, recording); }

 private:
  Driver& real_;
  Kernels kernels_{.embed = [](Stream&, const EmbedArguments&) {},
                   .can_fuse_norm = [](const Driver&, int) { return true; },
                   .few_rows = [](Stream&, const ProductArguments&) {}};
};

TEST_F(GpuDriver, OneThatComputesWronglyIsRefusedAtTheStart) {
  static Driver* real = nullptr;
  real = &driver_;
  static constexpr Api kIdle{.name = "idle",
                             .open = []() -> std::unique_ptr<Driver> { return std::make_unique<IdleDriver>(*real); }};
  EXPECT_TRUE(fails_with([] { driver_of(kIdle); },
                         {"idle cannot be used", "computed an embedding wrongly", "Update its driver"}));
  EXPECT_TRUE(unavailable_reason(kIdle));
}

}  // namespace
}  // namespace strop::gpu::test
