#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "strop/tokenizer.h"
#include "text/mixed_text.h"

namespace strop {

/// The tokens that steer a model, and that a caller's text must therefore never become.
class ControlTokens {
 public:
  /// None, as for a raw prompt.
  ControlTokens() = default;
  /// The special tokens, and the added ones that are spelled like <|this|>, which checkpoints often forget to mark.
  explicit ControlTokens(const Tokenizer& tokenizer);

  void add(TokenId id);
  /// Adds the added tokens in brackets, such as <think> or [INST], that occur in `source`. Those without brackets are
  /// words or runs of white space, which any text may hold.
  void add_markers_in(std::string_view source, const Tokenizer& tokenizer);

  bool contains(TokenId id) const { return id >= 0 && id < std::ssize(members_) && members_[id]; }

 private:
  std::vector<bool> members_;
};

/// As Tokenizer::encode, but only the text's own bytes can spell a control token. Where given bytes take part in the
/// spelling, it is encoded as any other text.
std::vector<TokenId> encode_mixed(const Tokenizer& tokenizer, const MixedText& text, const ControlTokens& control,
                                  bool add_special_tokens, const Poll& poll = {});

/// The added token that is spelled so, if there is one.
std::optional<TokenId> find_added_token(const Tokenizer& tokenizer, std::string_view spelling);
/// The token that the tokenizer's settings call `name`, such as "eos_token".
std::optional<TokenId> find_named_token(const Tokenizer& tokenizer, std::string_view name);
/// Whether decoding leaves it out of generated text.
bool is_special_token(const Tokenizer& tokenizer, TokenId id);

}  // namespace strop
