#ifdef __linux__

#include <fcntl.h>
#include <malloc.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <string>

#include "base/platform.h"
#include "base/topology.h"

namespace strop::platform {
namespace {

std::string first_word(const std::filesystem::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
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

}  // namespace

void expect_random_reads(int descriptor) { ::posix_fadvise(descriptor, 0, 0, POSIX_FADV_RANDOM); }

void request_pages(int descriptor, std::uint64_t offset, std::uint64_t size) {
  ::posix_fadvise(descriptor, static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_WILLNEED);
}

void evict_pages(int descriptor, std::uint64_t offset, std::uint64_t size) {
  ::posix_fadvise(descriptor, static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_DONTNEED);
}

bool read_if_cached(int descriptor, std::uint64_t offset, std::span<std::byte> out) {
  const iovec target{out.data(), out.size()};
  return ::preadv2(descriptor, &target, 1, static_cast<off_t>(offset), RWF_NOWAIT) == std::ssize(out);
}

bool bypass_cache(int descriptor, bool bypass) { return ::fcntl(descriptor, F_SETFL, bypass ? O_DIRECT : 0) == 0; }

int reserve_space(int descriptor, std::uint64_t size) {
  return ::posix_fallocate(descriptor, 0, static_cast<off_t>(size));
}

int sync_to_disk(int descriptor) { return ::fsync(descriptor); }

timespec modification_time(const struct stat& status) { return status.st_mtim; }

bool open_pipe(std::array<int, 2>& ends) { return ::pipe2(ends.data(), O_CLOEXEC) == 0; }

void acknowledge_promptly(int socket) {
  const int yes = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_QUICKACK, &yes, sizeof yes);
}

std::filesystem::path executable_path() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

char** environment() { return environ; }

int running_threads() {
  int count = 0;
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    std::string line;
    std::getline(std::ifstream(task.path() / "stat"), line);
    // The state follows the thread's name, which is in brackets.
    const std::size_t name_end = line.rfind(')');
    if (name_end != std::string::npos && line.compare(name_end, 3, ") R") == 0) ++count;
  }
  return count;
}

std::size_t peak_resident_bytes() {
  // Linux carries ru_maxrss over from the parent process, so its own counter comes first.
  std::size_t kilobytes = 0;
  if (std::istringstream(field("/proc/self/status", "VmHWM")) >> kilobytes) return kilobytes << 10;
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return static_cast<std::size_t>(usage.ru_maxrss) << 10;
}

// glibc raises these thresholds after each large block that it frees. Every thread's arena would then keep the memory
// of the largest request that it has seen.
void keep_heap_compact() {
#ifdef __GLIBC__
  constexpr int kThresholdBytes = 128 << 10;
  ::mallopt(M_MMAP_THRESHOLD, kThresholdBytes);
  ::mallopt(M_TRIM_THRESHOLD, kThresholdBytes);
  ::mallopt(M_ARENA_MAX, 2);
#endif
}

void release_free_memory() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

std::span<const char* const> blas_libraries() {
  static constexpr const char* kNames[] = {"libopenblas.so.0", "libmkl_rt.so.2", "libmkl_rt.so",
                                           "libblis.so.4",     "libcblas.so.3",  "libblas.so.3"};
  return kNames;
}

std::span<const char* const> vulkan_loaders() {
  static constexpr const char* kNames[] = {"libvulkan.so.1"};
  return kNames;
}

std::string cpu_name() {
  std::string name = field("/proc/cpuinfo", "model name");
  if (!name.empty()) return name;
  // Arm's kernel gives a part number instead.
  const std::string part = field("/proc/cpuinfo", "CPU part");
  return part.empty() ? "" : "Arm " + field("/proc/cpuinfo", "CPU implementer") + ":" + part;
}

std::vector<Core> physical_cores() {
  cpu_set_t mask;
  if (::sched_getaffinity(0, sizeof mask, &mask) != 0) return {};
  std::vector<int> cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) cpus.push_back(cpu);
  }
  return read_cores("/sys/devices", cpus);
}

void bind_thread(std::span<const int> cpus) {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  for (const int cpu : cpus) CPU_SET(cpu, &mask);
  ::sched_setaffinity(0, sizeof mask, &mask);
}

std::array<std::size_t, 3> cache_bytes() {
  std::array<std::size_t, 3> bytes{};
  // sysconf would give the L3 of a whole socket, of which a core may reach only a part.
  for (int index = 0; index < 8; ++index) {
    const std::filesystem::path cache = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    std::size_t kilobytes = 0;
    std::ifstream(cache / "size") >> kilobytes;
    if (kilobytes == 0 || first_word(cache / "type") == "Instruction") continue;
    std::size_t level = 0;
    std::ifstream(cache / "level") >> level;
    if (level >= 1 && level <= bytes.size()) bytes[level - 1] = kilobytes << 10;
  }
  return bytes;
}

bool has_arm_dot_product() {
#ifdef __aarch64__
  return (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

std::from_chars_result from_chars(const char* first, const char* last, double& value) {
  return std::from_chars(first, last, value);
}

}  // namespace strop::platform

#endif
