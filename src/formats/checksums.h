#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "strop/poll.h"

namespace strop {

inline constexpr const char* kChecksumFile = "strop_checksums.json";

/// The checksums of a quantised folder's files. docs/reference/formats.md defines them.
class FolderChecksums {
 public:
  /// Reads the folder's list.
  explicit FolderChecksums(std::filesystem::path folder);

  /// The text of a list for these files, which are named relative to the folder. Its size depends only on the names.
  static std::string text_for(const std::filesystem::path& folder, const std::vector<std::string>& names,
                              const Poll& poll = {});
  static std::size_t text_size(const std::vector<std::string>& names);

  /// The listed files other than weights.
  std::vector<std::string> companions() const;
  void verify_companions() const;
  /// Takes the map, so that the bytes which are checked are those which will be used.
  void verify_weights(const std::string& name, const MappedFile& file, const Poll& poll) const;

 private:
  std::filesystem::path folder_;
  std::map<std::string, std::string> checksums_;
};

}  // namespace strop
