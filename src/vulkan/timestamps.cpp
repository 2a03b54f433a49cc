#include "vulkan/timestamps.h"

#include "base/error.h"

namespace strop::vulkan {

Timestamp Timestamps::take() {
  if (!has_clock()) return {};
  const std::lock_guard lock(mutex_);
  if (spares_.empty()) {
    const VkQueryPoolCreateInfo request{
        .sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 1024};
    VkQueryPool pool = VK_NULL_HANDLE;
    device_.check(device_.vk.CreateQueryPool(device_.handle, &request, nullptr, &pool), "make timestamps");
    for (std::uint32_t index = 0; index < request.queryCount; ++index) spares_.push_back({pool, index});
  }
  const Timestamp timestamp = spares_.back();
  spares_.pop_back();
  return timestamp;
}

void Timestamps::give_back(Timestamp timestamp) {
  const std::lock_guard lock(mutex_);
  if (has_clock()) spares_.push_back(timestamp);
}

std::uint64_t Timestamps::ticks_at(Timestamp timestamp) const {
  std::uint64_t ticks = 0;
  device_.check(device_.vk.GetQueryPoolResults(device_.handle, timestamp.pool, timestamp.index, 1, sizeof ticks, &ticks,
                                               sizeof ticks, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
                "read a timestamp");
  return ticks;
}

double Timestamps::seconds_between(Timestamp start, Timestamp end) const {
  const Adapter& adapter = device_.adapter;
  if (!has_clock()) fail("the {} has no clock for profiles and tuning", +adapter.properties.deviceName);
  const std::uint64_t ticks = (ticks_at(end) - ticks_at(start)) & (UINT64_MAX >> (64 - adapter.timestamp_bits));
  return 1e-9 * adapter.properties.limits.timestampPeriod * static_cast<double>(ticks);
}

}  // namespace strop::vulkan
