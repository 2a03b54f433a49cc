#include "base/system.h"

#include <sched.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>
#include <thread>

#include "base/arithmetic.h"

namespace strop {
namespace {

std::string first_line(const std::filesystem::path& file) {
  std::string line;
  std::ifstream stream(file);
  std::getline(stream, line);
  return line;
}

// The value of a "key: value" line, as in /proc/cpuinfo.
std::string field(const char* file, std::string_view key) {
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (!line.starts_with(key)) continue;
    const std::size_t start = line.find_first_not_of(": \t", key.size());
    if (start != std::string::npos) return line.substr(start);
  }
  return "";
}

// Hyperthreads share the vector units and the memory path, so a second one only adds waiting at barriers.
int cores_in_affinity_mask() {
#ifdef __linux__
  cpu_set_t mask;
  if (::sched_getaffinity(0, sizeof mask, &mask) == 0) {
    std::set<std::string> cores;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &mask)) continue;
      const std::string name = "cpu" + std::to_string(cpu);
      const std::string siblings = first_line("/sys/devices/system/cpu/" + name + "/topology/thread_siblings_list");
      cores.insert(siblings.empty() ? name : siblings);
    }
    return static_cast<int>(cores.size());
  }
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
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
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    // "id:controllers:path", where version 2 names no controllers.
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    for (auto group = std::filesystem::path(line.substr(second + 1)).relative_path();; group = group.parent_path()) {
      if (const auto quota = quota_of(mount / group)) tightest = std::min(*quota, tightest.value_or(*quota));
      if (group.empty()) break;
    }
  }
  return tightest;
}

int available_cores() {
  const int cores = std::max(1, cores_in_affinity_mask());
  return std::min(cores, cpu_quota().value_or(cores));
}

std::string cpu_name() {
  const std::string name = field("/proc/cpuinfo", "model name");
  return name.empty() ? "unknown" : name;
}

const CacheSizes& cache_sizes() {
  static const CacheSizes sizes = [] {
    CacheSizes found{32U << 10, 512U << 10, 16U << 20};
    // sysconf would give the L3 of a whole socket, of which a core may reach only a part.
    for (int index = 0; index < 8; ++index) {
      const std::filesystem::path cache = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
      std::size_t kilobytes = 0;
      std::istringstream(first_line(cache / "size")) >> kilobytes;
      if (kilobytes == 0 || first_line(cache / "type") == "Instruction") continue;
      const std::string level = first_line(cache / "level");
      if (level == "1") found.l1 = kilobytes << 10;
      if (level == "2") found.l2 = kilobytes << 10;
      if (level == "3") found.l3 = kilobytes << 10;
    }
    return found;
  }();
  return sizes;
}

std::size_t peak_resident_bytes() {
  // Linux carries ru_maxrss over from the parent process, so its own counter comes first.
  std::size_t kilobytes = 0;
  if (std::istringstream(field("/proc/self/status", "VmHWM")) >> kilobytes) return kilobytes << 10;
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
  return usage.ru_maxrss;
#else
  return static_cast<std::size_t>(usage.ru_maxrss) << 10;
#endif
}

}  // namespace strop
