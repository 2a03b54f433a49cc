#include "vulkan/driver.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/free_memory.h"
#include "base/report.h"
#include "vulkan/copies.h"
#include "vulkan/kernels.h"

namespace strop::vulkan {
namespace {

struct TimedEvent {
  explicit TimedEvent(Timestamps& lender) : timestamps(lender), timestamp(lender.take()) {}
  TimedEvent(const TimedEvent&) = delete;
  TimedEvent& operator=(const TimedEvent&) = delete;
  ~TimedEvent() { timestamps.give_back(timestamp); }

  Timestamps& timestamps;
  Timestamp timestamp;
  std::shared_ptr<Fence> fence;
};

template <class T, class... Arguments>
gpu::Handle make_handle(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](void* object) { delete static_cast<T*>(object); }};
}

CommandStream& stream_at(void* handle) { return *static_cast<CommandStream*>(handle); }
TimedEvent& event_at(void* handle) { return *static_cast<TimedEvent*>(handle); }

// Vulkan tells neither how many cores a GPU has nor how large its cache is, so those are typical of its kind.
gpu::DeviceInfo info_of(const Context& context) {
  const Adapter& adapter = context.device.adapter;
  const auto by_kind = [&](int discrete, int integrated, int software) {
    return adapter.is_discrete() ? discrete : adapter.is_software() ? software : integrated;
  };
  // A buffer has room for aligning its start, and a driver may round its size up.
  constexpr std::size_t kSlack = 2 << 20;
  gpu::DeviceInfo info{};
  info.device = Device::kVulkan;
  info.name = adapter.properties.deviceName;
  info.isa = "spir-v";
  info.driver = adapter.driver;
  info.multiprocessors = by_kind(48, 12, 2);
  info.memory_bytes = context.device_memory.total_bytes();
  info.cache_bytes = static_cast<std::size_t>(by_kind(32, 8, 1)) << 20;
  info.largest_allocation = adapter.largest_buffer - kSlack;
  info.chunk_rows = by_kind(512, 256, 256);
  return info;
}

class VulkanDriver final : public gpu::Driver {
 public:
  const gpu::DeviceInfo& info() const override { return info_; }
  const gpu::Kernels& kernels() const override { return kernels_; }
  void describe(Report& machine) const override {
    const Adapter& adapter = context_.device.adapter;
    const std::uint32_t version = adapter.properties.apiVersion;
    machine
        .add("vulkan_version", "its Vulkan",
             fmt::format("{}.{}", VK_API_VERSION_MAJOR(version), VK_API_VERSION_MINOR(version)))
        .add("subgroup_size", "its subgroup size", static_cast<int>(adapter.subgroup_size));
  }

  void* allocate(gpu::Place place, std::size_t bytes) override { return pool_of(place).allocate(bytes); }
  void release(gpu::Place place, void* data) override { pool_of(place).release(data); }
  std::size_t free_bytes() override {
    const std::size_t in_heaps = context_.device_memory.free_bytes();
    // Only a discrete GPU has memory of its own.
    return context_.device.adapter.is_discrete() ? in_heaps : std::min(in_heaps, free_memory().bytes);
  }

  gpu::Handle make_stream() override { return make_handle<CommandStream>(context_); }
  void synchronize_stream(void* stream) override { stream_at(stream).synchronize(); }
  void copy(void* stream, const gpu::Copy& copy) override { queue_copy(context_, stream_at(stream), copy); }
  void fill(void* stream, void* device, unsigned char byte, std::size_t bytes) override {
    stream_at(stream).fill(device_place(context_, device), byte * 0x01010101U, bytes);
  }

  gpu::Handle make_event() override { return make_handle<TimedEvent>(context_.timestamps); }
  void record_event(void* stream, void* event) override {
    if (context_.timestamps.has_clock()) stream_at(stream).write_time(event_at(event).timestamp);
    event_at(event).fence = stream_at(stream).submit();
  }
  // The event's work is in the one queue already, and so comes before whatever the stream submits.
  void wait_for_event(void* /*stream*/, void* /*event*/) override {}
  void synchronize_event(void* event) override {
    if (event_at(event).fence) context_.device.wait_for(*event_at(event).fence);
  }
  double seconds_between(void* start, void* end) override {
    return context_.timestamps.seconds_between(event_at(start).timestamp, event_at(end).timestamp);
  }

  void begin_capture(void* stream) override { stream_at(stream).begin_capture(); }
  gpu::Handle end_capture(void* stream) override { return make_handle<RecordedLists>(stream_at(stream).end_capture()); }
  void replay(void* stream, void* recording) override {
    stream_at(stream).replay(*static_cast<RecordedLists*>(recording));
  }

 private:
  MemoryPool& pool_of(gpu::Place place) {
    return place == gpu::Place::kDevice ? context_.device_memory : context_.transfer_memory;
  }

  Context context_;
  gpu::DeviceInfo info_ = info_of(context_);
  gpu::Kernels kernels_ = make_kernels();
};

}  // namespace

std::unique_ptr<gpu::Driver> open_driver() { return std::make_unique<VulkanDriver>(); }

}  // namespace strop::vulkan
