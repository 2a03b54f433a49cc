#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace strop::shrink {

/// A hidden folder that becomes `target` once it is whole, and is removed otherwise. One that a killed process left
/// behind is taken over by the next attempt.
class StagedFolder {
 public:
  /// `target` must be absent or an empty folder.
  explicit StagedFolder(const std::filesystem::path& target);
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;
  ~StagedFolder();

  const std::filesystem::path& path() const { return path_; }
  const std::filesystem::path& target() const { return target_; }
  /// `keystone` is the file without which the folder cannot be mistaken for a finished one.
  void commit(const std::filesystem::path& keystone);

 private:
  void require_vacant() const;

  std::filesystem::path target_;
  std::filesystem::path path_;
  int lock_ = -1;
  bool committed_ = false;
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
  [[noreturn]] void report(int cause) const;

  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace strop::shrink
