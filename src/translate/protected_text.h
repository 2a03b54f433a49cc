#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

struct TextRange {
  std::size_t begin = 0;
  std::size_t end = 0;

  std::string_view of(std::string_view text) const { return text.substr(begin, end - begin); }
};

enum class SpanRole {
  kWord,         ///< part of the sentence, and free to move: {name}, an address
  kOrderedWord,  ///< a word that takes its meaning from its turn: %s, {}
  kApostrophe,   ///< an escaped one within a word, as in don\'t; the model sees a plain one
  kNumber,       ///< shown to the model, which may write 7.5 as 7,5; hidden only if its digits get lost
  kSign,         ///< part of the sentence only between words: &amp;, →
  kMark,
  kOpening,
  kClosing,
  kBreak,     ///< ends a sentence: a smiley, </p>
  kLanguage,  ///< Marian's >>deu<< at the start of a line
};

inline bool is_word_role(SpanRole role) { return role <= SpanRole::kNumber; }
inline bool is_markup_role(SpanRole role) { return role >= SpanRole::kMark; }

struct KeptSpan {
  TextRange range;
  SpanRole role = SpanRole::kWord;
  std::optional<std::string_view> replacement;  ///< what comes out instead of the span's own text
  std::optional<std::size_t> given;             ///< its index among the caller's spans
};

/// A text, and the spans of it that are kept away from the model.
class ProtectedText {
 public:
  /// `spans` are in order and do not overlap.
  ProtectedText(std::string_view text, std::vector<KeptSpan> spans);

  std::string_view text() const { return text_; }
  /// The text as it is cut into sentences, byte for byte: a word's span reads as a plain word, a break as tabs, and
  /// markup and signs as spaces. So the markup around a sentence never reaches the model.
  std::string_view outline() const { return outline_; }
  /// Those that overlap `range`.
  std::span<const KeptSpan> spans_in(TextRange range) const;
  /// Whether there is anything to translate: a letter outside the spans.
  bool has_letters(TextRange range) const;
  /// Without the outline's white space at either end.
  TextRange trimmed(TextRange range) const;

 private:
  std::string_view text_;
  std::vector<KeptSpan> spans_;
  std::string outline_;
};

}  // namespace strop
