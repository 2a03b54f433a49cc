#include "formats/hub_cache.h"

#include <pwd.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/json.h"
#include "base/mapped_file.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// As Python's os.path.expanduser.
std::string with_home_expanded(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t end = std::min(path.find('/'), path.size());
  if (end == 1) return variable("HOME") + path.substr(end);
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings{};
  ::getpwnam_r(path.substr(1, end - 1).c_str(), &entry, strings.data(), strings.size(), &found);
  return found == nullptr ? path : found->pw_dir + path.substr(end);
}

// As Python's os.path.expandvars: $NAME and ${NAME} stay as they are if NAME is not set.
std::string with_variables_expanded(std::string path) {
  constexpr const char* kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  for (std::size_t dollar = path.find('$'); dollar != std::string::npos; dollar = path.find('$', dollar)) {
    const bool braced = path[dollar + 1] == '{' && path.find('}', dollar) != std::string::npos;
    const std::size_t first = dollar + (braced ? 2 : 1);
    const std::size_t last =
        braced ? path.find('}', first) : std::min(path.find_first_not_of(kNameCharacters, first), path.size());
    const char* value = std::getenv(path.substr(first, last - first).c_str());
    const std::size_t length = last - dollar + (braced ? 1 : 0);
    if (value != nullptr) path.replace(dollar, length, value);
    dollar += value != nullptr ? std::string_view(value).size() : length;
  }
  return path;
}

std::string expanded(const std::string& path) { return with_variables_expanded(with_home_expanded(path)); }

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string read_commit(const fs::path& reference) {
  if (!is_file(reference)) return "";
  const MappedFile file(reference);
  return std::string(file.text().substr(0, file.text().find_first_of("\r\n ./")));
}

fs::path repository_root(const std::string& name) {
  std::string folder = "models--" + name;
  if (const std::size_t slash = folder.find('/'); slash != std::string::npos) folder.replace(slash, 1, "--");
  return hub_cache_folder() / folder;
}

// The list only saves work, so one that cannot be read counts as none.
std::optional<std::vector<std::string>> read_listing(const fs::path& path) {
  try {
    const Json tree = Json::read(path);
    if (tree["format_version"].integer() != 1) return std::nullopt;
    std::vector<std::string> names;
    tree["files"].for_each_member([&](const std::string& name, const Json&) { names.push_back(name); });
    return names;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

fs::path hub_cache_folder() {
  for (const auto& [name, below] : {std::pair{"HF_HUB_CACHE", ""},
                                    {"HUGGINGFACE_HUB_CACHE", ""},
                                    {"HF_HOME", "/hub"},
                                    {"XDG_CACHE_HOME", "/huggingface/hub"},
                                    {"HOME", "/.cache/huggingface/hub"}}) {
    if (variable(name).empty()) continue;
    // The client expands its home folder, and then the cache's path again.
    const std::string folder = *below == '\0' ? variable(name) : expanded(variable(name));
    return expanded(folder + below);
  }
  fail("cannot find the Hugging Face cache, because HOME is not set. Set HF_HOME");
}

bool hub_is_offline() {
  const std::string value = variable(variable("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE");
  const auto spellings = {"1", "on", "yes", "true"};
  return std::any_of(spellings.begin(), spellings.end(),
                     [&](const char* spelling) { return ::strcasecmp(value.c_str(), spelling) == 0; });
}

std::vector<std::string> cached_repositories() {
  constexpr std::string_view kPrefix = "models--";
  constexpr const char* kCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";
  std::vector<std::string> names;
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(hub_cache_folder(), absent)) {
    std::string name = entry.path().filename().string();
    if (!name.starts_with(kPrefix) || name.find_first_not_of(kCharacters) != std::string::npos) continue;
    name.erase(0, kPrefix.size());
    if (const std::size_t slash = name.find("--"); slash != std::string::npos) name.replace(slash, 2, "/");
    names.push_back(std::move(name));
  }
  return names;
}

CachedRepository CachedRepository::at_revision(const std::string& name, const std::string& revision) {
  const bool is_commit = revision.size() == 40 && revision.find_first_not_of("0123456789abcdef") == std::string::npos;
  return {name,
          is_commit ? revision : read_commit(repository_root(name) / "refs" / (revision.empty() ? "main" : revision))};
}

CachedRepository::CachedRepository(const std::string& name, std::string commit)
    : root_(repository_root(name)), commit_(std::move(commit)) {
  if (commit_.empty()) return;
  snapshot_ = root_ / "snapshots" / commit_;
  listing_ = read_listing(root_ / "trees" / (commit_ + ".json"));
}

std::vector<std::string> CachedRepository::known_files() const {
  if (listing_) return *listing_;
  std::vector<std::string> names;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot_, error), end; entry != end; entry.increment(error)) {
    if (is_file(*entry)) names.push_back(entry->path().lexically_relative(snapshot_));
  }
  return names;
}

bool CachedRepository::has(const std::string& file) const { return !commit_.empty() && is_file(snapshot_ / file); }

bool CachedRepository::is_known_to_exist(const std::string& file) const {
  return has(file) || (listing_ && std::ranges::count(*listing_, file) > 0);
}

bool CachedRepository::is_settled(const std::string& file) const {
  if (commit_.empty()) return false;
  if (has(file)) return true;
  // The client leaves a mark there when the hub answers that a file does not exist.
  return listing_ ? !is_known_to_exist(file) : is_file(root_ / ".no_exist" / commit_ / file);
}

}  // namespace strop
