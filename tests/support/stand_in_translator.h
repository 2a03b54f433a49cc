#pragma once

#include "translate/parsed_document.h"

namespace strop {

/// In the place of a model: it rewrites each text between spans that has a letter, and keeps the spans in order.
inline documents::Translator rewriting(const std::function<std::string(const std::string&)>& rewrite) {
  return [rewrite](std::span<const MarkedText> texts) {
    std::vector<Translation> results;
    for (const MarkedText& text : texts) {
      Translation& result = results.emplace_back();
      for (const std::string& stretch : documents::stretches_of(text)) {
        result.text += documents::holds_letter(stretch) ? rewrite(stretch) : stretch;
        if (result.spans.size() == text.spans.size()) break;
        const ProtectedSpan& span = text.spans[result.spans.size()];
        result.spans.push_back({result.text.size(), result.text.size() + span.end - span.begin, span.kind});
        result.text.append(text.text, span.begin, span.end - span.begin);
      }
    }
    return results;
  };
}

}  // namespace strop
