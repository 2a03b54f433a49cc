#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <utility>

#include "translate/document_readers.h"
#include "translate/markdown_events.h"

namespace strop::documents {
namespace {

bool is_inline_markup(std::string_view text, std::size_t position) {
  const std::string_view rest = text.substr(position + 1);
  const auto before = static_cast<unsigned char>(position > 0 ? text[position - 1] : '\n');
  const auto after = static_cast<unsigned char>(rest.empty() ? '\n' : rest[0]);
  switch (text[position]) {
    case '\\':
    case '`':
    case '[':
    case ']':
    case '|':
    case '~':
      return true;
    case '*':
      return before != ' ' || after != ' ';
    case '_':
      return std::isalnum(before) == 0 || std::isalnum(after) == 0;
    case '<':
      return after != ' ';
    case '&':
      return after != ' ' && rest.substr(0, 48).find(';') != std::string_view::npos;
    case '!':
      return after == '[';
    case '(':
      return before == ']';
    case '#':
      return (before == ' ' || position == 0) && rest.find_first_not_of('#') == std::string_view::npos;
    default:
      return false;
  }
}

bool opens_block(std::string_view text, std::size_t position) {
  if (position == 0) return std::string_view("#>+-=").find(text[0]) != std::string_view::npos;
  return position < 10 && (text[position] == '.' || text[position] == ')') &&
         text.find_first_not_of("0123456789") == position && (position + 1 == text.size() || text[position + 1] == ' ');
}

std::string escape_inline(std::string_view text, std::size_t position) {
  return is_inline_markup(text, position) ? std::string{'\\', text[position]} : "";
}

std::string escape_paragraph(std::string_view text, std::size_t position) {
  return opens_block(text, position) ? std::string{'\\', text[position]} : escape_inline(text, position);
}

constexpr Syntax kInlineSyntax{.escape = escape_inline};
constexpr Syntax kParagraphSyntax{.escape = escape_paragraph};

// What common extensions add to Markdown, and the parser takes for text.
std::vector<Part> find_extensions(std::string_view source) {
  static const Pattern own_lines = fixed_pattern(
      R"(^[ \t>]*+(?:\[\^[^\]\s]++\]:|\[![A-Za-z]++\][+-]?|:(?= )|(?::::|!!! |\?\?\?\+? ).*|\{[%{].*[%}]\}[ \t]*$)"
      R"(|\[TOC\]$|\$\$(?:[^`$\n]|\n(?!\n))++\$\$[ \t]*$)|\{[#:.][^{}\n]*+\}[ \t]*$)");
  static const Pattern words = fixed_pattern(
      R"(\[\^[^\[\]\s]++\]|\[\[[^\[\]\n]++\]\]|\{\{[^{}\n]*+\}\}|\{%[^{}\n]*%\}|(?<![\w:]):[a-z][a-z0-9_+-]*+:(?!\w))"
      R"(|\$\$[^`$\n]++\$\$|(?<![\w\\])\$(?=\S)[^`$\n]++(?<=\S)\$(?!\w)|\b(?:https?://|www\.)[^\s<>\[\]()`|]*[\w/=#])"
      R"(|<(code|kbd|samp|var|tt|script|style)\b[^`]{0,999}?</\1>)"
      R"(|<(\w++)[^<>]{0,999}?(?:translate=["']?no|notranslate)[^`]{0,999}?</\2>)");
  std::vector<Part> found;
  own_lines(source, [&](std::size_t begin, std::size_t end) { found.push_back({Part::Kind::kBoundary, begin, end}); });
  words(source, [&](std::size_t begin, std::size_t end) { found.push_back({Part::Kind::kWord, begin, end}); });
  std::ranges::stable_sort(found, {}, &Part::begin);
  return found;
}

// The parser gives the place of text, but not of markup. That is whatever lies between two texts.
class MarkdownReader {
 public:
  explicit MarkdownReader(std::string_view source) : source_(source), extensions_(find_extensions(source)) {}

  std::vector<Passage> read() && {
    for (const MarkdownEvent& event : parse_markdown(source_)) {
      switch (event.kind) {
        case MarkdownEvent::Kind::kEnterBlock:
        case MarkdownEvent::Kind::kLeaveBlock:
          finish_block();
          block_ = event.kind == MarkdownEvent::Kind::kEnterBlock ? event.type : MD_BLOCK_P;
          break;
        case MarkdownEvent::Kind::kEnterSpan:
          open_spans_.push_back(parts_.size());
          parts_.push_back({Part::Kind::kMarkup, done_, done_, 1});
          break;
        case MarkdownEvent::Kind::kLeaveSpan:
          leave_span(event.type);
          break;
        case MarkdownEvent::Kind::kText:
          add_event(event);
          break;
      }
    }
    return std::move(passages_);
  }

 private:
  void finish_block() {
    if (block_ == MD_BLOCK_HTML && !parts_.empty()) {
      // In a quotation, the lines' markers would be taken for text.
      const bool is_quoted = std::ranges::adjacent_find(parts_, [&](const Part& line, const Part& next) {
                               return source_.substr(line.end, next.begin - line.end).find('>') != std::string::npos;
                             }) != parts_.end();
      if (!is_quoted) parts_ = {{Part::Kind::kText, parts_.front().begin, parts_.back().end}};
      for (const Part& lines : parts_) add_html_passages(source_, lines.begin, lines.end, passages_);
    } else if (block_ != MD_BLOCK_CODE) {
      separate_missed_cells();
      const bool shares_line = block_ == MD_BLOCK_TH || block_ == MD_BLOCK_TD ||
                               (block_ == MD_BLOCK_H && !parts_.empty() && follows_hash(parts_.front().begin));
      add_passages(source_, parts_, shares_line ? kInlineSyntax : kParagraphSyntax, passages_);
    }
    parts_.clear();
    breaks_ = 0;
  }

  // To md4c 0.4, a table is a paragraph if it follows text directly or has fewer than three dashes under a heading.
  void separate_missed_cells() {
    static const Pattern underline = fixed_pattern(R"(^[ \t>]*+(?=[^\n]*\|)(?=[^\n]*-)[ \t|:-]++$)");
    static const Pattern pipe = fixed_pattern(R"(\|)");
    const auto first = std::ranges::find(parts_, Part::Kind::kBreak, &Part::kind);
    if (first == parts_.end() || !is_found(underline, source_.substr(first->begin, done_ - first->begin))) return;
    const auto boundary = [](std::size_t begin, std::size_t end) { return Part{Part::Kind::kBoundary, begin, end}; };
    for (const Part& part : std::exchange(parts_, {})) {
      if (part.kind == Part::Kind::kText) {
        add_text_around(source_, part.begin, part.end, pipe, boundary, parts_);
      } else {
        parts_.push_back(part.kind == Part::Kind::kBreak ? boundary(part.begin, part.end) : part);
      }
    }
  }

  bool follows_hash(std::size_t offset) const {
    const std::size_t last = offset == 0 ? std::string_view::npos : source_.find_last_not_of(' ', offset - 1);
    return last != std::string_view::npos && source_[last] == '#';
  }

  void leave_span(int type) {
    if (open_spans_.empty()) return;
    const std::size_t first = std::min(open_spans_.back(), parts_.size());
    open_spans_.pop_back();
    const std::span<Part> inside = std::span(parts_).subspan(first);
    const auto content = std::ranges::find_if(inside, [](const Part& part) { return part.end > part.begin; });
    if (content != inside.end() && type == MD_SPAN_CODE) {
      make_word(first, widen_left(content->begin, '`'), widen_right(done_, '`'));
    } else if (content != inside.end() && type == MD_SPAN_A && source_[content->begin - 1] == '<') {
      make_word(first, content->begin - 1, std::min(done_ + 1, source_.size()));
    } else {
      const bool is_label = (type == MD_SPAN_A || type == MD_SPAN_IMG) && ends_reference_label();
      for (Part& part : is_label ? inside : std::span<Part>()) {
        if (part.kind != Part::Kind::kMarkup) part.kind = Part::Kind::kWord;
      }
      parts_.push_back({Part::Kind::kMarkup, done_, done_, -1});
    }
  }

  // In [text] and [text][], the text is also what finds the link's target.
  bool ends_reference_label() const {
    const std::size_t bracket = source_.find(']', done_);
    const std::string_view rest = source_.substr(bracket == std::string_view::npos ? source_.size() : bracket + 1);
    return rest.starts_with("[]") || !(rest.starts_with('(') || rest.starts_with('['));
  }

  std::size_t widen_left(std::size_t begin, char fence) const {
    if (begin > 1 && source_[begin - 1] == ' ' && source_[begin - 2] == fence) --begin;
    while (begin > 0 && source_[begin - 1] == fence) --begin;
    return begin;
  }

  std::size_t widen_right(std::size_t end, char fence) const {
    if (end + 1 < source_.size() && source_[end] == ' ' && source_[end + 1] == fence) ++end;
    return std::min(source_.find_first_not_of(fence, end), source_.size());
  }

  void make_word(std::size_t first_part, std::size_t begin, std::size_t end) {
    parts_.resize(first_part);
    parts_.push_back({Part::Kind::kWord, begin, end});
    done_ = end;
  }

  void add_event(const MarkdownEvent& event) {
    if (event.type == MD_TEXT_BR) return parts_.push_back({Part::Kind::kBoundary, done_, done_});
    if (event.type == MD_TEXT_SOFTBR) {
      break_part_ = parts_.size();
      ++breaks_;
      return parts_.push_back({Part::Kind::kMarkup, done_, done_});
    }
    if (!lies_within(event.text, source_.substr(done_))) return;
    std::size_t begin = event.text.data() - source_.data();
    const std::size_t end = begin + event.text.size();
    if (std::exchange(breaks_, 0) == 1) place_break(begin);
    if (block_ == MD_BLOCK_HTML || event.type == MD_TEXT_CODE) {
      parts_.push_back({Part::Kind::kWord, begin, end});
    } else if (event.type == MD_TEXT_HTML) {
      add_part(html_tag_part(source_, begin, end));
    } else if (event.type == MD_TEXT_ENTITY) {
      add_part({Part::Kind::kEntity, begin, end});
    } else {
      if (begin > done_ && begin < end && source_[begin - 1] == '\\' &&
          std::ispunct(static_cast<unsigned char>(source_[begin])) != 0) {
        add_part({Part::Kind::kEscaped, begin - 1, begin + 1});
        ++begin;
      }
      add_part({Part::Kind::kText, begin, end});
    }
    done_ = end;
  }

  // Between two texts, with the next line's indentation and quotation marks. Among several it stays markup.
  void place_break(std::size_t next_text) {
    const std::string_view gap = source_.substr(done_, next_text - done_);
    if (std::ranges::count(gap, '\n') != 1 || break_part_ >= parts_.size()) return;
    const std::size_t line_end = gap.find('\n');
    const std::size_t begin = gap.substr(0, line_end).find_last_not_of(" \t") + 1;
    const std::size_t end = std::min(gap.find_first_not_of(" \t>", line_end + 1), gap.size());
    parts_[break_part_] = {Part::Kind::kBreak, done_ + begin, done_ + end};
  }

  // Whatever an extension covers takes its kind.
  void add_part(Part part) {
    while (part.begin < part.end) {
      while (next_extension_ < extensions_.size() && extensions_[next_extension_].end <= part.begin) ++next_extension_;
      if (next_extension_ == extensions_.size() || extensions_[next_extension_].begin >= part.end)
        return parts_.push_back(part);
      const Part& extension = extensions_[next_extension_];
      if (part.kind != Part::Kind::kText) return parts_.push_back({extension.kind, part.begin, part.end});
      if (extension.begin > part.begin) parts_.push_back({part.kind, part.begin, extension.begin});
      parts_.push_back({extension.kind, std::max(part.begin, extension.begin), std::min(part.end, extension.end)});
      part.begin = parts_.back().end;
    }
  }

  std::string_view source_;
  std::vector<Part> extensions_;
  std::size_t next_extension_ = 0;
  std::vector<Passage> passages_;
  int block_ = MD_BLOCK_DOC;
  std::vector<Part> parts_;              ///< of the block
  std::vector<std::size_t> open_spans_;  ///< where each starts among them
  std::size_t break_part_ = 0;
  int breaks_ = 0;  ///< since the last text
  std::size_t done_ = 0;
};

}  // namespace

std::vector<Passage> read_markdown(std::string_view source) { return MarkdownReader(source).read(); }

std::string markdown_structure(std::string_view source) {
  std::string structure;
  std::vector<std::string> inside;  // of one block, where inline code and the like may change places
  int depth = 0;
  bool is_html = false;
  for (const MarkdownEvent& event : parse_markdown(source)) {
    if (event.kind == MarkdownEvent::Kind::kEnterSpan) {
      inside.push_back(fmt::format("span {} at {}", event.type, depth++));
    } else if (event.kind == MarkdownEvent::Kind::kLeaveSpan) {
      --depth;
    } else if (event.kind != MarkdownEvent::Kind::kText) {
      std::ranges::sort(inside);
      for (const std::string& item : std::exchange(inside, {})) structure += item + '\n';
      structure += fmt::format("block {} {}\n", static_cast<int>(event.kind), event.type);
      is_html = event.kind == MarkdownEvent::Kind::kEnterBlock && event.type == MD_BLOCK_HTML;
    } else if (event.type == MD_TEXT_CODE || event.type == MD_TEXT_BR || (event.type == MD_TEXT_HTML && !is_html)) {
      inside.emplace_back(event.text);
    }
  }
  return structure;
}

}  // namespace strop::documents
