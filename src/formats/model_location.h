#pragma once

#include <filesystem>
#include <string>

#include "strop/poll.h"

namespace strop {

/// Where a model's files are on this machine.
struct ModelLocation {
  std::filesystem::path model;         ///< a folder, or the first part of a GGUF file
  std::filesystem::path adapter = {};  ///< a PEFT folder; empty if there is none

  /// The adapter's folder if it brings a tokenizer, else the model.
  const std::filesystem::path& tokenizer() const;
};

/// What picks a model besides its name. LoadOptions describes both.
struct ModelChoice {
  std::string revision = {};
  std::string adapter = {};
};

/// Finds a model, its adapter, and the base of a model that is only an adapter. Downloads what is missing.
ModelLocation locate_model(const std::string& path_or_name, const ModelChoice& choice, const Poll& poll = {});

/// The folder or GGUF file with a model's tokenizer. Downloads no more than that needs.
std::filesystem::path locate_tokenizer(const std::string& path_or_name, const ModelChoice& choice = {},
                                       const Poll& poll = {});

}  // namespace strop
