#include "base/file_steps.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/platform.h"

namespace strop {
namespace {

std::string describe_cause(int cause) { return std::generic_category().message(cause); }

bool still_names(const std::filesystem::path& path, int descriptor) {
  struct stat held {};
  struct stat named {};
  return ::fstat(descriptor, &held) != 0 || (::stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino);
}

}  // namespace

int write_at(int descriptor, std::uint64_t offset, std::span<const std::byte> bytes) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written = ::pwrite(descriptor, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (written < 0 && errno != EINTR) return errno;
    if (written > 0) done += written;
  }
  return 0;
}

void create_folder(const std::filesystem::path& folder) {
  std::error_code error;
  if (!folder.empty() && std::filesystem::create_directories(folder, error)) sync_folder(folder.parent_path());
  if (error) fail("{}: cannot create this folder: {}. Choose another place", folder.string(), error.message());
}

void move_entry(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) fail_to_write(to, errno);
}

void sync_folder(const std::filesystem::path& folder) {
  const char* name = folder.empty() ? "." : folder.c_str();
  const int descriptor = ::open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  const int cause = platform::sync_to_disk(descriptor) == 0 ? 0 : errno;
  ::close(descriptor);
  // Other causes say that this file system does not sync folders.
  if (cause != EIO && cause != ENOSPC && cause != EDQUOT) return;
  fail("{}: cannot flush this folder, so its newest files may not survive a crash: {}. Check the disk", name,
       describe_cause(cause));
}

LockedEntry::LockedEntry(std::filesystem::path path, Kind kind, const std::string& if_taken)
    : path_(std::move(path)), kind_(kind), process_(::getpid()) {
  const int flags = (kind == Kind::kFile ? O_RDWR | O_CREAT : O_RDONLY | O_DIRECTORY) | O_NOFOLLOW | O_CLOEXEC;
  for (;;) {
    descriptor_ = ::open(path_.c_str(), flags, 0666);
    if (descriptor_ < 0) fail("{}: cannot create it: {}. Choose another place", path_.string(), describe_cause(errno));
    const int cause = ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    // The last holder may have removed or renamed the entry since it was opened.
    if (cause == 0 ? still_names(path_, descriptor_) : cause != EWOULDBLOCK) return;
    ::close(descriptor_);
    if (cause != 0) throw Error(if_taken);
  }
}

LockedEntry::~LockedEntry() {
  if (!moved_ && ::getpid() == process_) {
    std::error_code ignored;
    kind_ == Kind::kFile ? std::filesystem::remove(path_, ignored) : std::filesystem::remove_all(path_, ignored);
  }
  ::close(descriptor_);
}

void LockedEntry::move_to(const std::filesystem::path& target) {
  move_entry(path_, target);
  moved_ = true;
}

}  // namespace strop
