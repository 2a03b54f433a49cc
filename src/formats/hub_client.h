#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace strop {

/// The oldest client that records in the cache which files a commit has.
inline constexpr const char* kHubClientRequirement = "huggingface_hub>=1.22";

/// Runs `hf download` to bring those of `files` that the commit has into `cache`. A branch or a tag may stand for the
/// commit, and an empty one is the main branch. Returns the cause if it failed. The client may also succeed without
/// having reached the hub.
std::optional<std::string> run_hub_download(const std::string& repository, const std::string& commit,
                                            const std::vector<std::string>& files, const std::filesystem::path& cache,
                                            const std::function<void()>& poll);

/// The client may then be drawing on the terminal.
bool is_hub_download_running();

/// The client is looked for in this folder, then on PATH. The default is the folder of the running executable, which
/// for Python lies outside the virtual environment. Call it before any download.
void set_hub_client_folder(const std::filesystem::path& folder);

}  // namespace strop
