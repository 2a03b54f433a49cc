#pragma once

#include "vulkan/device.h"

namespace strop::vulkan {

struct Timestamp {
  VkQueryPool pool;
  std::uint32_t index;
};

/// Lends places for the device's clock from a few large pools, because Metal allows few. Threads may call it at once.
class Timestamps {
 public:
  explicit Timestamps(const LogicalDevice& device) : device_(device) {}

  bool has_clock() const { return device_.adapter.timestamp_bits != 0; }
  /// Without a clock it has no pool.
  Timestamp take();
  void give_back(Timestamp timestamp);
  /// Both have been written. Throws Error if there is no clock.
  double seconds_between(Timestamp start, Timestamp end) const;

 private:
  std::uint64_t ticks_at(Timestamp timestamp) const;

  const LogicalDevice& device_;
  std::mutex mutex_;
  std::vector<Timestamp> spares_;
};

}  // namespace strop::vulkan
