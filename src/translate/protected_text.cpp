#include "translate/protected_text.h"

#include <algorithm>

#include "text/unicode.h"
#include "translate/characters.h"

namespace strop {

ProtectedText::ProtectedText(std::string_view text, std::vector<KeptSpan> spans)
    : text_(text), spans_(std::move(spans)), outline_(text) {
  for (const KeptSpan& span : spans_) {
    if (span.role == SpanRole::kNumber) continue;
    const char filler = is_word_role(span.role) ? 'a' : span.role >= SpanRole::kBreak ? '\t' : ' ';
    std::fill_n(&outline_[span.range.begin], span.range.end - span.range.begin, filler);
    // It may be a number, so "No. {0}" must stay together.
    if (span.role <= SpanRole::kOrderedWord) outline_[span.range.begin] = '0';
  }
}

std::span<const KeptSpan> ProtectedText::spans_in(TextRange range) const {
  const auto first = std::partition_point(spans_.begin(), spans_.end(),
                                          [&](const KeptSpan& span) { return span.range.end <= range.begin; });
  const auto last =
      std::partition_point(first, spans_.end(), [&](const KeptSpan& span) { return span.range.begin < range.end; });
  return {first, last};
}

bool ProtectedText::has_letters(TextRange range) const {
  std::size_t position = range.begin;
  const auto has_one_before = [&](std::size_t end) {
    while (position < end) {
      if (is_any_letter(next_char(text_, position))) return true;
    }
    return false;
  };
  for (const KeptSpan& span : spans_in(range)) {
    if (has_one_before(span.range.begin)) return true;
    position = span.range.end;
  }
  return has_one_before(range.end);
}

TextRange ProtectedText::trimmed(TextRange range) const {
  const std::string_view part = range.of(outline_);
  const std::size_t first = skip_whitespace(part, 0);
  return {range.begin + first, range.begin + std::max(first, skip_whitespace_backward(part, part.size()))};
}

}  // namespace strop
