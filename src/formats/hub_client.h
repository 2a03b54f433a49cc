#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace strop {

/// Runs `hf download` to bring those of `files` that the repository has into `cache`. Returns the cause if it failed.
std::optional<std::string> run_hub_download(const std::string& repository, const std::vector<std::string>& files,
                                            const std::filesystem::path& cache, const std::function<void()>& poll);

/// The client is looked for in this folder, then on PATH. The default is the folder of the running executable, which
/// for Python lies outside the virtual environment. Call it before any download.
void set_hub_client_folder(const std::filesystem::path& folder);

}  // namespace strop
