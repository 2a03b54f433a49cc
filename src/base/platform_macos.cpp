#ifdef __APPLE__

#include <crt_externs.h>
#include <fcntl.h>
#include <mach-o/dyld.h>
#include <mach/mach.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cmath>
#include <cstdlib>
#include <string>
// This declares strtod_l only after <cstdlib>.
#include <xlocale.h>

#include "base/platform.h"

namespace strop::platform {
namespace {

// 0 if there is none. A value of four bytes fills the low half.
std::size_t sysctl_number(const char* name) {
  std::uint64_t value = 0;
  std::size_t size = sizeof value;
  return ::sysctlbyname(name, &value, &size, nullptr, 0) == 0 ? value : 0;
}

}  // namespace

void expect_random_reads(int descriptor) { ::fcntl(descriptor, F_RDAHEAD, 0); }

void request_pages(int descriptor, std::uint64_t offset, std::uint64_t size) {
  radvisory range{static_cast<off_t>(offset), size == 0 || size > INT_MAX ? INT_MAX : static_cast<int>(size)};
  ::fcntl(descriptor, F_RDADVISE, &range);
}

void evict_pages(int descriptor, std::uint64_t offset, std::uint64_t size) {
  struct stat status {};
  if (::fstat(descriptor, &status) != 0) return;
  const std::uint64_t start = offset - offset % ::getpagesize();
  const std::uint64_t length = (size == 0 ? status.st_size : offset + size) - start;
  void* pages = ::mmap(nullptr, length, PROT_READ, MAP_SHARED, descriptor, static_cast<off_t>(start));
  if (pages == MAP_FAILED) return;
  ::msync(pages, length, MS_INVALIDATE);
  ::munmap(pages, length);
}

bool read_if_cached(int /*descriptor*/, std::uint64_t /*offset*/, std::span<std::byte> /*out*/) { return false; }

bool bypass_cache(int descriptor, bool bypass) { return ::fcntl(descriptor, F_NOCACHE, bypass ? 1 : 0) != -1; }

int reserve_space(int descriptor, std::uint64_t size) {
  fstore_t claim{F_ALLOCATEALL, F_PEOFPOSMODE, 0, static_cast<off_t>(size), 0};
  if (::fcntl(descriptor, F_PREALLOCATE, &claim) == -1) return errno;
  return ::ftruncate(descriptor, static_cast<off_t>(size)) == 0 ? 0 : errno;
}

// Network file systems refuse the full kind.
int sync_to_disk(int descriptor) { return ::fcntl(descriptor, F_FULLFSYNC) != -1 ? 0 : ::fsync(descriptor); }

timespec modification_time(const struct stat& status) { return status.st_mtimespec; }

bool open_pipe(std::array<int, 2>& ends) {
  if (::pipe(ends.data()) != 0) return false;
  for (const int end : ends) ::fcntl(end, F_SETFD, FD_CLOEXEC);
  return true;
}

void acknowledge_promptly(int socket) {
  const int yes = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_SENDMOREACKS, &yes, sizeof yes);
}

std::filesystem::path executable_path() {
  char path[PATH_MAX];
  std::uint32_t size = sizeof path;
  std::error_code ignored;
  return ::_NSGetExecutablePath(path, &size) == 0 ? std::filesystem::canonical(path, ignored) : "";
}

// A shared library, such as the Python extension, cannot link to `environ`.
char** environment() { return *::_NSGetEnviron(); }

int running_threads() {
  thread_act_array_t threads = nullptr;
  mach_msg_type_number_t count = 0;
  if (::task_threads(mach_task_self(), &threads, &count) != KERN_SUCCESS) return 0;
  int running = 0;
  for (const thread_act_t thread : std::span(threads, count)) {
    thread_basic_info_data_t state{};
    mach_msg_type_number_t size = THREAD_BASIC_INFO_COUNT;
    ::thread_info(thread, THREAD_BASIC_INFO, reinterpret_cast<thread_info_t>(&state), &size);
    if (state.run_state == TH_STATE_RUNNING) ++running;
    ::mach_port_deallocate(mach_task_self(), thread);
  }
  ::vm_deallocate(mach_task_self(), reinterpret_cast<vm_address_t>(threads), count * sizeof *threads);
  return running;
}

std::size_t peak_resident_bytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

// This allocator has no threshold to set.
void keep_heap_compact() {}

void release_free_memory() {}

std::span<const char* const> blas_libraries() {
  static constexpr const char* kNames[] = {"/System/Library/Frameworks/Accelerate.framework/Accelerate",
                                           "libopenblas.dylib"};
  return kNames;
}

// The dynamic loader does not search Homebrew's folders.
std::span<const char* const> vulkan_loaders() {
  static constexpr const char* kNames[] = {"libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
                                           "/usr/local/lib/libvulkan.1.dylib"};
  return kNames;
}

std::string cpu_name() {
  char name[128] = "";
  std::size_t size = sizeof name - 1;
  ::sysctlbyname("machdep.cpu.brand_string", name, &size, nullptr, 0);
  return name;
}

// Level 0 is the performance cores. The others would hold these up at every barrier.
std::vector<Core> physical_cores() { return std::vector<Core>(sysctl_number("hw.perflevel0.physicalcpu")); }

void bind_thread(std::span<const int> /*cpus*/) {}

// A cluster shares its L2, and schedules want one core's part.
std::array<std::size_t, 3> cache_bytes() {
  const std::size_t sharers = std::max<std::size_t>(sysctl_number("hw.perflevel0.cpusperl2"), 1);
  return {sysctl_number("hw.perflevel0.l1dcachesize"), sysctl_number("hw.perflevel0.l2cachesize") / sharers,
          sysctl_number("hw.l3cachesize")};
}

bool has_arm_dot_product() { return sysctl_number("hw.optional.arm.FEAT_DotProd") != 0; }

std::from_chars_result from_chars(const char* first, const char* last, double& value) {
  // strtod would also take leading blanks, a plus sign and hexadecimal.
  const std::string text(first, std::find_if(first, last, [](char c) { return c == 'x' || c == 'X' || c <= ' '; }));
  char* end = nullptr;
  errno = 0;
  const double parsed = ::strtod_l(text.c_str(), &end, LC_C_LOCALE);
  if (end == text.c_str() || text[0] == '+') return {first, std::errc::invalid_argument};
  const char* stop = first + (end - text.c_str());
  if (errno == ERANGE && (parsed == 0 || std::isinf(parsed))) return {stop, std::errc::result_out_of_range};
  value = parsed;
  return {stop, std::errc()};
}

}  // namespace strop::platform

#endif
