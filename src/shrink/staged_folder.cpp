#include "shrink/staged_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <vector>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/platform.h"

namespace strop::shrink {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStagingSuffix = ".strop-partial";

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error))
    entries.push_back(*entry);
  if (error) fail("{}: cannot use it as a folder: {}. Choose another place", folder.string(), error.message());
  return entries;
}

void move_entry(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) == 0) return;
  fail("{}: cannot put the result there: {}. Choose another place", to.string(), std::strerror(errno));
}

}  // namespace

StagedFolder::StagedFolder(const fs::path& target) : target_(target.has_filename() ? target : target.parent_path()) {
  if (target.empty()) fail("the output folder has no name; give one");
  std::error_code error;
  // A folder that exists may be a mount point or someone's working folder, so it is filled and not replaced.
  const bool exists = fs::exists(fs::symlink_status(target_, error));
  path_ =
      exists ? target_ / kStagingSuffix : target_.parent_path() / ("." + target_.filename().string() + kStagingSuffix);
  if (exists) require_vacant();
  fs::create_directories(path_, error);
  lock_ = ::open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (lock_ < 0) {
    fail("{}: cannot create this folder: {}. Choose another place", target_.string(),
         error ? error.message() : std::strerror(errno));
  }
  if (::flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    ::close(lock_);
    fail("{}: another process is writing this folder. Wait for it, or choose another place", target_.string());
  }
  for (const fs::path& leftover : entries_of(path_)) fs::remove_all(leftover, error);
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  if (!committed_) fs::remove_all(path_, ignored);
  ::close(lock_);
}

void StagedFolder::require_vacant() const {
  for (const fs::path& entry : entries_of(target_)) {
    if (entry.filename() == kStagingSuffix) continue;
    fail("{}: this folder is not empty, and nothing is ever overwritten. Remove it, or choose a new folder",
         target_.string());
  }
}

void StagedFolder::commit(const fs::path& keystone) {
  if (path_.filename() == kStagingSuffix) {
    require_vacant();
    for (const fs::path& entry : entries_of(path_)) {
      if (entry.filename() != keystone) move_entry(entry, target_ / entry.filename());
    }
    sync_folder(target_);
    move_entry(path_ / keystone, target_ / keystone);
    ::rmdir(path_.c_str());
  } else {
    move_entry(path_, target_);
  }
  committed_ = true;
  sync_folder(path_.has_parent_path() ? path_.parent_path() : ".");
}

SizedFile::SizedFile(fs::path path, std::size_t size)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) report(errno);
  const int cause = platform::reserve_space(descriptor_, size);
  if (cause != ENOSPC && cause != EFBIG && cause != EDQUOT) return;
  ::close(descriptor_);
  fail("{}: cannot reserve {} MB: {}. Free some space or choose another place", path_.string(), size / 1000000 + 1,
       std::strerror(cause));
}

SizedFile::~SizedFile() { ::close(descriptor_); }

void SizedFile::report(int cause) const {
  fail("{}: cannot write it: {}. Free some space or choose another place", path_.string(),
       std::generic_category().message(cause));
}

void SizedFile::write(std::size_t offset, std::span<const std::byte> bytes) const {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written = ::pwrite(descriptor_, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (written < 0 && errno != EINTR) report(errno);
    done += std::max<ssize_t>(written, 0);
  }
}

void SizedFile::sync() const {
  if (platform::sync_to_disk(descriptor_) != 0) report(errno);
}

}  // namespace strop::shrink
