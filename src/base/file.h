#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <utility>

namespace strop {

/// Tells a file's present content from what it held before a write. Renaming or deleting the file does not alter it.
struct FileStamp {
  std::uint64_t size = 0;
  std::int64_t modified_seconds = 0;
  std::int64_t modified_nanoseconds = 0;

  bool operator==(const FileStamp&) const = default;
};

[[noreturn]] void fail_as_changed(const std::filesystem::path& path);
[[noreturn]] void fail_to_write(const std::filesystem::path& path, int cause);

/// An open file, which is closed with this object. Its errors name it. Threads may read and write it at once.
class File {
 public:
  /// Opens a regular file for reading.
  explicit File(std::filesystem::path path);
  /// Takes over a descriptor, which errors will call `path`.
  File(std::filesystem::path path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}
  /// Makes a new file and claims its space, so that a full disk is found before the work and not after it.
  static File create(const std::filesystem::path& path, std::uint64_t size);
  /// Makes a file without a name in a folder, so that nothing is left of it however the process ends.
  static File temporary(const std::filesystem::path& folder);
  File(File&& other) noexcept;
  File& operator=(File&& other) noexcept;
  ~File();

  const std::filesystem::path& path() const { return path_; }
  int descriptor() const { return descriptor_; }
  FileStamp stamp() const;
  std::uint64_t size() const { return stamp().size; }
  /// Call it after a read, and before the bytes are trusted.
  void require_stamp(const FileStamp& expected) const;

  /// Unlike a map, this adds nothing to the process's resident memory.
  void read(std::uint64_t offset, std::span<std::byte> out) const;
  void write(std::uint64_t offset, std::span<const std::byte> bytes) const;
  void sync() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

}  // namespace strop
