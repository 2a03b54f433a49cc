#include "chat/call_reader.h"

#include <algorithm>
#include <utility>

#include "chat/reply_marks.h"
#include "chat/tools.h"
#include "grammar/marks.h"
#include "text/text_file.h"
#include "text/utf8.h"

namespace strop {
namespace {

enum class Match { kNo, kNotYet, kYes };

// Takes the match from the front of the text.
Match take_pattern(std::string_view pattern, std::string_view& text) {
  std::size_t at = 0;
  for (const char wanted : pattern) {
    if (wanted == '~') at = std::min(text.find_first_not_of(kBlanks, at), text.size());
    if (at == text.size()) return Match::kNotYet;
    if (wanted == '~') continue;
    if (wanted == '#' ? !is_tool_name_character(text[at]) : wanted != text[at]) return Match::kNo;
    ++at;
  }
  text.remove_prefix(at);
  return Match::kYes;
}

}  // namespace

void CallReader::push(std::string_view text, ChatPiece& piece) {
  held_ += text;
  std::string_view rest = held_;
  while (step(rest, piece)) {
  }
  held_.erase(0, held_.size() - rest.size());
}

void CallReader::finish(ChatPiece& piece) {
  if (place_ != Place::kText) return;
  const auto begins_header = [&](const std::string& mark) { return held_.starts_with(mark); };
  if (!is_in_header_ && std::ranges::none_of(header_marks_, begins_header)) add_text(unmarked(held_), piece);
  if (calls_.empty()) piece.text += std::exchange(blanks_, {});
  held_.clear();
}

bool CallReader::step(std::string_view& text, ChatPiece& piece) {
  switch (place_) {
    case Place::kText:
      return read_text(text, piece);
    case Place::kBeforeName:
      return expect({&opener_->to_name, 1}, text, Place::kName, Place::kText);
    case Place::kName:
      return read_name(text, piece);
    case Place::kAfterName:
      return expect(plan_.calls->after_name, text, Place::kArguments, Place::kArguments);
    case Place::kArguments:
      return read_arguments(text, piece);
    case Place::kAfterArguments:
      return expect(plan_.calls->after_arguments, text, Place::kAfterCall, Place::kText);
    case Place::kAfterCall:
      break;
  }
  const std::string& to_next = plan_.calls->to_next_name;
  const Match another = to_next.empty() ? Match::kNo : take_pattern(to_next, text);
  if (another == Match::kNo) return expect({&plan_.calls->after_calls, 1}, text, Place::kText, Place::kText);
  if (another == Match::kYes) place_ = Place::kName;
  return another == Match::kYes;
}

bool CallReader::expect(std::span<const std::string> patterns, std::string_view& text, Place next, Place otherwise) {
  bool may_come = false;
  for (const std::string& pattern : patterns) {
    const Match match = take_pattern(pattern, text);
    may_come = may_come || match == Match::kNotYet;
    if (match != Match::kYes) continue;
    place_ = next;
    return true;
  }
  if (!may_come) place_ = otherwise;
  return !may_come;
}

// One character or mark.
bool CallReader::read_text(std::string_view& text, ChatPiece& piece) {
  if (text.empty()) return false;
  for (std::size_t i = 0; plan_.calls && i < plan_.calls->openers.size(); ++i) {
    opener_ = &plan_.calls->openers[i];
    if (opener_->is_only_at_start && !is_at_start_) continue;
    if (text.starts_with(opener_->trigger)) {
      text.remove_prefix(opener_->trigger.size());
      blanks_.clear();
      is_at_start_ = is_in_header_ = false;
      place_ = Place::kBeforeName;
      return true;
    }
    if (opener_->trigger.starts_with(text)) return false;
  }
  const bool is_mark = begins_mark(text.front());
  const std::string_view first = text.substr(0, is_mark ? text.find(kMarkEnd) + 1 : char_size(text.front()));
  text.remove_prefix(first.size());
  is_at_start_ = is_at_start_ && is_blank(first);
  if (is_mark) is_in_header_ = std::ranges::count(header_marks_, first) > 0;
  if (!is_in_header_) add_text(unmarked(first), piece);
  return true;
}

void CallReader::add_text(std::string_view text, ChatPiece& piece) {
  blanks_ += text;
  if (!plan_.calls || !is_blank(text)) piece.text += std::exchange(blanks_, {});
}

bool CallReader::read_name(std::string_view& text, ChatPiece& piece) {
  const std::size_t size = std::ranges::find_if_not(text, is_tool_name_character) - text.begin();
  if (size == text.size()) return false;
  const auto tool = plan_.tools_by_name.find(text.substr(0, size));
  place_ = tool == plan_.tools_by_name.end() ? Place::kText : Place::kAfterName;
  if (place_ == Place::kText) return true;
  text.remove_prefix(size);
  call_ = {.id = fresh_call_id(), .name = tool->first};
  arguments_ = ArgumentReader::make(*plan_.calls, tool->second);
  piece.calls.push_back({.index = static_cast<int>(calls_.size()), .id = call_.id, .name = call_.name});
  return true;
}

bool CallReader::read_arguments(std::string_view& text, ChatPiece& piece) {
  std::string json;
  const bool has_ended = arguments_->read(text, json);
  const int index = static_cast<int>(calls_.size());
  if (!json.empty()) {
    if (piece.calls.empty() || piece.calls.back().index != index) piece.calls.push_back({.index = index});
    piece.calls.back().arguments += json;
    call_.arguments += json;
  }
  if (!has_ended) return false;
  calls_.push_back(std::move(call_));
  place_ = Place::kAfterArguments;
  return true;
}

}  // namespace strop
