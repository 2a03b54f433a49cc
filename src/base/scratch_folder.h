#pragma once

#include <filesystem>

#include "base/file_steps.h"

namespace strop {

/// A new folder for a benchmark's files, which is removed with them. Making one removes those that killed processes
/// have left beside it.
class ScratchFolder {
 public:
  /// `option` is the flag that chose `parent`.
  ScratchFolder(const std::filesystem::path& parent, const char* option);

  const std::filesystem::path& path() const { return folder_.path(); }

 private:
  LockedEntry folder_;
};

}  // namespace strop
