#include "tokenizer/control_tokens.h"

#include "tokenizer/pipeline.h"

namespace strop {
namespace {

bool is_between(std::string_view spelling, std::string_view left, std::string_view right) {
  return spelling.size() > left.size() + right.size() && spelling.starts_with(left) && spelling.ends_with(right);
}

}  // namespace

ControlTokens::ControlTokens(const Tokenizer& tokenizer) {
  for (const auto& [id, token] : tokenizer.pipeline().added_tokens.all()) {
    if (token.special || is_between(token.content, "<|", "|>") || is_between(token.content, "<｜", "｜>")) add(id);
  }
}

void ControlTokens::add(TokenId id) {
  if (id >= std::ssize(members_)) members_.resize(id + 1);
  members_[id] = true;
}

void ControlTokens::add_markers_in(std::string_view source, const Tokenizer& tokenizer) {
  for (const auto& [id, token] : tokenizer.pipeline().added_tokens.all()) {
    const bool is_marker = is_between(token.content, "<", ">") || is_between(token.content, "[", "]");
    if (is_marker && !contains(id) && source.find(token.content) != std::string_view::npos) add(id);
  }
}

std::vector<TokenId> encode_mixed(const Tokenizer& tokenizer, const MixedText& text, const ControlTokens& control,
                                  bool add_special_tokens, const Poll& poll) {
  return tokenizer.pipeline().encode(text.bytes(), {.control = control, .origins = text}, add_special_tokens, poll);
}

std::optional<TokenId> find_added_token(const Tokenizer& tokenizer, std::string_view spelling) {
  for (const auto& [id, token] : tokenizer.pipeline().added_tokens.all()) {
    if (token.content == spelling) return id;
  }
  return std::nullopt;
}

std::optional<TokenId> find_named_token(const Tokenizer& tokenizer, std::string_view name) {
  return find_added_token(tokenizer, tokenizer.pipeline().settings.role(name, ""));
}

bool is_special_token(const Tokenizer& tokenizer, TokenId id) {
  const auto& added = tokenizer.pipeline().added_tokens.all();
  const auto found = added.find(id);
  return found != added.end() && found->second.special;
}

}  // namespace strop
