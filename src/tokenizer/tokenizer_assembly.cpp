#include "tokenizer/tokenizer_assembly.h"

#include "base/error.h"
#include "base/json_quote.h"

namespace strop {
namespace {

constexpr int kLargestListedId = (1 << 24) - 1;

std::string id_list(const std::vector<TokenId>& ids) {
  std::string text;
  for (const TokenId id : ids) text += fmt::format("{}{}", text.empty() ? "" : ",", id);
  return text;
}

}  // namespace

TokenizerAssembly::TokenizerAssembly(const std::filesystem::path& main_file)
    : main_file_(main_file), settings_(main_file.parent_path()) {}

std::vector<std::string> TokenizerAssembly::listed_special_tokens() const {
  std::vector<std::string> spellings;
  for (const AddedToken& token : settings_.listed_tokens()) spellings.push_back(token.content);
  return spellings;
}

void TokenizerAssembly::add_piece(std::string_view spelling) {
  spellings_.push_back(spelling);
  ids_.push_back(next_id_++);
}

void TokenizerAssembly::add_pieces_from(const std::filesystem::path& path) {
  Json::read(path).for_each_member([&](const std::string& spelling, const Json& id) {
    spellings_.push_back(spelling);
    ids_.push_back(id.integer(0, kLargestListedId));
    next_id_ = std::max(next_id_, ids_.back() + 1);
  });
  if (ids_.empty()) fail("{}: the vocabulary is empty. Download the file again", path.string());
}

const Vocabulary& TokenizerAssembly::vocabulary() {
  if (!pieces_) pieces_.emplace(spellings_, ids_);
  return *pieces_;
}

void TokenizerAssembly::add_numbered_tokens() {
  for (const AddedToken& token : settings_.numbered_tokens()) {
    add_token(token.content,
              fmt::format(R"("special":{},"normalized":{},"lstrip":{},"rstrip":{},"single_word":{})", token.special,
                          token.normalized, token.strips_left, token.strips_right, token.single_word));
  }
}

TokenId TokenizerAssembly::add_special_token(const std::string& spelling, std::string_view flags) {
  return add_token(spelling, fmt::format(R"("special":true,{})", flags));
}

TokenId TokenizerAssembly::add_token(const std::string& spelling, std::string_view flags) {
  const auto [entry, is_new] = added_.try_emplace(spelling, vocabulary().find(spelling));
  TokenId& id = entry->second;
  if (!is_new) return id;
  if (id == kNoToken) {
    id = next_id_;
    add_piece(spelling);
  }
  added_json_ +=
      fmt::format(R"({}{{"id":{},"content":{},{}}})", added_json_.empty() ? "" : ",", id, json_quote(spelling), flags);
  return id;
}

TokenizerFile TokenizerAssembly::finish(std::string_view sections, const std::vector<TokenId>& before,
                                        const std::vector<TokenId>& after) && {
  const std::string config = fmt::format(
      R"({{{},"added_tokens":[{}],"post_processor":{{"type":"TemplateProcessing",
          "single":[{{"SpecialToken":{{"id":"before"}}}},{{"Sequence":{{"id":"A"}}}},{{"SpecialToken":{{"id":"after"}}}}],
          "special_tokens":{{"before":{{"ids":[{}]}},"after":{{"ids":[{}]}}}}}}}})",
      sections, added_json_, id_list(before), id_list(after));
  return {Json::parse(config, main_file_.string()), Vocabulary(std::move(spellings_), std::move(ids_))};
}

}  // namespace strop
