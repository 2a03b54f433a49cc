#include "text/pattern.h"

#include <fmt/format.h>
// Its macro UChar would hide ICU's type.
#define ONIG_ESCAPE_UCHAR_COLLISION
#include <oniguruma.h>

#include <algorithm>
#include <memory>
#include <mutex>

#include "base/fork.h"
#include "base/json.h"
#include "text/unicode.h"
#include "text/utf8.h"

namespace strop {
namespace {

const OnigUChar* onig_chars(std::string_view text) { return reinterpret_cast<const OnigUChar*>(text.data()); }

std::string describe(int status, OnigErrorInfo* details = nullptr) {
  OnigUChar message[ONIG_MAX_ERROR_MESSAGE_LEN];
  const int size = onig_error_code_to_str(message, status, details);
  return repair_utf8({reinterpret_cast<const char*>(message), static_cast<std::size_t>(size)});
}

// Oniguruma 6.9.8 knows no letters or digits newer than Unicode 14, so it is shown older ones at the same offsets.
std::string_view with_stand_ins(std::string_view text, std::string& storage) {
  for (std::size_t position = 0; position < text.size();) {
    const std::size_t start = position;
    const char32_t code = next_char(text, position);
    if (code < 0x80 || older_stand_in(code) == code) continue;
    if (storage.empty()) storage = text;
    std::string stand_in;
    append_utf8(stand_in, older_stand_in(code));
    stand_in.copy(&storage[start], stand_in.size());
  }
  return storage.empty() ? text : storage;
}

// Stand-ins help only with properties. They would stop a new character that the expression names from matching itself.
bool needs_stand_ins(std::string_view expression) {
  constexpr std::string_view kProperties[] = {"\\p", "\\P", "\\w", "\\W", "\\d", "\\D", "\\b", "\\B", "[:"};
  std::string storage;
  return with_stand_ins(expression, storage) == expression &&
         std::ranges::any_of(kProperties, [&](auto name) { return expression.find(name) != std::string_view::npos; });
}

class Regex {
 public:
  Regex(std::string_view expression, Json origin)
      : origin_(std::move(origin)), uses_stand_ins_(needs_stand_ins(expression)) {
    const std::lock_guard lock(process_mutex<Regex>());  // Oniguruma builds global tables on first use.
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1);
    OnigRegex compiled = nullptr;
    OnigErrorInfo details{};
    const int status = onig_new(&compiled, onig_chars(expression), onig_chars(expression) + expression.size(),
                                ONIG_OPTION_NONE, encoding, ONIG_SYNTAX_ONIGURUMA, &details);
    if (status != ONIG_NORMAL) {
      origin_.reject(fmt::format("is not a valid regular expression: {}", describe(status, &details)));
    }
    compiled_.reset(compiled, onig_free);
  }

  void operator()(std::string_view text, const MatchSink& found) const {
    if (text.empty()) return;
    std::string storage;
    if (uses_stand_ins_) text = with_stand_ins(text, storage);
    const std::unique_ptr<OnigRegion, void (*)(OnigRegion*)> region(onig_region_new(),
                                                                    [](OnigRegion* r) { onig_region_free(r, 1); });
    const std::unique_ptr<OnigMatchParam, void (*)(OnigMatchParam*)> limits(onig_new_match_param(),
                                                                            onig_free_match_param);
    if (!region || !limits) throw std::bad_alloc();
    // Runaway backtracking becomes an error, while a long run of one character still passes.
    const std::size_t retries = 10'000'000 + 16 * text.size();
    onig_set_retry_limit_in_match_of_match_param(limits.get(), retries);
    onig_set_retry_limit_in_search_of_match_param(limits.get(), retries);

    const OnigUChar* first = onig_chars(text);
    const OnigUChar* last = first + text.size();
    std::size_t previous_end = std::string_view::npos;
    for (std::size_t from = 0; from <= text.size();) {
      const int status = onig_search_with_param(compiled_.get(), first, last, first + from, last, region.get(),
                                                ONIG_OPTION_NONE, limits.get());
      if (status == ONIG_MISMATCH) return;
      if (status < 0) origin_.reject(fmt::format("cannot be matched against this text: {}", describe(status)));
      const auto end = static_cast<std::size_t>(region->end[0]);
      // \K in a look-behind can put the start before the search's own.
      const std::size_t begin = std::min(std::max<std::size_t>(region->beg[0], from), end);
      if (is_inside_char(text, begin) || is_inside_char(text, end)) origin_.reject("matches part of a character");
      if (end == previous_end) {
        from += from < text.size() ? char_size(text[from]) : 1;
        continue;
      }
      found(begin, end);
      from = previous_end = end;
    }
  }

 private:
  static bool is_inside_char(std::string_view text, std::size_t position) {
    return position < text.size() && is_continuation_byte(text[position]);
  }

  Json origin_;
  bool uses_stand_ins_;
  std::shared_ptr<OnigRegexType> compiled_;
};

}  // namespace

Pattern literal_pattern(std::string literal) {
  return [literal = std::move(literal)](std::string_view text, const MatchSink& found) {
    if (text.empty()) return;
    for (std::size_t begin = text.find(literal); begin != std::string_view::npos;) {
      std::size_t end = begin + literal.size();
      found(begin, end);
      if (end == text.size()) return;
      if (literal.empty()) end += char_size(text[end]);
      begin = text.find(literal, end);
    }
  };
}

Pattern class_pattern(bool (*is_member)(char32_t)) {
  return [is_member](std::string_view text, const MatchSink& found) {
    for (std::size_t end = 0; end < text.size();) {
      const std::size_t begin = end;
      if (is_member(next_char(text, end))) found(begin, end);
    }
  };
}

Pattern regex_pattern(std::string_view expression, const Json& origin) { return Regex(expression, origin); }

Pattern read_pattern(const Json& config) {
  if (config.contains("String")) return literal_pattern(config["String"].string());
  return regex_pattern(config["Regex"].string(), config["Regex"]);
}

std::size_t replace_matches(Piece piece, const Pattern& pattern, std::string_view content, std::string& result) {
  std::size_t copied = 0;
  std::size_t head = 0;
  const auto copy_until = [&](std::size_t end) {
    const Piece kept = piece.slice(copied, end);
    if (kept.head > 0) head = result.size() + kept.head;
    result += kept.text;
  };
  pattern(piece.text, [&](std::size_t begin, std::size_t end) {
    copy_until(begin);
    result += content;
    // A replacement stems from the last character that it replaces.
    if (piece.head > 0 && end <= piece.head) head = result.size();
    copied = end;
  });
  copy_until(piece.text.size());
  return head;
}

}  // namespace strop
