#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>

#include "base/file_steps.h"

namespace strop::shrink {

/// A hidden folder that becomes `target` once it is whole, and is removed otherwise. One that a killed process left
/// behind is taken over by the next attempt.
class StagedFolder {
 public:
  /// `target` must be absent or an empty folder. `keystone` is the file without which it cannot be mistaken for a
  /// finished one.
  StagedFolder(const std::filesystem::path& target, std::string keystone);

  const std::filesystem::path& path() const { return staging_.path(); }
  const std::filesystem::path& target() const { return target_; }
  void commit();

 private:
  bool lies_in_target() const;
  void fill_target() const;
  void undo_unfinished_fill() const;

  std::filesystem::path target_;
  std::string keystone_;
  LockedEntry staging_;
};

/// A new file of a known size, written in any order and from any thread.
class SizedFile {
 public:
  /// Reserves the space, so that a full disk is found before the work and not after it.
  SizedFile(std::filesystem::path path, std::size_t size);
  SizedFile(const SizedFile&) = delete;
  SizedFile& operator=(const SizedFile&) = delete;
  ~SizedFile();

  void write(std::size_t offset, std::span<const std::byte> bytes) const;
  void sync() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace strop::shrink
