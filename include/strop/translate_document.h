#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "strop/translate.h"

namespace strop {

enum class DocumentFormat { kText, kSrt, kWebVtt, kAss, kMarkdown, kHtml };

/// From a name or an extension without its dot, such as "markdown" or "md".
std::optional<DocumentFormat> document_format_named(std::string_view name);
/// By the extension, in any case, or by the one before that of a compressed file.
std::optional<DocumentFormat> document_format_of(const std::filesystem::path& path);
/// Each with its dot.
std::vector<std::string> document_extensions();

/// A passage that did not come through whole.
struct DocumentLoss {
  int line = 0;  ///< where it starts in the source, from 1
  int incomplete_sentences = 0;
  int unknown_characters = 0;
  bool untranslated = false;  ///< it is left as it was, since its translation was empty or would break the markup
};

struct DocumentTranslation {
  std::string text;  ///< UTF-8 with LF line ends
  int source_tokens = 0;
  int output_tokens = 0;
  std::vector<DocumentLoss> losses;
};

/// Told the share of the work that is done, from 0 to 1.
using DocumentProgress = std::function<void(double done)>;

/// A document that has been read and checked. Translating it changes its text, and none of its other bytes.
class TranslatableDocument {
 public:
  /// `bytes` are UTF-8, or UTF-16 with a byte-order mark. Damage is an Error that gives `name` and the line.
  TranslatableDocument(std::string_view bytes, DocumentFormat format, const std::string& name = "the document");
  /// Without a format, the extension chooses it. "-" is standard input.
  static TranslatableDocument read(const std::filesystem::path& path, std::optional<DocumentFormat> format = {});

  /// What a model would be given, without markup, a passage on each line.
  std::string plain_text() const;
  /// TranslateOptions::alternatives is not used.
  DocumentTranslation translate(const Model& model, const TranslateOptions& options = {}, const Poll& poll = {},
                                const DocumentProgress& progress = {}) const;

 private:
  TranslatableDocument() = default;

  struct State;
  std::shared_ptr<const State> state_;
};

/// Translates a file into another, which appears only when it is whole. Throws Error if they are the same file.
DocumentTranslation translate_file(const Model& model, const std::filesystem::path& input,
                                   const std::filesystem::path& output, std::optional<DocumentFormat> format = {},
                                   const TranslateOptions& options = {}, const Poll& poll = {},
                                   const DocumentProgress& progress = {});

}  // namespace strop
