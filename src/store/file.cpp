#include "store/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "base/arithmetic.h"
#include "base/atomic_file.h"
#include "base/error.h"
#include "base/platform.h"
#include "strop/store.h"

namespace strop::store {
namespace {

std::string describe_errno(int cause) { return std::generic_category().message(cause); }

// Opens or creates a file and locks it. Returns -1 if another holds the lock. On a file system without locks it goes
// ahead unguarded.
int open_locked(const std::filesystem::path& path) {
  for (;;) {
    const int descriptor = ::open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor < 0) fail("{}: cannot create it: {}. Choose another place", path.string(), describe_errno(errno));
    if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) return descriptor;
      ::close(descriptor);
      return -1;
    }
    // The last holder may have removed or renamed the file since it was opened.
    struct stat held {};
    struct stat named {};
    if (::fstat(descriptor, &held) != 0 || (::stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino)) {
      return descriptor;
    }
    ::close(descriptor);
  }
}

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

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      partial_(path_.string() + ".partial"),
      descriptor_(open_locked(partial_)),
      process_(::getpid()) {
  if (descriptor_ < 0) fail("{}: another process is writing it. Wait for it, or choose another name", path_.string());
  if (::ftruncate(descriptor_, 0) == 0) return;
  const int cause = errno;
  ::close(descriptor_);
  fail_to_write(cause);
}

OutputFile::~OutputFile() {
  if (!committed_ && ::getpid() == process_) ::unlink(partial_.c_str());
  ::close(descriptor_);
}

void OutputFile::fail_to_write(int cause) const {
  fail("{}: cannot write it: {}. Free some space or choose another place", path_.string(), describe_errno(cause));
}

// Returns errno, or 0.
int OutputFile::write_all(std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) bytes = bytes.subspan(written);
  }
  return 0;
}

void OutputFile::append(std::span<const std::byte> bytes) {
  if (const int cause = write_all(bytes)) fail_to_write(cause);
}

void OutputFile::write_uncached(std::span<const std::byte> pages) {
  const bool direct =
      platform::bypass_cache(descriptor_, true) && write_all({pages.data(), round_up(pages.size(), kPage)}) == 0;
  // Some file systems refuse the flag and some the write. A real failure shows again here.
  if (!direct) {
    if (!platform::bypass_cache(descriptor_, false) || ::lseek(descriptor_, 0, SEEK_SET) != 0) fail_to_write(errno);
    append(pages);
  }
  if (::ftruncate(descriptor_, std::ssize(pages)) != 0) fail_to_write(errno);
}

void OutputFile::commit() {
  if (platform::sync_to_disk(descriptor_) != 0 || std::rename(partial_.c_str(), path_.c_str()) != 0)
    fail_to_write(errno);
  committed_ = true;
  sync_folder(path_.parent_path());
}

FolderLock::FolderLock(const std::filesystem::path& folder)
    : path_(folder / kName), descriptor_(open_locked(path_)), process_(::getpid()) {
  if (descriptor_ < 0) {
    fail("{}: locked by another writer. Wait for it to end, or choose another folder", folder.string());
  }
}

FolderLock::~FolderLock() {
  if (::getpid() == process_) ::unlink(path_.c_str());
  ::close(descriptor_);
}

std::filesystem::path full_path(const std::filesystem::path& path) {
  if (path.empty() || path.native().find('\0') != std::string::npos) fail("a path is empty or holds a zero byte");
  std::error_code error;
  const std::filesystem::path full = std::filesystem::absolute(path, error);
  if (error) fail("{}: cannot find the working folder: {}", path.string(), error.message());
  return full.has_filename() ? full : full.parent_path();
}

void create_folder(const std::filesystem::path& folder) {
  std::error_code error;
  if (std::filesystem::create_directories(folder, error)) sync_folder(folder.parent_path());
  if (error) fail("{}: cannot create this folder: {}. Choose another place", folder.string(), error.message());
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
