#pragma once

#include <filesystem>
#include <string>

#include "base/file_steps.h"

namespace strop {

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

}  // namespace strop
