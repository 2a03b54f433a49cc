#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace strop {

/// The Hugging Face cache that the environment selects.
std::filesystem::path hub_cache_folder();
/// Whether the environment forbids downloads.
bool hub_is_offline();

/// What the cache held of a repository's main branch when this was made.
class CachedRepository {
 public:
  explicit CachedRepository(const std::string& name);

  /// Empty if the repository was never downloaded.
  const std::filesystem::path& snapshot() const { return snapshot_; }
  bool has(const std::string& file) const;
  /// True if the file is cached, or the repository is known to lack it.
  bool is_settled(const std::string& file) const;
  /// Records that the repository lacks whichever of `files` are still not settled.
  void remember_absent(const std::vector<std::string>& files) const;
  /// Every file of the repository, if the client has cached the list.
  const std::optional<std::vector<std::string>>& listing() const { return listing_; }

 private:
  std::filesystem::path root_;
  std::string commit_;
  std::filesystem::path snapshot_;
  std::optional<std::vector<std::string>> listing_;
};

}  // namespace strop
