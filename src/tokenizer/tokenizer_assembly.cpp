#include "tokenizer/tokenizer_assembly.h"

#include "base/error.h"
#include "base/json_writer.h"
#include "tokenizer/step_builders.h"

namespace strop {
namespace {

constexpr int kLargestListedId = (1 << 24) - 1;

Report framing_step(const std::vector<TokenId>& before, const std::vector<TokenId>& after) {
  const auto part = [](const char* kind, const char* id) {
    return Report::record().add(kind, Report::record().add("id", id));
  };
  const auto ids = [](const std::vector<TokenId>& list) { return Report::record().add("ids", Report::list(list)); };
  return step_of_type("TemplateProcessing")
      .add("single", Report::list()
                         .push(part("SpecialToken", "before"))
                         .push(part("Sequence", "A"))
                         .push(part("SpecialToken", "after")))
      .add("special_tokens", Report::record().add("before", ids(before)).add("after", ids(after)));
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
  for (const AddedToken& token : settings_.numbered_tokens()) add_token(token);
}

TokenId TokenizerAssembly::add_token(const AddedToken& token) {
  const auto [entry, is_new] = added_.try_emplace(token.content, vocabulary().find(token.content));
  TokenId& id = entry->second;
  if (!is_new) return id;
  if (id == kNoToken) {
    id = next_id_;
    add_piece(token.content);
  }
  added_list_.push(Report::record()
                       .add("id", id)
                       .add("content", token.content)
                       .add("special", token.special)
                       .add("normalized", token.normalized)
                       .add("single_word", token.single_word)
                       .add("lstrip", token.strips_left)
                       .add("rstrip", token.strips_right));
  return id;
}

TokenizerFile TokenizerAssembly::finish(Report sections, const std::vector<TokenId>& before,
                                        const std::vector<TokenId>& after) && {
  return finish_with(std::move(sections), framing_step(before, after));
}

TokenizerFile TokenizerAssembly::finish(Report sections, const char* processing, TokenId start, TokenId end) && {
  const auto token = [](TokenId id) { return Report::list().push("").push(id); };
  return finish_with(std::move(sections), step_of_type(processing).add("cls", token(start)).add("sep", token(end)));
}

TokenizerFile TokenizerAssembly::finish_with(Report sections, Report post_processor) {
  sections.add("added_tokens", std::move(added_list_)).add("post_processor", std::move(post_processor));
  return {as_json(sections, main_file_.string()), Vocabulary(std::move(spellings_), std::move(ids_))};
}

}  // namespace strop
