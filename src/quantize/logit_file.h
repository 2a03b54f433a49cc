#pragma once

#include <filesystem>
#include <span>

#include "base/file.h"

namespace strop {

/// Holds a reference's logits in a temporary file: at a large vocabulary they take a megabyte a token.
class LogitFile {
 public:
  /// Creates `folder` if need be, and claims the space there at once.
  LogitFile(const std::filesystem::path& folder, std::size_t floats);

  void append(std::span<const float> logits);
  /// Reading starts again from the first.
  void rewind() { offset_ = 0; }
  void read(std::span<float> logits);

 private:
  File file_;
  std::uint64_t offset_ = 0;
};

}  // namespace strop
