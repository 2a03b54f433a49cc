#pragma once

#include <optional>

#include "cli/command.h"
#include "strop/translate.h"

namespace strop::cli {

/// The options of every command that translates.
class TranslateArguments {
 public:
  void declare(Command& command);
  /// Reads the glossary.
  TranslateOptions options() const;
  const std::optional<std::string>& glossary_path() const { return glossary_; }

 private:
  TranslateOptions options_;
  std::optional<int> beams_;
  std::optional<int> max_tokens_;
  std::optional<std::string> glossary_;
  bool whole_lines_ = false;
};

}  // namespace strop::cli
