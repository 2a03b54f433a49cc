#include "translate/parsed_document.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "translate/document_readers.h"

namespace strop::documents {
namespace {

// Enough to keep a batch full, and few enough for progress to show.
constexpr std::size_t kPassagesAtOnce = 256;

std::vector<Passage> read_plain_lines(std::string_view source) {
  std::vector<Passage> passages;
  for (std::size_t begin = 0, end = 0; begin < source.size(); begin = end + 1) {
    end = std::min(source.find('\n', begin), source.size());
    const std::string_view line = source.substr(begin, end - begin);
    if (holds_letter(line)) passages.push_back({.begin = begin, .end = end, .source = {.text = std::string(line)}});
  }
  return passages;
}

std::vector<Passage> read_passages(std::string_view source, DocumentFormat format) {
  switch (format) {
    case DocumentFormat::kSrt:
      return read_srt(source);
    case DocumentFormat::kWebVtt:
      return read_webvtt(source);
    case DocumentFormat::kAss:
      return read_ass(source);
    case DocumentFormat::kMarkdown:
      return read_markdown(source);
    case DocumentFormat::kHtml:
      return read_html(source);
    case DocumentFormat::kText:
      break;
  }
  return read_plain_lines(source);
}

}  // namespace

// A passage is translated whole. If that does not fit its markup, the texts between its spans are translated apart. If
// that does not fit either, it stays as it was.
class ParsedDocument::Run {
 public:
  Run(const ParsedDocument& document, const Translator& translator, const Poll& poll)
      : source_(document.source_),
        passages_(document.passages_),
        translator_(translator),
        poll_(poll),
        outcomes_(passages_.size()) {
    // Only in Markdown does the meaning of markup depend on the text beside it.
    if (document.format_ == DocumentFormat::kMarkdown) structure_ = markdown_structure(source_);
  }

  void translate_whole(std::size_t first, std::size_t count) {
    std::vector<MarkedText> texts;
    for (const Passage& passage : passages_.subspan(first, count)) texts.push_back(passage.source);
    const std::vector<Translation> translations = translator_(texts);
    for (std::size_t i = 0; i < count; ++i) accept(first + i, translations[i]);
  }

  DocumentTranslation finish() && {
    drop_misfits(0, passages_.size());
    if (translate_apart()) drop_misfits(0, passages_.size());
    result_.text = splice(0, passages_.size());
    int line = 1;
    std::size_t counted = 0;
    for (std::size_t i = 0; i < passages_.size(); ++i) {
      line += static_cast<int>(std::ranges::count(source_.substr(counted, passages_[i].begin - counted), '\n'));
      counted = passages_[i].begin;
      DocumentLoss loss = outcomes_[i].bytes ? outcomes_[i].loss : DocumentLoss{.untranslated = true};
      loss.line = line;
      if (loss.untranslated || loss.incomplete_sentences > 0 || loss.unknown_characters > 0)
        result_.losses.push_back(loss);
    }
    return std::move(result_);
  }

 private:
  struct Outcome {
    std::optional<std::string> bytes;
    DocumentLoss loss;
  };

  void accept(std::size_t index, const Translation& translation) {
    const Passage& passage = passages_[index];
    result_.source_tokens += translation.source_tokens;
    result_.output_tokens += translation.output_tokens;
    outcomes_[index].loss = {.incomplete_sentences = translation.incomplete_sentences,
                             .unknown_characters = translation.unknown_characters};
    outcomes_[index].bytes = translation.text == passage.source.text
                                 ? std::string(source_.substr(passage.begin, passage.end - passage.begin))
                                 : write_passage(passage, translation);
  }

  bool translate_apart() {
    std::vector<std::size_t> failed;
    std::vector<MarkedText> texts;
    for (std::size_t i = 0; i < passages_.size(); ++i) {
      if (outcomes_[i].bytes || passages_[i].source.spans.empty()) continue;
      failed.push_back(i);
      for (std::string& stretch : stretches_of(passages_[i].source)) texts.push_back({.text = std::move(stretch)});
    }
    if (failed.empty()) return false;
    const std::vector<Translation> pieces = translator_(texts);
    auto piece = pieces.begin();
    for (const std::size_t index : failed) {
      const MarkedText& source = passages_[index].source;
      Translation whole;
      for (std::size_t i = 0; i <= source.spans.size(); ++i, ++piece) {
        whole.text += piece->text;
        whole.source_tokens += piece->source_tokens;
        whole.output_tokens += piece->output_tokens;
        whole.incomplete_sentences += piece->incomplete_sentences;
        whole.unknown_characters += piece->unknown_characters;
        if (i == source.spans.size()) continue;
        const ProtectedSpan& span = source.spans[i];
        whole.spans.push_back({whole.text.size(), whole.text.size() + span.end - span.begin, span.kind});
        whole.text.append(source.text, span.begin, span.end - span.begin);
      }
      accept(index, whole);
    }
    return true;
  }

  // The source, with the translations of a range of passages.
  std::string splice(std::size_t first, std::size_t last) const {
    std::string text;
    std::size_t done = 0;
    for (std::size_t i = first; i < last; ++i) {
      if (!outcomes_[i].bytes) continue;
      text.append(source_, done, passages_[i].begin - done) += *outcomes_[i].bytes;
      done = passages_[i].end;
    }
    return text.append(source_, done);
  }

  bool fits(std::size_t first, std::size_t last) const {
    if (poll_) poll_();
    return !structure_ || markdown_structure(splice(first, last)) == *structure_;
  }

  // Finds them by halving. Two that fit alone may still clash, and then the second gives way.
  void drop_misfits(std::size_t first, std::size_t last) {
    if (first == last || fits(first, last)) return;
    const std::size_t middle = std::midpoint(first, last);
    if (middle > first) {
      drop_misfits(first, middle);
      drop_misfits(middle, last);
    }
    for (std::size_t i = middle; i < last && !fits(first, last); ++i) outcomes_[i].bytes.reset();
  }

  std::string_view source_;
  std::span<const Passage> passages_;
  const Translator& translator_;
  const Poll& poll_;
  std::optional<std::string> structure_;
  std::vector<Outcome> outcomes_;
  DocumentTranslation result_;
};

ParsedDocument::ParsedDocument(std::string source, DocumentFormat format, const std::string& name)
    : source_(std::move(source)), format_(format) {
  // The parsers take a lone CR for a line end too.
  std::ranges::replace(source_, '\r', '\n');
  try {
    passages_ = read_passages(source_, format);
  } catch (const Error& error) {
    fail("{}: {}", name, error.what());
  }
}

DocumentTranslation ParsedDocument::translate(const Translator& translator, const Poll& poll,
                                              const DocumentProgress& progress) const {
  Run run(*this, translator, poll);
  for (std::size_t first = 0; first < passages_.size(); first += kPassagesAtOnce) {
    if (progress) progress(static_cast<double>(first) / static_cast<double>(passages_.size()));
    run.translate_whole(first, std::min(kPassagesAtOnce, passages_.size() - first));
  }
  DocumentTranslation result = std::move(run).finish();
  if (format_ == DocumentFormat::kMarkdown) result.text = with_links_to_new_headings(source_, result.text);
  if (progress) progress(1);
  return result;
}

}  // namespace strop::documents
