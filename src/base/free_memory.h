#pragma once

#include <cstddef>
#include <filesystem>
#include <limits>
#include <string>
#include <string_view>

// The system grants more memory than it has, and then kills the process. So large requests are checked first.
namespace strop {

/// What the tightest of some limits leaves.
struct FreeMemory {
  std::size_t bytes = std::numeric_limits<std::size_t>::max();
  std::string_view limit;
  std::size_t swap = 0;  ///< the part of `bytes` that is on disk

  /// Such as "the container's memory limit leaves 1.50 GB".
  std::string describe() const;
};

/// How much more this process can allocate and touch, by the machine and its control groups. Cached files count as
/// free. STROP_MEMORY_MB replaces all of that. `root` holds proc/ and sys/.
FreeMemory free_memory(const std::filesystem::path& root = "/");
/// How much more it can allocate, touched or not, by its resource limits. STROP_MEMORY_MB lifts this too.
FreeMemory free_address_space();

/// Throws Error unless both have room for `bytes`.
void require_free_memory(std::size_t bytes, std::string_view purpose, std::string_view remedy);

/// Such as "270 MB" or "15.20 GB".
std::string memory_text(std::size_t bytes);

}  // namespace strop
