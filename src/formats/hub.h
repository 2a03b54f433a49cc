#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace strop {

enum class ModelFiles { kTokenizer, kAll };

/// The folder for a path or a hub name. A hub name is looked up in the Hugging Face cache; whatever is missing there
/// of `needed` is downloaded with the `hf` client. `poll` is called during a download, and may throw to end it.
std::filesystem::path resolve_model(const std::string& path_or_name, ModelFiles needed,
                                    const std::function<void()>& poll = {});

}  // namespace strop
