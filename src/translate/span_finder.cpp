#include "translate/span_finder.h"

#include <algorithm>

#include "base/error.h"
#include "text/languages.h"
#include "text/unicode.h"
#include "translate/characters.h"
#include "translate/sentences.h"
#include "translate/span_patterns.h"

namespace strop {
namespace {

SpanRole role_of_kind(ProtectedSpan::Kind kind) {
  switch (kind) {
    case ProtectedSpan::Kind::kWord:
      return SpanRole::kWord;
    case ProtectedSpan::Kind::kOpening:
      return SpanRole::kOpening;
    case ProtectedSpan::Kind::kClosing:
      return SpanRole::kClosing;
    default:
      return SpanRole::kMark;
  }
}

// Adds what `find` finds in each stretch of text between the spans so far.
void search_between(std::string_view text, std::vector<KeptSpan>& spans, const auto& find) {
  std::vector<KeptSpan> all;
  std::size_t begin = 0;
  const auto search_until = [&](std::size_t end) {
    if (begin == end) return;
    for (KeptSpan span : find(text.substr(begin, end - begin))) {
      span.range = {begin + span.range.begin, begin + span.range.end};
      all.push_back(span);
    }
  };
  for (const KeptSpan& span : spans) {
    search_until(span.range.begin);
    all.push_back(span);
    begin = span.range.end;
  }
  search_until(text.size());
  spans = std::move(all);
}

// Grows over the neighbours that belong, but not before `lowest` or past the end of `text`.
TextRange widened(std::string_view text, TextRange range, std::size_t lowest, bool (*belongs)(char32_t)) {
  while (range.begin > lowest && belongs(char_before(text, range.begin))) previous_char(text, range.begin);
  while (range.end < text.size() && belongs(char_at(text, range.end))) next_char(text, range.end);
  return range;
}

std::size_t end_of_last(const std::vector<KeptSpan>& spans) { return spans.empty() ? 0 : spans.back().range.end; }

// Past digits and the separators between them.
std::size_t end_of_number(std::string_view text, std::size_t position) {
  while (is_ascii_digit(char_at(text, position))) {
    ++position;
    if (is_among(char_at(text, position), U".,:/-") && is_ascii_digit(char_at(text, position + 1))) ++position;
  }
  return position;
}

// 7.5 and 3,000,000 are written differently in other languages. 1,234.56, a version or a date gets garbled.
std::optional<SpanRole> role_of_number(std::string_view number) {
  constexpr std::size_t kLongNumber = 5;
  const std::vector<std::string_view> groups = split_at(number, ".,:/-");
  if (groups.size() == 1) return number.size() >= kLongNumber ? std::optional(SpanRole::kNumber) : std::nullopt;
  const char separator = number[groups[0].size()];
  const bool is_decimal = separator == '.' || separator == ',';
  if (groups.size() == 2) return is_decimal ? std::optional(SpanRole::kNumber) : std::nullopt;
  const bool is_thousands =
      separator == ',' && std::ranges::all_of(std::span(groups).subspan(1), [&](std::string_view group) {
        return group.size() == 3 && *(group.data() - 1) == separator;
      });
  return is_thousands ? SpanRole::kNumber : SpanRole::kWord;
}

std::vector<KeptSpan> number_spans(std::string_view text) {
  std::vector<KeptSpan> spans;
  for (std::size_t begin = 0; (begin = text.find_first_of("0123456789", begin)) != std::string_view::npos;) {
    TextRange range{begin, end_of_number(text, begin)};
    if (const std::optional<SpanRole> role = role_of_number(range.of(text))) {
      if (role == SpanRole::kWord) range = widened(text, range, end_of_last(spans), is_in_spaced_word);
      if (category_of(char_before(text, range.begin)) == UTF8PROC_CATEGORY_SC) previous_char(text, range.begin);
      spans.push_back({.range = range, .role = *role});
    }
    begin = range.end;
  }
  return spans;
}

bool is_emoji(std::string_view character) {
  const char32_t code = char_at(character, 0);
  const int kind = utf8proc_get_property(static_cast<utf8proc_int32_t>(code))->boundclass;
  // Below the arrows lie © and ™, which are text unless a selector follows.
  return (kind == UTF8PROC_BOUNDCLASS_EXTENDED_PICTOGRAPHIC && code >= 0x2190) ||
         kind == UTF8PROC_BOUNDCLASS_REGIONAL_INDICATOR || character.find("\uFE0F") != std::string_view::npos;
}

bool is_emoji_face(char32_t code) {
  return (code >= 0x1F600 && code <= 0x1F64F) || (code >= 0x1F910 && code <= 0x1F92F) ||
         (code >= 0x1F970 && code <= 0x1F97A) || code == U'☹' || code == U'☺';
}

// Overlapping matches become one span, with the role of the first. A term gives way to what reaches out of it.
std::vector<KeptSpan> without_overlaps(std::vector<KeptSpan> found) {
  std::ranges::stable_sort(found, [](const KeptSpan& one, const KeptSpan& other) {
    return std::pair(one.range.begin, other.range.end) < std::pair(other.range.begin, one.range.end);
  });
  std::vector<KeptSpan> spans;
  for (const KeptSpan& span : found) {
    if (span.range.begin >= end_of_last(spans)) {
      spans.push_back(span);
    } else if (span.range.end > spans.back().range.end && !span.replacement) {
      if (spans.back().replacement) spans.back() = span;
      spans.back().range.end = span.range.end;
    }
  }
  return spans;
}

}  // namespace

SpanFinder::SpanFinder(const TextCodec& codec, const TranslateOptions& options)
    : codec_(codec), terms_(options.glossary) {
  for (const std::string& expression : options.protect) {
    if (!is_utf8(expression)) fail("a pattern to protect is not UTF-8. Convert it, for example with iconv");
    patterns_.push_back(regex_pattern(expression, Json::parse("{}", "protect")[fmt::format("{:.80}", expression)]));
  }
}

ProtectedText SpanFinder::protect(std::string_view text, std::span<const ProtectedSpan> given) {
  Spans spans;
  for (const ProtectedSpan& span : given) {
    spans.push_back({.range = {span.begin, span.end}, .role = role_of_kind(span.kind), .given = spans.size()});
  }
  search_between(text, spans, [&](std::string_view part) { return language_tags(part); });
  search_between(text, spans, [&](std::string_view part) { return matches(part); });
  search_between(text, spans, [&](std::string_view part) { return odd_characters(part); });
  search_between(text, spans, number_spans);
  return {text, std::move(spans)};
}

SpanFinder::Spans SpanFinder::language_tags(std::string_view text) const {
  Spans spans;
  for (const std::string_view line : split_at(text, "\r\n")) {
    const std::size_t indent = skip_whitespace(line, 0);
    const std::size_t size = codec_.language_tag_size(line.substr(indent));
    if (size == 0) continue;
    const auto start = static_cast<std::size_t>(line.data() - text.data());
    const std::size_t end = std::min(line.find_first_not_of(' ', indent + size), line.size());
    spans.push_back({.range = {start + indent, start + end}, .role = SpanRole::kLanguage, .replacement = ""});
  }
  return spans;
}

SpanFinder::Spans SpanFinder::matches(std::string_view text) const {
  Spans found;
  terms_.find(text, [&](std::size_t begin, std::size_t end, std::string_view translation) {
    found.push_back({.range = {begin, end}, .replacement = translation});
  });
  find_usual_spans(text, found);
  for (const Pattern& pattern : patterns_) {
    pattern(text, [&](std::size_t begin, std::size_t end) {
      if (begin < end) found.push_back({.range = {begin, end}});
    });
  }
  Spans spans = without_overlaps(std::move(found));
  for (std::size_t i = 0; i < spans.size(); ++i) {
    KeptSpan& span = spans[i];
    if (span.role != SpanRole::kSign) continue;
    if (spells_apostrophe(span.range.of(text)) && is_small_letter(char_at(text, span.range.end)) &&
        is_any_letter(char_before(text, span.range.begin))) {
      span.role = SpanRole::kApostrophe;
    }
    if (!spells_letter(span.range.of(text))) continue;
    // The model could do nothing with the rest of caf&eacute;.
    const std::string_view room = text.substr(0, i + 1 < spans.size() ? spans[i + 1].range.begin : text.size());
    span = {.range = widened(room, span.range, i > 0 ? spans[i - 1].range.end : 0, is_in_spaced_word)};
  }
  return spans;
}

SpanFinder::Spans SpanFinder::odd_characters(std::string_view text) {
  Spans spans;
  const bool is_plain = std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
  if (is_plain && codec_.can_spell(text)) return spans;
  for (std::size_t begin = 0; begin < text.size();) {
    // A mark after a space is a character of its own, or the span would take the space.
    const bool is_blank = is_whitespace(char_at(text, begin));
    TextRange range{begin, begin + (is_blank ? char_size(text[begin]) : grapheme_size(text.substr(begin)))};
    if (std::optional<SpanRole> role = role_of(range.of(text), text.substr(range.end))) {
      if (role == SpanRole::kWord && is_in_spaced_word(char_at(text, begin))) {
        range = widened(text, range, end_of_last(spans), is_in_spaced_word);
      } else if (role == SpanRole::kSign && !is_emoji(range.of(text))) {
        // ¥500 and 1½ move as one word.
        const TextRange amount{widened(text, range, end_of_last(spans), is_ascii_digit).begin,
                               end_of_number(text, range.end)};
        if (amount.begin < range.begin || amount.end > range.end) role = SpanRole::kWord;
        range = amount;
      }
      spans.push_back({.range = range, .role = *role});
    }
    begin = range.end;
  }
  return spans;
}

std::optional<SpanRole> SpanFinder::role_of(std::string_view character, std::string_view rest) {
  const char32_t code = char_at(character, 0);
  if (is_among(code, U"\v\f\x85\u2028\u2029")) return SpanRole::kBreak;
  if (is_whitespace(code)) return std::nullopt;
  if (is_emoji(character)) {
    // Other pictures may be words: "Collect 5 💎 to go on".
    const bool ends_sentence = is_emoji_face(code) || is_capital(char_at(rest, skip_whitespace(rest, 0)));
    return ends_sentence ? SpanRole::kBreak : SpanRole::kSign;
  }
  const utf8proc_category_t category = category_of(code);
  if (category == UTF8PROC_CATEGORY_CC) return SpanRole::kMark;
  if (category == UTF8PROC_CATEGORY_CO || code == U'\uFFFD') return SpanRole::kSign;
  if (can_carry(character)) return std::nullopt;
  if (is_stop_mark(code)) return SpanRole::kBreak;
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_ND ? SpanRole::kWord : SpanRole::kSign;
}

bool SpanFinder::can_carry(std::string_view character) {
  const auto [entry, is_new] = carried_.try_emplace(std::string(character), false);
  if (!is_new || !codec_.can_spell(character)) return entry->second;
  const Tokenizer& tokenizer = codec_.tokenizer();
  const std::string read = tokenizer.decode(tokenizer.encode(character, false), true);
  const char32_t code = char_at(character, 0);
  const utf8proc_category_t category = category_of(code);
  // Normalising may change the form of a letter or its width, but ² is not 2 and ™ is not TM.
  const bool must_stay = (category == UTF8PROC_CATEGORY_NO || category == UTF8PROC_CATEGORY_SO) && code < 0xFF00;
  if (must_stay) return entry->second = read.find(character) != std::string::npos;
  return entry->second = category == UTF8PROC_CATEGORY_CF || skip_whitespace(read, 0) < read.size();
}

}  // namespace strop
