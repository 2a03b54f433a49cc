#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace strop {

/// A JSON file that a folder may lack; null if it does.
Json read_optional_json(const std::filesystem::path& path);

/// A string that is cut out of the text before the model sees it.
struct AddedToken {
  /// From its object in any of the files. Where `entry` is a bare string, it is a special token.
  static AddedToken read(const Json& entry);

  std::string content;
  bool special = false;
  bool normalized = false;  ///< looked for after normalisation, not before
  bool single_word = false;
  bool strips_left = false;
  bool strips_right = false;
};

/// What tokenizer_config.json, special_tokens_map.json and added_tokens.json say, read as AutoTokenizer reads them.
class TokenizerSettings {
 public:
  explicit TokenizerSettings(const std::filesystem::path& folder);

  /// tokenizer_config.json; null if there is none.
  const Json& config() const { return config_; }

  /// The tokens that are listed with ids, in their order.
  std::vector<AddedToken> numbered_tokens() const;
  /// The tokens with a name such as "eos_token", which is also their variable in a chat template.
  const std::vector<std::pair<std::string, AddedToken>>& named_tokens() const { return named_; }
  /// The spelling of one of those.
  std::string role(std::string_view name, std::string_view fallback) const;
  /// The special tokens without a name, such as languages.
  const std::vector<AddedToken>& listed_tokens() const { return listed_; }
  /// Whether a token that has no id in any file may get this one. That fails only for a standard role that the model
  /// has no row for, such as a "[PAD]" that was named after training: as a token it would make every prompt an error.
  bool may_number(std::string_view name, int id) const;

  /// The object whose normalizer, pre_tokenizer and decoder are used: `file`, unless AutoTokenizer replaces them.
  Json steps_for(const Json& file) const;

 private:
  void read_special_tokens(const Json& source, bool replaces);
  void name_token(const std::string& name, const Json& entry, bool replaces);
  Json model_config() const { return read_optional_json(folder_ / "config.json"); }

  std::filesystem::path folder_;
  Json config_;
  std::vector<std::pair<std::string, AddedToken>> named_;
  std::vector<AddedToken> listed_;
};

}  // namespace strop
