#include "formats/hub_cache.h"

#include <fcntl.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/json.h"
#include "base/mapped_file.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

// transformers trusts the client's .no_exist folder, so what we only infer is kept apart from it.
constexpr const char* kAbsentByClient = ".no_exist";
constexpr const char* kAbsentByStrop = ".strop_no_exist";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::string read_commit(const fs::path& reference) {
  if (!is_file(reference)) return "";
  const MappedFile file(reference);
  return std::string(file.text().substr(0, file.text().find_first_of("\r\n ./")));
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
    const std::string path = variable(name) + below;
    return path.starts_with("~/") ? variable("HOME") + path.substr(1) : path;
  }
  fail("cannot find the Hugging Face cache, because HOME is not set. Set HF_HOME");
}

bool hub_is_offline() {
  const std::string value = variable(variable("HF_HUB_OFFLINE").empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE");
  const auto spellings = {"1", "on", "yes", "true"};
  return std::any_of(spellings.begin(), spellings.end(),
                     [&](const char* spelling) { return ::strcasecmp(value.c_str(), spelling) == 0; });
}

CachedRepository::CachedRepository(const std::string& name) {
  std::string folder = "models--" + name;
  if (const std::size_t slash = folder.find('/'); slash != std::string::npos) folder.replace(slash, 1, "--");
  root_ = hub_cache_folder() / folder;
  commit_ = read_commit(root_ / "refs" / "main");
  if (commit_.empty()) return;
  snapshot_ = root_ / "snapshots" / commit_;
  listing_ = read_listing(root_ / "trees" / (commit_ + ".json"));
}

bool CachedRepository::has(const std::string& file) const { return !commit_.empty() && is_file(snapshot_ / file); }

bool CachedRepository::is_settled(const std::string& file) const {
  if (commit_.empty()) return false;
  if (has(file)) return true;
  if (listing_) return std::find(listing_->begin(), listing_->end(), file) == listing_->end();
  return is_file(root_ / kAbsentByClient / commit_ / file) || is_file(root_ / kAbsentByStrop / commit_ / file);
}

void CachedRepository::remember_absent(const std::vector<std::string>& files) const {
  for (const std::string& file : files) {
    if (listing_ || is_settled(file)) continue;
    // In a read-only cache this fails, and the client is asked again next time.
    const fs::path marker = root_ / kAbsentByStrop / commit_ / file;
    std::error_code ignored;
    fs::create_directories(marker.parent_path(), ignored);
    if (const int descriptor = ::open(marker.c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0666); descriptor >= 0) {
      ::close(descriptor);
    }
  }
}

}  // namespace strop
