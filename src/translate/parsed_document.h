#pragma once

#include "strop/translate_document.h"
#include "translate/passages.h"

namespace strop::documents {

/// translate_marked() with its model and options.
using Translator = std::function<std::vector<Translation>(std::span<const MarkedText> texts)>;

/// A document and its passages, apart from any model.
class ParsedDocument {
 public:
  /// `source` is UTF-8 with LF line ends.
  ParsedDocument(std::string source, DocumentFormat format, const std::string& name);
  ParsedDocument(const ParsedDocument&) = delete;
  ParsedDocument& operator=(const ParsedDocument&) = delete;

  const std::string& source() const { return source_; }
  DocumentFormat format() const { return format_; }
  const std::vector<Passage>& passages() const { return passages_; }
  DocumentTranslation translate(const Translator& translator, const Poll& poll = {},
                                const DocumentProgress& progress = {}) const;

 private:
  class Run;

  std::string source_;
  DocumentFormat format_;
  std::vector<Passage> passages_;
};

}  // namespace strop::documents
