#include "base/system.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <thread>

#include "base/arithmetic.h"
#include "base/cgroup.h"
#include "base/platform.h"

namespace strop {
namespace {

std::string first_line(const std::filesystem::path& file) {
  std::string line;
  std::ifstream stream(file);
  std::getline(stream, line);
  return line;
}

std::optional<int> quota_of(const std::filesystem::path& group) {
  std::string limits = first_line(group / "cpu.max");
  if (limits.empty()) limits = first_line(group / "cpu.cfs_quota_us") + " " + first_line(group / "cpu.cfs_period_us");
  long quota = 0;
  long period = 0;
  std::istringstream(limits) >> quota >> period;
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min(ceil_div(quota, period), 1L << 20));
}

}  // namespace

std::optional<int> cpu_quota(const std::filesystem::path& root) {
  std::optional<int> tightest;
  for (const std::filesystem::path& group : control_groups(root, "cpu")) {
    if (const auto quota = quota_of(group)) tightest = std::min(*quota, tightest.value_or(*quota));
  }
  return tightest;
}

int available_cores() {
  const int physical = static_cast<int>(platform::physical_cores().size());
  const int cores = std::max(1, physical > 0 ? physical : static_cast<int>(std::thread::hardware_concurrency()));
  return std::min(cores, cpu_quota().value_or(cores));
}

std::string cpu_name() {
  const std::string name = platform::cpu_name();
  return name.empty() ? "unknown" : name;
}

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes = [] {
    const auto [l1, l2, l3] = platform::cache_bytes();
    return CacheSizes{l1 > 0 ? l1 : 32U << 10, l2 > 0 ? l2 : 512U << 10, l3 > 0 ? l3 : 16U << 20};
  }();
  return sizes;
}

std::size_t peak_resident_bytes() { return platform::peak_resident_bytes(); }

std::optional<std::filesystem::path> user_cache_folder() {
  for (const auto& [name, below] :
       {std::pair{"STROP_CACHE", ""}, {"XDG_CACHE_HOME", "strop"}, {"HOME", ".cache/strop"}}) {
    const char* folder = std::getenv(name);
    if (folder != nullptr && *folder != '\0') return std::filesystem::path(folder) / below;
  }
  return std::nullopt;
}

double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace strop
