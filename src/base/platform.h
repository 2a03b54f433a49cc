#pragma once

#include <sys/stat.h>

#include <array>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

// What Linux and macOS do differently. platform_linux.cpp and platform_macos.cpp each implement all of it.
namespace strop::platform {

/// Hints about a file's pages in the system's cache. A size of 0 reaches to the end of the file.
void expect_random_reads(int descriptor);
void request_pages(int descriptor, std::uint64_t offset, std::uint64_t size);
void evict_pages(int descriptor, std::uint64_t offset = 0, std::uint64_t size = 0);

/// Fills `out` only if that needs no wait for the disk. It may say no regardless.
bool read_if_cached(int descriptor, std::uint64_t offset, std::span<std::byte> out);
/// Makes writes of whole, aligned pages go past the system's cache, or through it again.
bool bypass_cache(int descriptor, bool bypass);
/// Gives an empty file this size, and claims the disk for it. Returns errno, or 0.
int reserve_space(int descriptor, std::uint64_t size);
/// As fsync, which on macOS alone would leave the data in the drive's cache.
int sync_to_disk(int descriptor);
timespec modification_time(const struct stat& status);

/// The descriptors close on exec. A failure gives false, and sets errno.
bool open_pipe(std::array<int, 2>& ends);
/// Asks TCP not to delay its next acknowledgement.
void acknowledge_promptly(int socket);

/// Empty if it is not known.
std::filesystem::path executable_path();
char** environment();
/// This process's threads that are on a core or waiting for one.
int running_threads();
std::size_t peak_resident_bytes();
/// Keeps the allocator from holding on to large blocks after they are freed, and from keeping a heap for each thread.
void keep_heap_compact();
/// Gives the system the free pages that lie between blocks in use.
void release_free_memory();
/// The names under which the dynamic loader may find a BLAS library, best first.
std::span<const char* const> blas_libraries();
/// Likewise, Vulkan's loader.
std::span<const char* const> vulkan_loaders();

struct Core {
  std::vector<int> cpus;      ///< its hyperthreads; empty where threads cannot be bound
  std::string neighbourhood;  ///< equal for cores that share a NUMA node and an L3 cache
  bool is_efficient = false;  ///< the slower kind in a CPU that has two
};
/// Keeps the calling thread on these CPUs, if the system allows it.
void bind_thread(std::span<const int> cpus);

/// These three give nothing, or zeros, where the system does not tell.
std::string cpu_name();
/// Those that this process may use; on macOS, those of the fastest kind.
std::vector<Core> physical_cores();
/// Bytes of data cache at levels 1 to 3.
std::array<std::size_t, 3> cache_bytes();
bool has_arm_dot_product();

/// std::from_chars, which Apple's C++ library has only for integers.
std::from_chars_result from_chars(const char* first, const char* last, double& value);
template <std::integral Integer>
std::from_chars_result from_chars(const char* first, const char* last, Integer& value) {
  return std::from_chars(first, last, value);
}

}  // namespace strop::platform
