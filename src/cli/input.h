#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/command.h"
#include "strop/tokenizer.h"
#include "text/document.h"

namespace strop::cli {

/// Declares --field and --format.
void add_text_form_options(Command& command, TextForm& form);

/// Text that comes as an argument, from `--input FILE`, or else from standard input.
class TextInput {
 public:
  /// `name` is the positional's, such as "PROMPT".
  void declare(Command& command, const std::string& name, const std::string& help);
  const std::optional<std::string>& argument() const { return text_; }
  const std::optional<std::string>& file() const { return file_; }
  /// Whether the text would have to be typed.
  bool is_terminal() const;
  /// One document, or one for each record of JSON or a table. Lists of token ids are an Error, unless `as_ids`: then
  /// they come as join_ids() writes them.
  std::vector<std::string> read(bool as_ids = false) const;

 private:
  std::string name_;
  std::optional<std::string> text_;
  std::optional<std::string> file_;
  TextForm form_;
};

/// Reads ids that are separated by commas or white space, with or without brackets around them.
std::vector<TokenId> parse_ids(std::string_view text);
/// Separated by spaces.
std::string join_ids(std::span<const TokenId> ids);

}  // namespace strop::cli
