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
/// The names of the model repositories that the cache has a folder for.
std::vector<std::string> cached_repositories();

/// What the cache held of one commit of a repository when this was made.
class CachedRepository {
 public:
  CachedRepository(const std::string& name, std::string commit);
  /// A branch or a tag stands for the commit that the cache has for it. The empty revision is the main branch.
  static CachedRepository at_revision(const std::string& name, const std::string& revision);

  /// These two are empty if the repository was never downloaded.
  const std::string& commit() const { return commit_; }
  const std::filesystem::path& snapshot() const { return snapshot_; }
  bool has(const std::string& file) const;
  /// True if the file is cached, or the hub has said that the commit has it.
  bool is_known_to_exist(const std::string& file) const;
  /// True if the file is cached, or the hub has said that the commit lacks it.
  bool is_settled(const std::string& file) const;
  /// Every file of the repository, if the client has cached the list.
  const std::optional<std::vector<std::string>>& listing() const { return listing_; }
  /// Those, or else the files that are cached.
  std::vector<std::string> known_files() const;

 private:
  std::filesystem::path root_;
  std::string commit_;
  std::filesystem::path snapshot_;
  std::optional<std::vector<std::string>> listing_;
};

}  // namespace strop
