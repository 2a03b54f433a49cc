#include "base/scratch_folder.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/error.h"

namespace strop {
namespace {

constexpr const char* kScratchPrefix = "strop-bench-";
// Made once the folder is locked. It tells a scratch folder from a user's folder with a similar name.
constexpr const char* kScratchMark = ".strop-scratch";

void remove_abandoned_scratch(const std::filesystem::path& parent) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(parent, error), end; entry != end; entry.increment(error)) {
    std::error_code ignored;
    if (!entry->path().filename().string().starts_with(kScratchPrefix)) continue;
    if (!std::filesystem::exists(entry->path() / kScratchMark, ignored)) continue;
    try {
      const LockedEntry removed_at_once(entry->path(), LockedEntry::Kind::kFolder, "");
    } catch (const Error&) {
      // It is in use, or another user's.
    }
  }
}

std::filesystem::path create_scratch(const std::filesystem::path& parent, const char* option) {
  remove_abandoned_scratch(parent);
  std::string name = parent / (kScratchPrefix + std::string("XXXXXX"));
  if (::mkdtemp(name.data()) == nullptr) {
    fail("{}: cannot make a folder in it: {}. Choose another with {}", parent.string(), std::strerror(errno), option);
  }
  return name;
}

}  // namespace

ScratchFolder::ScratchFolder(const std::filesystem::path& parent, const char* option)
    : folder_(create_scratch(parent, option), LockedEntry::Kind::kFolder,
              parent.string() + ": cannot lock a new folder in it") {
  const std::ofstream mark(path() / kScratchMark);
}

}  // namespace strop
