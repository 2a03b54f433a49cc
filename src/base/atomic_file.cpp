#include "base/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/platform.h"

namespace strop {
namespace {

// Returns errno, or 0.
int write_and_sync(const std::filesystem::path& path, std::string_view content) {
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666);
  if (descriptor < 0) return errno;
  int cause = 0;
  while (cause == 0 && !content.empty()) {
    const ssize_t written = ::write(descriptor, content.data(), content.size());
    if (written >= 0) content.remove_prefix(written);
    if (written < 0 && errno != EINTR) cause = errno;
  }
  if (cause == 0 && platform::sync_to_disk(descriptor) != 0) cause = errno;
  if (::close(descriptor) != 0 && cause == 0) cause = errno;
  return cause;
}

}  // namespace

void sync_folder(const std::filesystem::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  platform::sync_to_disk(descriptor);
  ::close(descriptor);
}

void write_atomically(const std::filesystem::path& path, std::string_view content) {
  static std::atomic<unsigned> writes = 0;
  const std::filesystem::path folder = path.has_parent_path() ? path.parent_path() : ".";
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("{}: cannot create this folder: {}. Choose another place", folder.string(), error.message());

  const auto temporary = folder / fmt::format(".{}.{}-{}.tmp", path.filename().string(), ::getpid(), writes++);
  int cause = write_and_sync(temporary, content);
  if (cause == 0 && std::rename(temporary.c_str(), path.c_str()) != 0) cause = errno;
  if (cause != 0) {
    ::unlink(temporary.c_str());
    fail("{}: cannot write it: {}. Free some space or choose another place", path.string(),
         std::generic_category().message(cause));
  }
  sync_folder(folder);
}

}  // namespace strop
