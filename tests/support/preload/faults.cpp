// Loaded into the executable with LD_PRELOAD. It counts the calls that change a file or write to standard output, and
// spoils the one with the number FAULT_AT, as FAULT says:
//   error      it fails as on a full disk
//   kill       SIGKILL, after half the bytes of a write
//   a number   that signal arrives, and the call goes ahead
// The line "fault: NAME" on standard error tells that the call was reached.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

std::atomic<int> calls = 0;

const char* setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// True, with errno set, if this call is to fail.
template <class Step>
bool fails(const char* name, const Step& before_kill) {
  if (++calls != std::atoi(setting("FAULT_AT"))) return false;
  ::dprintf(STDERR_FILENO, "fault: %s\n", name);
  if (std::string_view(setting("FAULT")) == "kill") {
    before_kill();
    std::raise(SIGKILL);
  }
  if (const int number = std::atoi(setting("FAULT"))) {
    std::raise(number);
    return false;
  }
  errno = ENOSPC;
  return true;
}

bool fails(const char* name) {
  return fails(name, [] {});
}

template <class Function>
Function* original(Function* /*replacement*/, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

bool is_file(int descriptor) {
  struct stat status {};
  return descriptor != STDERR_FILENO && ::fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
extern "C" {

ssize_t write(int descriptor, const void* data, size_t size) {
  const auto put = [&](size_t count) { return original(write, "write")(descriptor, data, count); };
  return is_file(descriptor) && fails("write", [&] { put(size / 2); }) ? -1 : put(size);
}

ssize_t pwrite(int descriptor, const void* data, size_t size, off_t offset) {
  const auto put = [&](size_t count) { return original(pwrite, "pwrite")(descriptor, data, count, offset); };
  return fails("write", [&] { put(size / 2); }) ? -1 : put(size);
}

// The C library's own calls of write cannot be replaced.
size_t fwrite(const void* data, size_t size, size_t count, FILE* file) {
  if (file != stderr && fails(file == stdout ? "stdout" : "write")) return 0;
  return original(fwrite, "fwrite")(data, size, count, file);
}

// No test cuts the power, so the wait for the disk is saved.
int fsync(int /*descriptor*/) { return fails("fsync") ? -1 : 0; }

int rename(const char* from, const char* to) noexcept {
  return fails("rename") ? -1 : original(rename, "rename")(from, to);
}

int posix_fallocate(int descriptor, off_t offset, off_t size) {
  return fails("fallocate") ? ENOSPC : original(posix_fallocate, "posix_fallocate")(descriptor, offset, size);
}

int mkdir(const char* path, mode_t mode) noexcept { return fails("mkdir") ? -1 : original(mkdir, "mkdir")(path, mode); }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
