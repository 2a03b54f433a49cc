#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

namespace strop {

/// Physical cores that this process may use, after its affinity mask and its container's CPU quota.
int available_cores();

/// The tightest cgroup quota over this process, in cores, rounded up. `root` holds proc/ and sys/.
std::optional<int> cpu_quota(const std::filesystem::path& root = "/");

std::string cpu_name();

/// Strop's folder in the user's cache, which need not exist. Nothing if the environment names no home.
std::optional<std::filesystem::path> user_cache_folder();

/// Seconds on a monotonic clock.
double now_seconds();

/// Data cache bytes; typical values where the system does not tell.
struct CacheSizes {
  std::size_t l1;
  std::size_t l2;
  std::size_t l3;
};
const CacheSizes& cache_sizes();

/// The most memory that this process has had resident.
std::size_t peak_resident_bytes();

}  // namespace strop
