#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace strop {

enum class ModelFiles { kTokenizer, kAdapter, kAll };

/// The folder or GGUF file for a path or a hub name. A hub name is looked up in the Hugging Face cache; whatever is
/// missing there of `needed` is downloaded with the `hf` client. `poll` is called during a download, and may throw to
/// end it. The folder may hold only an adapter: see locate_model.
std::filesystem::path resolve_model(const std::string& path_or_name, ModelFiles needed,
                                    const std::function<void()>& poll = {}, const std::string& revision = "");

}  // namespace strop
