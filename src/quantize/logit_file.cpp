#include "quantize/logit_file.h"

#include <cerrno>
#include <system_error>

#include "base/error.h"
#include "base/file_steps.h"
#include "base/platform.h"

namespace strop {
namespace {

File claim_logit_space(const std::filesystem::path& folder, std::size_t bytes) {
  create_folder(folder);
  File file = File::temporary(folder);
  // Asked first, since a claim that fails would fill the disk for a moment.
  std::error_code error;
  const auto space = std::filesystem::space(folder, error);
  const bool too_small = !error && space.capacity > 0 && space.available < bytes;
  const int cause = too_small ? ENOSPC : platform::reserve_space(file.descriptor(), bytes);
  if (cause != ENOSPC && cause != EFBIG) return file;
  fail("{}: cannot keep {} MB of the exact model's logits there: {}. Lower --tokens or choose another place",
       folder.string(), bytes / 1000000 + 1, std::generic_category().message(cause));
}

}  // namespace

LogitFile::LogitFile(const std::filesystem::path& folder, std::size_t floats)
    : file_(claim_logit_space(folder, floats * sizeof(float))) {}

void LogitFile::append(std::span<const float> logits) {
  file_.write(offset_, std::as_bytes(logits));
  offset_ += logits.size_bytes();
}

void LogitFile::read(std::span<float> logits) {
  file_.read(offset_, std::as_writable_bytes(logits));
  offset_ += logits.size_bytes();
}

}  // namespace strop
