#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace strop::store {

constexpr std::size_t kPage = 4096;

/// A regular file that is read with pread: unlike a map, that adds nothing to the process's resident memory and turns
/// a disk's failure into an Error instead of a signal.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  const std::filesystem::path& path() const { return path_; }
  std::uint64_t size() const;
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  /// Reads if that needs no wait. Otherwise it asks the disk for those bytes and returns false.
  bool read_or_request(std::uint64_t offset, std::span<std::byte> out) const;
  void disable_read_ahead() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

/// A file that gets its name only when it is whole and on disk. Until then it is NAME.partial.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void append(std::span<const std::byte> bytes);
  /// Writes the whole content, past the page cache if the file system allows: that takes a twentieth of the CPU time.
  /// `pages` is aligned, and readable up to the end of its last page.
  void write_uncached(std::span<const std::byte> pages);
  void commit();

 private:
  [[noreturn]] void fail_to_write(int cause) const;
  int write_all(std::span<const std::byte> bytes) const;

  std::filesystem::path path_;
  std::filesystem::path partial_;
  int descriptor_;
  pid_t process_;
  bool committed_ = false;
};

/// Keeps other writers out of a folder. The system releases it if the process dies.
class FolderLock {
 public:
  static constexpr const char* kName = ".strop-lock";

  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
  pid_t process_;
};

/// Absolute, so that a change of the working folder does not matter, and with no slash at the end.
std::filesystem::path full_path(const std::filesystem::path& path);
void create_folder(const std::filesystem::path& folder);

}  // namespace strop::store
