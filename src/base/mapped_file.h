#pragma once

#include <cstddef>
#include <exception>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/fault_guard.h"
#include "base/file.h"

namespace strop {

/// A regular file, mapped read-only. It holds no descriptor. If another process writes to the file or cuts it short,
/// reading stays safe but gives other bytes, so a reader calls require_unchanged() before it trusts what it has read.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path) : MappedFile(File(path)) {}
  explicit MappedFile(const File& file);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()}; }
  /// The file's when it was mapped.
  const FileStamp& stamp() const { return stamp_; }
  /// Throws an Error that names the file unless every read so far gave the bytes that were mapped. It costs one fstat.
  void require_unchanged(const File& file) const;

  /// Takes part of a MappedFile out of the process's resident memory. It stays readable.
  static void release(std::span<const std::byte> mapped);

 private:
  FileStamp stamp_;
  std::span<const std::byte> bytes_;
  std::unique_ptr<FaultGuard> guard_;
};

/// Files that are mapped together and kept open, such as the shards of a model.
class MappedFiles {
 public:
  MappedFiles() = default;
  MappedFiles(const MappedFiles&) = delete;
  MappedFiles& operator=(const MappedFiles&) = delete;
  ~MappedFiles();

  /// The result lasts until the next call, and its bytes as long as this object.
  const MappedFile& add(const std::filesystem::path& path);
  void require_unchanged() const;
  /// Text that differs once one of the files has been written to or replaced, even if its time was set back.
  std::string identity() const;

 private:
  friend class FileWatch;
  struct Entry {
    File file;
    MappedFile map;
  };
  std::vector<Entry> entries_;
  std::shared_ptr<std::exception_ptr> last_verdict_ = std::make_shared<std::exception_ptr>();
};

/// Tells whether what was computed from some MappedFiles can be trusted, and does not keep them mapped. Once they are
/// unmapped, whatever was needed has been copied, and later changes to the files do not count.
class FileWatch {
 public:
  FileWatch() = default;
  explicit FileWatch(const std::shared_ptr<const MappedFiles>& files) { add(files); }

  void add(const std::shared_ptr<const MappedFiles>& files) { watched_.push_back({files, files->last_verdict_}); }
  /// That of the files which are still mapped.
  std::string identity() const;

  /// Call it after each pass over the bytes, and before the pass's result is used. It costs one fstat for each file.
  void require_unchanged() const;

 private:
  struct Watched {
    std::weak_ptr<const MappedFiles> files;
    std::shared_ptr<const std::exception_ptr> verdict;
  };
  std::vector<Watched> watched_;
};

}  // namespace strop
