#include "capture/corpus_files.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "store/file.h"
#include "store/manifest.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

// A capture may write below its own input, and must find the same files when it resumes.
bool is_store_folder(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder / store::FolderLock::kName, ignored)) return true;
  try {
    store::Manifest::read(folder);
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool describes_corpus(const fs::path& file) { return file.stem() == "README" || file.stem() == "LICENSE"; }

fs::file_status status_of_input(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail("{}: cannot open it: {}", path.string(), error.message());
  return status;
}

// `above` has the folders that lead to this one.
void add_files_below(const fs::path& folder, std::vector<fs::path> above, std::vector<std::string>& files) {
  std::error_code error;
  if (std::ranges::any_of(above, [&](const fs::path& outer) { return fs::equivalent(outer, folder, error); })) {
    fail("{}: it links to a folder that holds it. Remove the link, or name the files", folder.string());
  }
  above.push_back(folder);
  std::vector<fs::path> entries;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!entry->path().filename().native().starts_with('.')) entries.push_back(entry->path());
  }
  if (error) fail("{}: cannot list it: {}", folder.string(), error.message());
  std::sort(entries.begin(), entries.end());
  for (const fs::path& path : entries) {
    const fs::file_status status = status_of_input(path);
    if (fs::is_directory(status)) {
      if (!is_store_folder(path)) add_files_below(path, above, files);
    } else if (fs::is_regular_file(status) && !describes_corpus(path)) {
      files.push_back(path.string());
    }
  }
}

}  // namespace

std::vector<std::string> corpus_files(std::span<const std::string> inputs) {
  std::vector<std::string> files;
  for (const std::string& input : inputs) {
    if (input == "-" || !fs::is_directory(status_of_input(input))) {
      files.push_back(input);
      continue;
    }
    const std::size_t before = files.size();
    add_files_below(input, {}, files);
    if (files.size() == before) fail("{}: the folder holds no file to read", input);
  }
  return files;
}

}  // namespace strop
