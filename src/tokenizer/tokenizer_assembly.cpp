#include "tokenizer/tokenizer_assembly.h"

#include <charconv>
#include <set>

#include "base/error.h"
#include "base/json_quote.h"
#include "formats/weight_files.h"

namespace strop {
namespace {

constexpr int kLargestListedId = (1 << 24) - 1;

// transformers writes a token as a string, or as an object with its flags.
std::string listed_spelling(const Json& token) { return (token.is_object() ? token["content"] : token).string(); }

std::string id_list(const std::vector<TokenId>& ids) {
  std::string text;
  for (const TokenId id : ids) text += fmt::format("{}{}", text.empty() ? "" : ",", id);
  return text;
}

}  // namespace

Json read_optional_json(const std::filesystem::path& path) { return has_entry(path) ? Json::read(path) : Json(); }

TokenizerAssembly::TokenizerAssembly(const std::filesystem::path& main_file)
    : main_file_(main_file),
      settings_(read_optional_json(main_file.parent_path() / "tokenizer_config.json")),
      special_tokens_map_(read_optional_json(main_file.parent_path() / "special_tokens_map.json")) {}

std::string TokenizerAssembly::role(std::string_view key, std::string_view fallback) const {
  for (const Json& source : {settings_, special_tokens_map_}) {
    if (!source[key].is_null()) return listed_spelling(source[key]);
  }
  return std::string(fallback);
}

std::vector<std::string> TokenizerAssembly::listed_special_tokens() const {
  std::vector<std::string> spellings;
  for (const Json& list : {settings_["extra_special_tokens"], settings_["additional_special_tokens"],
                           special_tokens_map_["additional_special_tokens"]}) {
    if (!list.is_array()) continue;
    for (const Json& token : list.elements()) spellings.push_back(listed_spelling(token));
  }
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
  std::multimap<int, std::pair<std::string, std::string>> by_id;
  if (const Json listed = settings_["added_tokens_decoder"]; !listed.is_null()) {
    listed.for_each_member([&](const std::string& key, const Json& token) {
      int id = 0;
      if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc())
        token.reject("is not under an id");
      const bool special = token["special"].boolean_or(false);
      std::string flags =
          fmt::format(R"("special":{},"normalized":{})", special, token["normalized"].boolean_or(!special));
      for (const char* flag : {"lstrip", "rstrip", "single_word"}) {
        flags += fmt::format(R"(,"{}":{})", flag, token[flag].boolean_or(false));
      }
      by_id.emplace(id, std::pair(token["content"].string(), flags));
    });
  } else if (const Json older = read_optional_json(main_file_.parent_path() / "added_tokens.json"); !older.is_null()) {
    const std::vector<std::string> listed_special = listed_special_tokens();
    const std::set<std::string> special(listed_special.begin(), listed_special.end());
    older.for_each_member([&](const std::string& spelling, const Json& id) {
      by_id.emplace(id.integer(0, kLargestListedId),
                    std::pair(spelling, fmt::format(R"("special":{})", special.contains(spelling))));
    });
  }
  for (const auto& [id, token] : by_id) add_token(token.first, token.second);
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
