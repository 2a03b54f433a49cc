#pragma once

#include <array>
#include <filesystem>
#include <string>
#include <vector>

#include "base/json.h"

// The files that sentence-transformers adds to a checkpoint.
namespace strop {

inline constexpr const char* kModulesFile = "modules.json";
inline constexpr const char* kSentenceConfigFile = "config_sentence_transformers.json";
/// The settings of the Transformer module are in the first of these that a folder has.
inline constexpr std::array kTransformerModuleFiles = {"sentence_bert_config.json", "sentence_roberta_config.json",
                                                       "sentence_xlm-roberta_config.json"};

/// The `path` of an entry of modules.json. Refuses one that leaves the model's folder.
std::string module_path(const Json& module);

/// Every such file that this folder may have, relative to it. None if it has no modules.json.
std::vector<std::string> sentence_files(const std::filesystem::path& folder);

}  // namespace strop
