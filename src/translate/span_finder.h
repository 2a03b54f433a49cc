#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "text/pattern.h"
#include "tokenizer/text_codec.h"
#include "translate/glossary.h"
#include "translate/protected_text.h"

namespace strop {

/// Decides what the model must not see. Its arguments must outlive it and its results.
class SpanFinder {
 public:
  /// Throws Error for a bad pattern or glossary.
  SpanFinder(const TextCodec& codec, const TranslateOptions& options);

  /// `given` are the caller's own spans, as MarkedText describes them.
  ProtectedText protect(std::string_view text, std::span<const ProtectedSpan> given);

 private:
  using Spans = std::vector<KeptSpan>;

  Spans language_tags(std::string_view text) const;
  Spans matches(std::string_view text) const;
  Spans odd_characters(std::string_view text);
  std::optional<SpanRole> role_of(std::string_view character, std::string_view rest);
  bool can_carry(std::string_view character);

  const TextCodec& codec_;
  std::vector<Pattern> patterns_;
  TermFinder terms_;
  std::unordered_map<std::string, bool> carried_;
};

}  // namespace strop
