#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/report.h"
#include "tokenizer/tokenizer_file.h"
#include "tokenizer/tokenizer_settings.h"

namespace strop {

/// Puts together the TokenizerFile that a folder's older files stand for. Give it the vocabulary, then the added
/// tokens, and then finish it.
class TokenizerAssembly {
 public:
  explicit TokenizerAssembly(const std::filesystem::path& main_file);

  /// The folder's tokenizer_config.json.
  const Json& settings() const { return settings_.config(); }
  /// The spelling that the folder gives a role, such as "eos_token".
  std::string role(std::string_view key, std::string_view fallback) const { return settings_.role(key, fallback); }
  /// The folder's further special tokens, such as languages.
  std::vector<std::string> listed_special_tokens() const;

  /// Gives it the next id.
  void add_piece(std::string_view spelling);
  /// A file that maps spellings to ids.
  void add_pieces_from(const std::filesystem::path& path);
  /// Ends the pieces.
  const Vocabulary& vocabulary();

  /// Those that the folder lists with their ids.
  void add_numbered_tokens();
  /// These two return the token's id, which is the next one if its spelling is new.
  TokenId add_token(const AddedToken& token);
  TokenId add_special_token(const std::string& spelling) { return add_token({.content = spelling, .special = true}); }

  /// `sections` is a tokenizer.json without added_tokens and post_processor.
  TokenizerFile finish(Report sections, const std::vector<TokenId>& before, const std::vector<TokenId>& after) &&;
  /// With a post_processor of type BertProcessing or RobertaProcessing, which can frame a pair of texts too.
  TokenizerFile finish(Report sections, const char* processing, TokenId start, TokenId end) &&;

 private:
  TokenizerFile finish_with(Report sections, Report post_processor);

  std::filesystem::path main_file_;
  TokenizerSettings settings_;
  StringList spellings_;
  std::vector<TokenId> ids_;
  TokenId next_id_ = 0;
  std::optional<Vocabulary> pieces_;
  std::map<std::string, TokenId> added_;
  Report added_list_ = Report::list();
};

}  // namespace strop
