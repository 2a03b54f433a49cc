#pragma once

#include <filesystem>

namespace strop {

/// A new folder for a benchmark's files, which is removed with them.
class ScratchFolder {
 public:
  /// `option` is the flag that chose `parent`.
  ScratchFolder(const std::filesystem::path& parent, const char* option);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace strop
