#include "quantize/logit_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/file_steps.h"
#include "base/platform.h"

namespace strop {

LogitFile::LogitFile(std::filesystem::path folder, std::size_t floats)
    : folder_(std::move(folder)), bytes_(floats * sizeof(float)) {
  create_folder(folder_);
  std::error_code error;
  // Asked first, since a claim that fails would fill the disk for a moment.
  const auto space = std::filesystem::space(folder_, error);
  if (!error && space.capacity > 0 && space.available < bytes_) fail_with(ENOSPC);
  std::string name = folder_ / ".logits-XXXXXX";
  const int descriptor = ::mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) fail_with(errno);
  ::unlink(name.c_str());
  file_.reset(::fdopen(descriptor, "w+b"));
  if (!file_) {
    ::close(descriptor);
    fail_with(ENOMEM);
  }
  if (const int cause = platform::reserve_space(descriptor, bytes_); cause == ENOSPC || cause == EFBIG)
    fail_with(cause);
}

void LogitFile::fail_with(int cause) const {
  fail("{}: cannot keep {} MB of the exact model's logits there: {}. Lower --tokens or choose another place",
       folder_.string(), bytes_ / 1000000 + 1, std::generic_category().message(cause));
}

void LogitFile::append(std::span<const float> logits) {
  if (std::fwrite(logits.data(), sizeof(float), logits.size(), file_.get()) != logits.size()) fail_with(errno);
}

void LogitFile::rewind() {
  if (std::fseek(file_.get(), 0, SEEK_SET) != 0) fail_with(errno);
}

void LogitFile::read(std::span<float> logits) {
  if (std::fread(logits.data(), sizeof(float), logits.size(), file_.get()) != logits.size()) fail_with(EIO);
}

}  // namespace strop
