#include "translate/passages.h"

#include <algorithm>
#include <utility>

#include "text/unicode.h"
#include "translate/characters.h"
#include "translate/document_readers.h"
#include "translate/sentences.h"

namespace strop::documents {
namespace {

using Kind = Part::Kind;

constexpr std::string_view kSpacing = " \t\n\f";

bool is_spacing(const Part& part) { return part.kind == Kind::kSpace || part.kind == Kind::kBreak; }
bool is_text(const Part& part) {
  return part.kind == Kind::kText || part.kind == Kind::kEscaped || part.kind == Kind::kEntity;
}
bool is_content(const Part& part) { return is_text(part) || part.kind == Kind::kWord; }

// Pairs that reach outside the passage are single marks to the model.
void unpair_lone_spans(std::vector<ProtectedSpan>& spans, const std::vector<bool>& holds_word) {
  std::vector<std::size_t> lone;
  for (std::size_t i = 0; i < spans.size(); ++i) {
    if (spans[i].kind == ProtectedSpan::Kind::kClosing && !lone.empty() &&
        spans[lone.back()].kind == ProtectedSpan::Kind::kOpening) {
      lone.pop_back();
    } else if (spans[i].kind == ProtectedSpan::Kind::kOpening || spans[i].kind == ProtectedSpan::Kind::kClosing) {
      lone.push_back(i);
    }
  }
  for (const std::size_t i : lone)
    spans[i].kind = holds_word[i] ? ProtectedSpan::Kind::kWord : ProtectedSpan::Kind::kMark;
}

class PassageMaker {
 public:
  PassageMaker(std::string_view source, const Syntax& syntax, std::vector<Passage>& passages)
      : source_(source), syntax_(syntax), passages_(passages) {}

  void add(Part part) {
    if (part.kind == Kind::kBoundary) {
      finish_block();
      done_ = std::max(done_, part.end);
      return;
    }
    part.begin = std::max(part.begin, done_);
    part.end = std::max(part.end, part.begin);
    if (part.begin > done_) block_.push_back({Kind::kMarkup, done_, part.begin});
    done_ = part.end;
    if (part.kind == Kind::kText) return add_text(part);
    if (part.kind == Kind::kEntity) part.kind = entity_kind(part);
    block_.push_back(part);
  }

  // A line that ends a sentence ends its passage too, and so keeps its break in place.
  void finish_block() {
    std::string plain;
    std::vector<std::size_t> offsets;
    for (const Part& part : block_) {
      offsets.push_back(plain.size());
      plain += is_text(part) ? text_of(part) : is_spacing(part) ? " " : part.kind == Kind::kWord ? "Word" : "";
    }
    const std::vector<std::string_view> sentences = split_sentences(plain);
    auto sentence = sentences.begin();
    std::size_t first = 0;
    for (std::size_t i = 0; i < block_.size(); ++i) {
      if (block_[i].kind != Kind::kBreak) continue;
      const char* place = plain.data() + offsets[i];
      while (sentence != sentences.end() && sentence->data() + sentence->size() <= place) ++sentence;
      if (sentence != sentences.end() && sentence->data() <= place) continue;
      add_passage(std::span(block_).subspan(first, i - first));
      first = i + 1;
    }
    add_passage(std::span(block_).subspan(first));
    block_.clear();
  }

 private:
  std::string_view bytes(std::size_t begin, std::size_t end) const { return source_.substr(begin, end - begin); }

  std::string_view text_of(const Part& part) {
    const std::string_view spelling = bytes(part.begin, part.end);
    if (part.kind != Kind::kEntity) return spelling.substr(part.kind == Kind::kEscaped && !spelling.empty() ? 1 : 0);
    const auto [known, is_new] = entities_.try_emplace(spelling);
    if (is_new) known->second = decode_entity(spelling);
    return known->second;
  }

  // The model must read letters and quotation marks. Any other entity is kept from it.
  Kind entity_kind(const Part& part) {
    const std::string_view text = text_of(part);
    if (text == bytes(part.begin, part.end)) return Kind::kText;
    if (skip_whitespace(text, 0) == text.size()) return Kind::kMarkup;
    if (char_size(text[0]) != text.size()) return Kind::kWord;
    const bool is_quote = std::string_view("'\"‘’‚“”„«»").find(text) != std::string_view::npos;
    return is_quote || is_any_letter(char_at(text, 0)) ? Kind::kEntity : Kind::kWord;
  }

  void add_text(const Part& part) {
    const std::string_view text = source_.substr(0, part.end);
    for (std::size_t begin = part.begin, end = 0; begin < part.end; begin = end) {
      const bool is_blank = kSpacing.find(text[begin]) != std::string_view::npos;
      end =
          std::min(is_blank ? text.find_first_not_of(kSpacing, begin) : text.find_first_of(kSpacing, begin), part.end);
      const bool breaks = bytes(begin, end).find('\n') != std::string_view::npos;
      block_.push_back({breaks ? Kind::kBreak : is_blank ? Kind::kSpace : Kind::kText, begin, end});
    }
  }

  // Markup with nothing but spacing inside it is one span. Returns the number of its parts.
  static std::size_t span_length(std::span<const Part> parts) {
    auto end = std::ranges::find_if(parts, is_text);
    while (is_spacing(end[-1])) --end;
    return end - parts.begin();
  }

  // As in "<i>One line</i>\n<i>and another</i>", where the tags can move with the break.
  static bool is_wrapped_break(std::span<const Part> parts) {
    return parts.front().nesting < 0 && parts.back().nesting > 0 &&
           std::ranges::count(parts, Kind::kBreak, &Part::kind) == 1 && std::ranges::none_of(parts, is_content);
  }

  bool has_only_wrapped_breaks(std::span<const Part> parts) const {
    for (std::size_t i = 0; syntax_.shows_line_breaks && i < parts.size(); ++i) {
      if (is_text(parts[i]) || is_spacing(parts[i])) continue;
      const std::size_t length = span_length(parts.subspan(i));
      if (!is_wrapped_break(parts.subspan(i, length))) return false;
      i += length - 1;
    }
    return syntax_.shows_line_breaks;
  }

  std::string markup_among(std::span<const Part> parts) const {
    std::string markup;
    for (const Part& part : parts) markup += is_spacing(part) ? "" : bytes(part.begin, part.end);
    return markup;
  }

  void add_span(std::span<const Part> parts, Passage& passage, std::vector<bool>& holds_word) const {
    int nesting = 0;
    int lowest = 0;
    for (const Part& part : parts) lowest = std::min(lowest, nesting += part.nesting);
    const std::string_view markup = bytes(parts.front().begin, parts.back().end);
    if (markup.empty()) return;
    holds_word.push_back(std::ranges::any_of(parts, is_content));
    using enum ProtectedSpan::Kind;
    const auto kind = nesting > 0                        ? kOpening
                      : nesting < 0                      ? kClosing
                      : holds_word.back() && lowest == 0 ? kWord
                                                         : kMark;
    std::string& text = passage.source.text;
    passage.source.spans.push_back({text.size(), text.size() + markup.size(), kind});
    passage.nesting.push_back(nesting);
    text += markup;
  }

  void add_passage(std::span<const Part> parts) {
    while (!parts.empty() && !is_content(parts.front())) parts = parts.subspan(1);
    while (!parts.empty() && !is_content(parts.back())) parts = parts.first(parts.size() - 1);
    if (std::ranges::none_of(parts, [&](const Part& part) { return is_text(part) && holds_letter(text_of(part)); }))
      return;
    Passage passage{.begin = parts.front().begin, .end = parts.back().end, .syntax = &syntax_};
    std::string& text = passage.source.text;
    std::vector<bool> holds_word;
    const bool breaks_have_markup = has_only_wrapped_breaks(parts);
    for (std::size_t i = 0, length = 1; i < parts.size(); i += std::exchange(length, 1)) {
      const Part& part = parts[i];
      if (is_text(part)) {
        text += text_of(part);
        if (part.kind == Kind::kEntity) passage.entities.emplace(text_of(part), bytes(part.begin, part.end));
        continue;
      }
      if (!is_spacing(part)) length = span_length(parts.subspan(i));
      if (!is_spacing(part) && !breaks_have_markup) {
        add_span(parts.subspan(i, length), passage, holds_word);
        continue;
      }
      if (part.kind != Kind::kSpace) {
        passage.breaks.push_back({.bytes = bytes(part.begin, parts[i + length - 1].end),
                                  .place = static_cast<double>(text.size()),
                                  .markup = markup_among(parts.subspan(i, length))});
        if (is_chinese_or_japanese(char_before(text, text.size())) &&
            is_chinese_or_japanese(char_at(text_of(parts[i + length]), 0))) {
          continue;
        }
      }
      if (!text.ends_with(' ')) text += ' ';
    }
    for (LineBreak& line_break : passage.breaks) line_break.place /= static_cast<double>(text.size());
    unpair_lone_spans(passage.source.spans, holds_word);
    passages_.push_back(std::move(passage));
  }

  std::string_view source_;
  const Syntax& syntax_;
  std::vector<Passage>& passages_;
  std::vector<Part> block_;  ///< since the last boundary, without gaps
  std::size_t done_ = 0;
  std::map<std::string_view, std::string> entities_;
};

}  // namespace

void add_passages(std::string_view source, std::span<const Part> parts, const Syntax& syntax,
                  std::vector<Passage>& passages) {
  PassageMaker maker(source, syntax, passages);
  for (const Part& part : parts) maker.add(part);
  maker.finish_block();
}

std::vector<std::string> stretches_of(const MarkedText& text) {
  std::vector<std::string> stretches;
  std::size_t done = 0;
  for (const ProtectedSpan& span : text.spans) {
    stretches.push_back(text.text.substr(done, span.begin - done));
    done = span.end;
  }
  stretches.push_back(text.text.substr(done));
  return stretches;
}

bool holds_letter(std::string_view text) {
  for (std::size_t position = 0; position < text.size(); position += char_size(text[position])) {
    if (is_any_letter(char_at(text, position))) return true;
  }
  return false;
}

}  // namespace strop::documents
