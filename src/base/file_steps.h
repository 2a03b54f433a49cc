#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "base/file.h"

// The steps that everything which writes files is made of.
namespace strop {

/// Returns errno, or 0. Threads may write to one descriptor at once.
int write_at(int descriptor, std::uint64_t offset, std::span<const std::byte> bytes);

/// Also creates the folders above it. An empty path is the working folder.
void create_folder(const std::filesystem::path& folder);
void move_entry(const std::filesystem::path& from, const std::filesystem::path& to);
/// Makes a rename in it durable, if the file system can. An empty path is the working folder.
void sync_folder(const std::filesystem::path& folder);

/// An open file or folder that keeps other writers away. The system releases it if the process dies. On a file system
/// without locks it goes ahead unguarded.
class LockedEntry {
 public:
  enum class Kind { kFile, kFolder };

  /// A file is created if need be. `if_taken` is the error's message if another holds the lock.
  LockedEntry(const std::filesystem::path& path, Kind kind, const std::string& if_taken);
  LockedEntry(const LockedEntry&) = delete;
  LockedEntry& operator=(const LockedEntry&) = delete;
  /// Removes the entry, unless it was moved or this is a forked child.
  ~LockedEntry();

  const std::filesystem::path& path() const { return file_.path(); }
  int descriptor() const { return file_.descriptor(); }
  void move_to(const std::filesystem::path& target);

 private:
  File file_;
  Kind kind_;
  int process_;
  bool moved_ = false;
};

}  // namespace strop
