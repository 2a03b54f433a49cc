#include "base/staged_folder.h"

#include <vector>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/mapped_file.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStagingSuffix = ".strop-partial";
// In the staging folder: the names that are being moved out of it, each between slashes.
constexpr const char* kMovesFile = ".moves";

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error))
    entries.push_back(*entry);
  if (error) fail("{}: cannot use it as a folder: {}. Choose another place", folder.string(), error.message());
  return entries;
}

void require_vacant(const fs::path& target) {
  for (const fs::path& entry : entries_of(target)) {
    if (entry.filename() == kStagingSuffix) continue;
    fail("{}: this folder is not empty, and nothing is ever overwritten. Remove it, or choose a new folder",
         target.string());
  }
}

fs::path create_staging_folder(const fs::path& target) {
  if (target.empty()) fail("the output folder has no name; give one");
  std::error_code ignored;
  // A folder that exists may be a mount point or someone's working folder, so it is filled and not replaced.
  const bool exists = fs::exists(fs::symlink_status(target, ignored));
  fs::path path =
      exists ? target / kStagingSuffix : target.parent_path() / ("." + target.filename().string() + kStagingSuffix);
  if (exists && !fs::exists(path / kMovesFile, ignored)) require_vacant(target);
  create_folder(path.parent_path());
  std::error_code error;
  fs::create_directory(path, error);
  if (error) fail("{}: cannot create this folder: {}. Choose another place", target.string(), error.message());
  return path;
}

std::string between_slashes(const fs::path& entry) { return "/" + entry.filename().string() + "/"; }

}  // namespace

StagedFolder::StagedFolder(const fs::path& target, std::string keystone)
    : target_(target.has_filename() ? target : target.parent_path()),
      keystone_(std::move(keystone)),
      staging_(create_staging_folder(target_), LockedEntry::Kind::kFolder,
               target_.string() + ": another process is writing this folder. Wait for it, or choose another place") {
  if (lies_in_target()) {
    undo_unfinished_fill();
    require_vacant(target_);
  }
  std::error_code ignored;
  for (const fs::path& leftover : entries_of(path())) fs::remove_all(leftover, ignored);
}

bool StagedFolder::lies_in_target() const { return path().filename() == kStagingSuffix; }

void StagedFolder::commit() {
  if (!lies_in_target()) {
    staging_.move_to(target_);
    return sync_folder(target_.parent_path());
  }
  require_vacant(target_);
  try {
    fill_target();
  } catch (const Error&) {
    undo_unfinished_fill();
    throw;
  }
}

void StagedFolder::fill_target() const {
  std::vector<fs::path> entries = entries_of(path());
  std::erase(entries, path() / keystone_);
  std::string moves;
  for (const fs::path& entry : entries) moves += between_slashes(entry);
  write_atomically(path() / kMovesFile, moves);
  for (const fs::path& entry : entries) move_entry(entry, target_ / entry.filename());
  sync_folder(target_);
  move_entry(path() / keystone_, target_ / keystone_);
  sync_folder(target_);
}

// Removes from the target what was moved there, and nothing that anyone else has put there.
void StagedFolder::undo_unfinished_fill() const {
  std::error_code ignored;
  if (!fs::exists(path() / kMovesFile, ignored) || !fs::exists(path() / keystone_, ignored)) return;
  const MappedFile moves(path() / kMovesFile);
  for (const fs::path& entry : entries_of(target_)) {
    const bool listed = moves.text().find(between_slashes(entry)) != std::string_view::npos;
    if (listed && !fs::exists(path() / entry.filename(), ignored)) fs::remove_all(entry, ignored);
  }
}

}  // namespace strop
