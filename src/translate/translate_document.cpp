#include "strop/translate_document.h"

#include <strings.h>

#include <algorithm>

#include "base/atomic_file.h"
#include "base/error.h"
#include "generate/model_state.h"
#include "text/text_file.h"
#include "translate/document_readers.h"
#include "translate/parsed_document.h"
#include "translate/source_language.h"

namespace strop {
namespace {

// A parsed page takes up to a hundred times as much memory.
constexpr std::size_t kLongestDocument = std::size_t{1} << 25;

struct FormatName {
  const char* name;
  DocumentFormat format;
  bool is_extension = true;
};

constexpr FormatName kFormatNames[] = {
    {"txt", DocumentFormat::kText},
    {"text", DocumentFormat::kText, false},
    {"srt", DocumentFormat::kSrt},
    {"vtt", DocumentFormat::kWebVtt},
    {"webvtt", DocumentFormat::kWebVtt, false},
    {"ass", DocumentFormat::kAss},
    {"ssa", DocumentFormat::kAss},
    {"md", DocumentFormat::kMarkdown},
    {"markdown", DocumentFormat::kMarkdown},
    {"html", DocumentFormat::kHtml},
    {"htm", DocumentFormat::kHtml},
    {"xhtml", DocumentFormat::kHtml},
};

std::string read_document_source(TextStream& stream) {
  std::string source;
  while (stream.append_to(source)) {
    if (source.size() > kLongestDocument)
      fail("{}: a document may have at most {} MiB. Split it", stream.bytes().name(), kLongestDocument >> 20);
  }
  return source;
}

}  // namespace

std::optional<DocumentFormat> document_format_named(std::string_view name) {
  const std::string wanted(name);
  for (const FormatName& known : kFormatNames) {
    if (strcasecmp(known.name, wanted.c_str()) == 0) return known.format;
  }
  return std::nullopt;
}

std::optional<DocumentFormat> document_format_of(const std::filesystem::path& path) {
  const std::string extension = path.extension();
  if (const std::string_view packed[] = {".gz", ".zst", ".xz", ".bz2"}; std::ranges::count(packed, extension) > 0)
    return document_format_of(path.stem());
  return extension.empty() ? std::nullopt : document_format_named(extension.substr(1));
}

std::vector<std::string> document_extensions() {
  std::vector<std::string> extensions;
  for (const FormatName& known : kFormatNames) {
    if (known.is_extension) extensions.push_back(std::string(".") + known.name);
  }
  return extensions;
}

struct TranslatableDocument::State : documents::ParsedDocument {
  State(TextStream&& stream, DocumentFormat format)
      : ParsedDocument(read_document_source(stream), format, stream.bytes().name()) {}
};

TranslatableDocument::TranslatableDocument(std::string_view bytes, DocumentFormat format, const std::string& name)
    : state_(std::make_shared<State>(TextStream(ByteStream(name, bytes), LineEnds::kToLf), format)) {}

TranslatableDocument TranslatableDocument::read(const std::filesystem::path& path,
                                                std::optional<DocumentFormat> format) {
  if (!format) format = document_format_of(path);
  if (!format) {
    fail("{}: its name does not tell its format. Give one of srt, vtt, ass, markdown, html and text", path.string());
  }
  TranslatableDocument document;
  document.state_ = std::make_shared<State>(TextStream(path, LineEnds::kToLf), *format);
  return document;
}

std::string TranslatableDocument::plain_text() const {
  std::string text;
  for (const documents::Passage& passage : state_->passages()) {
    for (const std::string& stretch : documents::stretches_of(passage.source)) text += stretch;
    text += '\n';
  }
  return text;
}

DocumentTranslation TranslatableDocument::translate(const Model& model, const TranslateOptions& options,
                                                    const Poll& poll, const DocumentProgress& progress) const {
  TranslateOptions settings = options;
  settings.alternatives = 0;
  const auto translator = [&](std::span<const MarkedText> texts) {
    return translate_marked(model, texts, settings, poll);
  };
  // A wrong model or language is reported even for a document that has nothing to translate.
  translator({});
  // Most passages are too short to tell their language.
  if (const SourceChooser chooser(model.state().text_codec(), options); chooser.reads_texts()) {
    const std::optional<std::string> source = chooser.choose(plain_text());
    if (!source) return {.text = state_->source()};
    settings.from = *source;
  }
  DocumentTranslation result = state_->translate(translator, poll, progress);
  if (state_->format() == DocumentFormat::kHtml)
    result.text = documents::with_declared_language(result.text, known_target(languages(model), options));
  return result;
}

DocumentTranslation translate_file(const Model& model, const std::filesystem::path& input,
                                   const std::filesystem::path& output, std::optional<DocumentFormat> format,
                                   const TranslateOptions& options, const Poll& poll,
                                   const DocumentProgress& progress) {
  require_distinct(output, input);
  const TranslatableDocument document = TranslatableDocument::read(input, format);
  require_writable(output);
  DocumentTranslation result = document.translate(model, options, poll, progress);
  write_atomically(output, result.text);
  return result;
}

}  // namespace strop
