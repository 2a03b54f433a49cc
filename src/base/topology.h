#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "base/platform.h"

namespace strop {

/// The cores that these CPUs belong to, as Linux describes them under `devices`, which is usually /sys/devices.
std::vector<platform::Core> read_cores(const std::filesystem::path& devices, std::span<const int> cpus);

/// Consecutive threads of a pool that meet at a counter of their own before they wait for the others.
struct ThreadGroup {
  static constexpr int kMostThreads = 8;

  int threads;
  std::vector<int> cpus;  ///< where they may run; empty for anywhere
};

/// A pool that takes most of the machine is spread evenly over its caches and NUMA nodes, on the fast cores first, and
/// neighbouring threads share a cache. A smaller one is left to the system, which knows what else is running.
std::vector<ThreadGroup> group_threads(std::span<const platform::Core> cores, int threads);

}  // namespace strop
