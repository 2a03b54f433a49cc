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

File open_locked(const std::filesystem::path& path, int flags, const std::string& if_taken) {
  for (;;) {
    const int descriptor = ::open(path.c_str(), flags | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (descriptor < 0) fail("{}: cannot create it: {}. Choose another place", path.string(), describe_cause(errno));
    File file(path, descriptor);
    const int cause = ::flock(descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    if (cause == EWOULDBLOCK) throw Error(if_taken);
    // The last holder may have removed or renamed the entry since it was opened.
    if (cause != 0 || still_names(path, descriptor)) return file;
  }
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
  const File opened(folder, ::open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (opened.descriptor() < 0) return;
  const int cause = platform::sync_to_disk(opened.descriptor()) == 0 ? 0 : errno;
  // Other causes say that this file system does not sync folders.
  if (cause != EIO && cause != ENOSPC && cause != EDQUOT) return;
  fail("{}: cannot flush this folder, so its newest files may not survive a crash: {}. Check the disk", name,
       describe_cause(cause));
}

LockedEntry::LockedEntry(const std::filesystem::path& path, Kind kind, const std::string& if_taken)
    : file_(open_locked(path, kind == Kind::kFile ? O_RDWR | O_CREAT : O_RDONLY | O_DIRECTORY, if_taken)),
      kind_(kind),
      process_(::getpid()) {}

LockedEntry::~LockedEntry() {
  if (moved_ || ::getpid() != process_) return;
  std::error_code ignored;
  kind_ == Kind::kFile ? std::filesystem::remove(path(), ignored) : std::filesystem::remove_all(path(), ignored);
}

void LockedEntry::move_to(const std::filesystem::path& target) {
  move_entry(path(), target);
  moved_ = true;
}

}  // namespace strop
