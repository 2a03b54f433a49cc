#include "store/file.h"

#include <fcntl.h>

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/platform.h"
#include "strop/store.h"

namespace strop::store {

// A shuffled read opens many shards, so this leaves out File's own fstat.
File open_shard(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor >= 0) return {path, descriptor};
  const int cause = errno;
  fail("{}: cannot open it: {}{}", path.string(), std::generic_category().message(cause),
       cause == ENOENT ? ". Restore it from a copy, or write the store again" : "");
}

bool read_or_request(const File& file, std::uint64_t offset, std::span<std::byte> out) {
  if (platform::read_if_cached(file.descriptor(), offset, out)) return true;
  platform::request_pages(file.descriptor(), offset, out.size());
  return false;
}

FolderLock::FolderLock(const std::filesystem::path& folder)
    : file_(folder / kName, LockedEntry::Kind::kFile,
            folder.string() + ": locked by another writer. Wait for it to end, or choose another folder") {}

std::filesystem::path full_path(const std::filesystem::path& path) {
  if (path.empty() || path.native().find('\0') != std::string::npos) fail("a path is empty or holds a zero byte");
  std::error_code error;
  const std::filesystem::path full = std::filesystem::absolute(path, error);
  if (error) fail("{}: cannot find the working folder: {}", path.string(), error.message());
  return full.has_filename() ? full : full.parent_path();
}

void require_free_space(const std::filesystem::path& path, std::uint64_t bytes) {
  std::error_code error;
  std::filesystem::path existing = full_path(path);
  while (existing.has_relative_path() && !std::filesystem::exists(existing, error)) existing = existing.parent_path();
  const std::filesystem::space_info space = std::filesystem::space(existing, error);
  // Some network and FUSE file systems report no size at all.
  if (error || space.capacity == 0 || space.available >= bytes) return;
  fail("{}: {:.1f} MB are needed, and the disk has {:.1f} MB free. Free some space or choose another place",
       path.string(), static_cast<double>(bytes) / 1e6, static_cast<double>(space.available) / 1e6);
}

}  // namespace strop::store
