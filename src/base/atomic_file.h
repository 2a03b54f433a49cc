#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>

#include "base/file_steps.h"

namespace strop {

/// A file that gets its name only when it is whole and on disk. Until then it is NAME.partial, which is removed after
/// a failure, and after a kill is taken over by the next writer.
class OutputFile {
 public:
  static constexpr const char* kSuffix = ".partial";

  explicit OutputFile(std::filesystem::path path);

  void append(std::span<const std::byte> bytes);
  /// Writes the whole content, past the page cache if the file system allows: that takes a twentieth of the CPU time.
  /// `pages` is aligned to `page_size`, and readable up to the end of its last page.
  void write_uncached(std::span<const std::byte> pages, std::size_t page_size);
  /// Leaves nothing for commit() to do that needs space.
  void sync();
  void commit();

 private:
  std::filesystem::path path_;
  LockedEntry partial_;
  std::uint64_t size_ = 0;
  bool synced_ = false;
};

/// Replaces a file, and creates the folders above it. A reader, even after a crash, finds the old content or the new.
void write_atomically(const std::filesystem::path& path, std::string_view content);

struct FileContent {
  std::filesystem::path path;
  std::string_view content;
};

/// As above for each file in turn, but none is replaced until all are on disk.
void write_together(std::initializer_list<FileContent> files);

/// Finds a place that cannot be written before time is spent on the content. An older file stays as it is.
void require_writable(const std::filesystem::path& path);

/// Refuses a path that holds anything but an earlier output of `command`. `is_own` knows one by its first few
/// kilobytes.
void require_own_or_absent(const std::filesystem::path& path, std::string_view command,
                           const std::function<bool(std::string_view start)>& is_own);
/// Refuses an output that would replace the input, under whatever name or link.
void require_distinct(const std::filesystem::path& output, const std::filesystem::path& input);

}  // namespace strop
