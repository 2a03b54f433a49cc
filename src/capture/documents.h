#pragma once

#include <string>
#include <vector>

#include "strop/capture.h"
#include "text/text_file.h"

namespace strop {

/// Either text or ids.
struct Document {
  std::string text;
  std::vector<TokenId> ids;
};

/// Reads a corpus with a document on each line that is not blank: plain text, or JSON that holds text or token ids.
class DocumentReader {
 public:
  /// Uses `input`, `format` and `field`.
  explicit DocumentReader(const CaptureOptions& options);

  /// Returns false after the last.
  bool next(Document& document);
  /// "FILE: line N", for the last one read.
  std::string place() const { return lines_.place(); }

 private:
  void parse(std::string_view line, Document& document) const;

  LineReader lines_;
  std::string field_;
  std::optional<bool> json_;
};

}  // namespace strop
