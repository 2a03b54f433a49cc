#include "translate/stand_ins.h"

#include <algorithm>

#include "text/unicode.h"
#include "translate/characters.h"

namespace strop {
namespace {

constexpr std::string_view kStandInCode = "ZX";
constexpr int kFirstStandInNumeral = 101;

bool has_words(std::string_view text) {
  for (std::size_t position = 0; position < text.size();) {
    const char32_t code = next_char(text, position);
    if (is_any_letter(code) || is_numeric(code)) return true;
  }
  return false;
}

// Drops what may separate the digits of a number, so that "1 000,5" gives "10005". Other text becomes spaces.
std::string digits_of(std::string_view text) {
  std::string digits;
  for (std::size_t position = 0; position < text.size();) {
    const char32_t code = next_char(text, position);
    if (is_ascii_digit(code)) {
      digits += static_cast<char>(code);
    } else if (!is_among(code, U".,:'’") && !is_whitespace(code) && !digits.empty()) {
      digits += ' ';
    }
  }
  return digits;
}

std::string with_replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = 0; (at = text.find(from)) != std::string_view::npos; text.remove_prefix(at + from.size())) {
    result.append(text.substr(0, at)).append(to);
  }
  return result.append(text);
}

std::size_t count_codes(std::string_view text) {
  std::size_t count = 0;
  for (std::size_t at = 0; (at = text.find(kStandInCode, at)) != std::string_view::npos; ++at) ++count;
  return count;
}

}  // namespace

StandIns::StandIns(const ProtectedText& text, TextRange sentence, Style style, bool hides_numbers) {
  const std::string_view whole = text.text();
  for (const KeptSpan& span : text.spans_in(sentence)) {
    if (span.role == SpanRole::kNumber && !hides_numbers) {
      numbers_.push_back(digits_of(span.range.of(whole)));
      continue;
    }
    if (span.role == SpanRole::kApostrophe) {
      apostrophe_ = span.range.of(whole);
      continue;
    }
    const char32_t before = char_before(whole, span.range.begin);
    const char32_t after = char_at(whole, span.range.end);
    if (runs_.empty() || skip_whitespace(whole, runs_.back().range.end) < span.range.begin) {
      const bool touches = is_in_spaced_word(before) || (!is_word_role(span.role) && is_among(before, U",.;:!?")) ||
                           (span.role == SpanRole::kClosing && !is_whitespace(before));
      runs_.push_back({.range = span.range,
                       .begins_pair = span.role == SpanRole::kOpening,
                       .joins_left = touches && span.range.begin > sentence.begin});
    }
    Run& run = runs_.back();
    run.range.end = span.range.end;
    run.keeps_order |= span.role != SpanRole::kWord && span.role != SpanRole::kNumber;
    run.ends_pair = span.role == SpanRole::kClosing;
    run.is_markup &= is_markup_role(span.role);
    run.joins_right = span.range.end < sentence.end &&
                      (is_in_spaced_word(after) || (span.role == SpanRole::kOpening && !is_whitespace(after)));
  }
  if (runs_.size() <= kMost) write_source(text, sentence, style);
}

void StandIns::write_source(const ProtectedText& text, TextRange sentence, Style style) {
  const std::string_view whole = text.text();
  std::size_t position = sentence.begin;
  const auto copy_until = [&](std::size_t end) {
    const std::string_view part = whole.substr(position, end - position);
    has_text_before_.push_back(has_words(part));
    source_ += with_replaced(part, apostrophe_, "'");
  };
  int number = style == Style::kCodes ? 1 : kFirstStandInNumeral;
  for (Run& run : runs_) {
    do {
      run.name = std::string(style == Style::kCodes ? kStandInCode : "") + std::to_string(number++);
    } while (!places_of(run, sentence.of(whole)).empty());
    copy_until(run.range.begin);
    source_ += (run.joins_left ? " " : "") + run.name + (run.joins_right ? " " : "");
    position = run.range.end;
  }
  copy_until(sentence.end);
}

std::vector<std::size_t> StandIns::places_of(const Run& run, std::string_view output) {
  std::vector<std::size_t> places;
  for (std::size_t at = 0; (at = output.find(run.name, at)) != std::string_view::npos; ++at) {
    const bool continues_number = is_ascii_digit(run.name.front()) && is_ascii_digit(char_before(output, at));
    if (!continues_number && !is_ascii_digit(char_at(output, at + run.name.size()))) places.push_back(at);
  }
  return places;
}

std::vector<TextRange> StandIns::ranges() const {
  std::vector<TextRange> all;
  all.reserve(runs_.size());
  for (const Run& run : runs_) all.push_back(run.range);
  return all;
}

bool StandIns::keeps_numbers(std::string_view output) const {
  if (numbers_.empty()) return true;
  const std::string digits = digits_of(output);
  return std::ranges::all_of(numbers_, [&](const std::string& one) { return digits.find(one) != std::string::npos; });
}

std::vector<TextRange> StandIns::misplaced(std::string_view output) const {
  std::vector<TextRange> wrong;
  if (runs_.empty()) return wrong;
  std::size_t ordered_until = 0;
  // Markup must not end up around nothing, as a link would whose words the model moved out of it. The words outside
  // a pair may move to its other side.
  std::size_t markup_until = 0;
  bool source_has_text = false;
  bool is_after_pair = true;
  const auto is_emptied = [&](std::size_t end, bool is_before_pair) {
    return source_has_text && !(is_after_pair && is_before_pair) &&
           !has_words(output.substr(markup_until, end - markup_until));
  };
  for (std::size_t i = 0; i < runs_.size(); ++i) {
    const Run& run = runs_[i];
    const std::vector<std::size_t> places = places_of(run, output);
    source_has_text = source_has_text || has_text_before_[i];
    if (places.size() != 1 || (run.keeps_order && places[0] < ordered_until) ||
        (run.is_markup && is_emptied(places[0], run.begins_pair))) {
      wrong.push_back(run.range);
      continue;
    }
    if (run.keeps_order) ordered_until = places[0] + run.name.size();
    if (run.is_markup) {
      markup_until = ordered_until;
      source_has_text = false;
      is_after_pair = run.ends_pair;
    }
  }
  source_has_text = source_has_text || has_text_before_.back();
  if (!wrong.empty()) return wrong;
  const bool invents_one = count_codes(output) > count_codes(source_);
  const bool has_nothing_else =
      std::ranges::none_of(restore(output), [](const OutputPart& part) { return has_words(part.written); });
  return invents_one || has_nothing_else || is_emptied(output.size(), true) ? ranges() : wrong;
}

std::vector<OutputPart> StandIns::restore(std::string_view output) const {
  std::vector<std::pair<std::size_t, const Run*>> order;
  order.reserve(runs_.size());
  for (const Run& run : runs_) order.emplace_back(places_of(run, output).front(), &run);
  std::ranges::sort(order);

  std::vector<OutputPart> parts;
  std::size_t position = 0;
  for (const auto& [place, run] : order) {
    // German ties a stand-in to its neighbour with a hyphen.
    const std::string_view glue = run->is_markup ? " -" : " ";
    std::string_view before = output.substr(position, place - position);
    if (run->joins_left) before = before.substr(0, before.find_last_not_of(glue) + 1);
    parts.push_back({.written = with_replaced(before, "'", apostrophe_), .copied = run->range});
    position = place + run->name.size();
    if (run->joins_right) position = std::min(output.find_first_not_of(glue, position), output.size());
  }
  parts.push_back({.written = with_replaced(output.substr(position), "'", apostrophe_)});
  return parts;
}

}  // namespace strop
