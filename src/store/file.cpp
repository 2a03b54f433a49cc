#include "store/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/platform.h"
#include "strop/store.h"

namespace strop::store {
namespace {

std::string describe_errno(int cause) { return std::generic_category().message(cause); }

}  // namespace

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ >= 0) return;
  const int cause = errno;
  fail("{}: cannot open it: {}{}", path_.string(), describe_errno(cause),
       cause == ENOENT ? ". Restore it from a copy, or write the store again" : "");
}

InputFile::~InputFile() { ::close(descriptor_); }

std::uint64_t InputFile::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    fail("{}: expected a regular file", path_.string());
  }
  return status.st_size;
}

void InputFile::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      fail("{}: cannot read byte {}: {}. Restore the file from a copy", path_.string(), offset,
           count == 0 ? "the file ends before it" : describe_errno(errno));
    }
    out = out.subspan(count);
    offset += count;
  }
}

bool InputFile::read_or_request(std::uint64_t offset, std::span<std::byte> out) const {
  if (platform::read_if_cached(descriptor_, offset, out)) return true;
  platform::request_pages(descriptor_, offset, out.size());
  return false;
}

void InputFile::disable_read_ahead() const { platform::expect_random_reads(descriptor_); }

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
