#include "base/free_memory.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <initializer_list>
#include <optional>

#include "base/cgroup.h"
#include "base/error.h"

namespace strop {
namespace {

constexpr const char* kMemoryVariable = "STROP_MEMORY_MB";
constexpr std::size_t kUnlimited = std::numeric_limits<std::size_t>::max();

// The sum of some entries of a file whose lines begin with a key and end with a number, or with a number and "kB".
// Nothing if it has none of them.
std::optional<std::size_t> sum_of_entries(const std::filesystem::path& file,
                                          std::initializer_list<std::string_view> keys) {
  std::optional<std::size_t> sum;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    if (std::ranges::find(keys, line.substr(0, line.find_first_of(": "))) == keys.end()) continue;
    const bool in_kilobytes = line.ends_with(" kB");
    if (in_kilobytes) line.resize(line.size() - 3);
    const std::size_t number = std::strtoull(line.c_str() + (line.find_last_of(" \t") + 1), nullptr, 10);
    sum = sum.value_or(0) + (in_kilobytes ? number << 10 : number);
  }
  return sum;
}

// Nothing for a file that is absent or says "max".
std::optional<std::size_t> number_in(const std::filesystem::path& file) {
  std::size_t number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

std::size_t left_of(std::size_t most, std::size_t used) { return most - std::min(most, used); }

std::size_t machine_memory(const std::filesystem::path& root) {
  const std::optional<std::size_t> available = sum_of_entries(root / "proc/meminfo", {"MemAvailable"});
  // macOS has no such file. It compresses and swaps other programs as needed, so all that is installed counts there.
  if (!available) return ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  // ZFS caches files outside the page cache, and gives that memory back too.
  const std::filesystem::path zfs = root / "proc/spl/kstat/zfs/arcstats";
  return *available + left_of(sum_of_entries(zfs, {"size"}).value_or(0), sum_of_entries(zfs, {"c_min"}).value_or(0));
}

// What a control group's limit leaves once its cached files are dropped.
std::size_t left_in_group(const std::filesystem::path& group, const char* limit, const char* usage,
                          std::initializer_list<std::string_view> cached) {
  const std::optional<std::size_t> most = number_in(group / limit);
  if (!most) return kUnlimited;
  const std::size_t used = number_in(group / usage).value_or(0);
  return left_of(*most, left_of(used, sum_of_entries(group / "memory.stat", cached).value_or(0)));
}

std::optional<std::size_t> chosen_memory() {
  const char* text = std::getenv(kMemoryVariable);
  if (text == nullptr || *text == '\0') return std::nullopt;
  const char* end = text + std::strlen(text);
  unsigned megabytes = 0;
  const auto [stop, error] = std::from_chars(text, end, megabytes);
  if (error != std::errc() || stop != end)
    fail("{} must be a whole number of megabytes, such as 16000; found \"{:.40}\"", kMemoryVariable, text);
  return std::size_t{megabytes} * 1'000'000;
}

}  // namespace

std::string FreeMemory::describe() const {
  const std::string note = limit == kMemoryVariable ? "" : fmt::format(" ({} overrides that)", kMemoryVariable);
  return fmt::format("{} leaves {}{}{}", limit, memory_text(bytes), swap > 0 ? " with swap" : "", note);
}

FreeMemory free_memory(const std::filesystem::path& root) {
  if (const std::optional<std::size_t> chosen = chosen_memory()) {
    const std::size_t held = sum_of_entries(root / "proc/self/status", {"RssAnon", "VmSwap"}).value_or(0);
    return {left_of(*chosen, held), kMemoryVariable};
  }
  const std::size_t machine = machine_memory(root);
  const std::size_t machine_swap = sum_of_entries(root / "proc/meminfo", {"SwapFree"}).value_or(0);
  std::size_t memory = machine;
  std::size_t swap = machine_swap;
  std::size_t both = kUnlimited;
  for (const std::filesystem::path& group : control_groups(root, "memory")) {
    // Version 2 limits swap by itself, and version 1 together with memory.
    const std::initializer_list<std::string_view> cached = {"active_file", "inactive_file", "slab_reclaimable"};
    const std::initializer_list<std::string_view> cached_v1 = {"total_active_file", "total_inactive_file"};
    memory = std::min({memory, left_in_group(group, "memory.max", "memory.current", cached),
                       left_in_group(group, "memory.limit_in_bytes", "memory.usage_in_bytes", cached_v1)});
    swap = std::min(swap, left_in_group(group, "memory.swap.max", "memory.swap.current", {}));
    both =
        std::min(both, left_in_group(group, "memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes", cached_v1));
  }
  const std::size_t bytes = std::min(both, memory + swap);
  return {bytes, bytes < machine + machine_swap ? "the container's memory limit" : "this machine",
          left_of(bytes, memory)};
}

FreeMemory free_address_space() {
  FreeMemory free;
  if (chosen_memory()) return free;
  const auto tighten_by = [&](auto resource, std::string_view used, std::string_view name) {
    rlimit limit{};
    if (::getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return;
    const std::size_t left = left_of(limit.rlim_cur, sum_of_entries("/proc/self/status", {used}).value_or(0));
    if (left < free.bytes) free = {left, name};
  };
  tighten_by(RLIMIT_AS, "VmSize", "ulimit -v");
  tighten_by(RLIMIT_DATA, "VmData", "ulimit -d");
  return free;
}

void require_free_memory(std::size_t bytes, std::string_view purpose, std::string_view remedy) {
  for (const FreeMemory& free : {free_memory(), free_address_space()}) {
    if (bytes <= free.bytes) continue;
    fail("out of memory: {} needs {} more, and {}. {}", purpose, memory_text(bytes), free.describe(), remedy);
  }
}

std::string memory_text(std::size_t bytes) {
  const double megabytes = static_cast<double>(bytes) / 1e6;
  return megabytes < 1000 ? fmt::format("{:.0f} MB", megabytes) : fmt::format("{:.2f} GB", megabytes / 1000);
}

}  // namespace strop
