#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/file_steps.h"
#include "base/platform.h"

namespace strop {

void fail_as_changed(const std::filesystem::path& path) {
  fail(
      "{}: the file changed, or its disk failed, while it was in use. Open it again. To replace a file that is in "
      "use, write the new one beside it and rename that",
      path.string());
}

void fail_to_write(const std::filesystem::path& path, int cause) {
  fail("{}: cannot write it: {}. Free some space or choose another place", path.string(),
       std::generic_category().message(cause));
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
File::File(std::filesystem::path path) : File(std::move(path), -1) {
  descriptor_ = ::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) fail("{}: cannot open it: {}", path_.string(), std::generic_category().message(errno));
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    fail("{}: expected a regular file", path_.string());
  }
}

File File::create(const std::filesystem::path& path, std::uint64_t size) {
  File file(path, -1);
  file.descriptor_ = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file.descriptor_ < 0) fail_to_write(path, errno);
  const int cause = platform::reserve_space(file.descriptor_, size);
  // Other causes say that this file system cannot reserve space.
  if (cause != ENOSPC && cause != EFBIG && cause != EDQUOT) return file;
  fail("{}: cannot reserve {} MB: {}. Free some space or choose another place", path.string(), size / 1000000 + 1,
       std::generic_category().message(cause));
}

File File::temporary(const std::filesystem::path& folder) {
  File file(folder, -1);
  std::string name = folder / ".strop-XXXXXX";
  file.descriptor_ = ::mkostemp(name.data(), O_CLOEXEC);
  if (file.descriptor_ < 0) fail_to_write(folder, errno);
  ::unlink(name.c_str());
  return file;
}

File::File(File&& other) noexcept : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

FileStamp File::stamp() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) fail_as_changed(path_);
  const timespec modified = platform::modification_time(status);
  return {static_cast<std::uint64_t>(status.st_size), modified.tv_sec, modified.tv_nsec};
}

void File::require_stamp(const FileStamp& expected) const {
  if (stamp() != expected) fail_as_changed(path_);
}

void File::read(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      fail("{}: cannot read byte {}: {}. Restore the file from a copy", path_.string(), offset,
           count == 0 ? "the file ends before it" : std::generic_category().message(errno));
    }
    out = out.subspan(count);
    offset += count;
  }
}

void File::write(std::uint64_t offset, std::span<const std::byte> bytes) const {
  if (const int cause = write_at(descriptor_, offset, bytes)) fail_to_write(path_, cause);
}

void File::sync() const {
  if (platform::sync_to_disk(descriptor_) != 0) fail_to_write(path_, errno);
}

}  // namespace strop
