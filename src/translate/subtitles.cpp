#include <algorithm>

#include "text/unicode.h"
#include "translate/document_readers.h"

namespace strop::documents {
namespace {

// SRT and ASS have no escapes, so signs that would be markup give way to ones that look like them. The source's own
// are protected, and never come here.
std::string replace_markup_sign(std::string_view text, std::size_t position) {
  switch (text[position]) {
    case '<':
      return "‹";
    case '>':
      return "›";
    case '{':
      return "(";
    case '}':
      return ")";
    case '\\':
      return "∖";
    default:
      return "";
  }
}

constexpr Syntax kSubtitleSyntax{.escape = replace_markup_sign, .shows_line_breaks = true};
constexpr Syntax kWebVttSyntax{.escape = escape_html, .shows_line_breaks = true};

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(skip_whitespace(text, 0));
  return text.substr(0, skip_whitespace_backward(text, text.size()));
}

std::vector<std::string_view> lines_of(std::string_view source) {
  std::vector<std::string_view> lines;
  for (std::size_t begin = 0; begin < source.size(); begin += lines.back().size() + 1)
    lines.push_back(source.substr(begin, source.find('\n', begin) - begin));
  return lines;
}

// Finds the parts of the cues' text, and which of a cue's lines belong together.
class CueReader {
 public:
  CueReader(std::string_view source, const Syntax& syntax) : source_(source), syntax_(syntax) {}

  [[noreturn]] void reject(std::string_view line, std::string_view problem) const {
    reject_line(source_, offset_of(line), problem);
  }

  void start_cue() {
    parts_.push_back({Part::Kind::kBoundary});
    is_drawing_ = false;
    line_stands_alone_ = true;
  }

  /// The bytes since the cue's previous line are its line break.
  void add_line(std::string_view line) {
    // A dialogue's dash, a change of speaker, a note or a speaker's name, after any tags.
    static const Pattern opening = fixed_pattern(
        R"(\A(?:\s|<[^<>]*+>|\{[^{}]*+\})*+(?:-(?!\d)|[‐–—♪♫#]|>>|&gt;&gt;|\p{Lu}[\p{Lu} .]{1,24}:)+\s*)");
    static const Pattern starts_anew = fixed_pattern(R"(\A(?:\s|<(?!v[ .])[^<>]*+>|\{[^{}]*+\})*+(?:<v[ .]|\[))");
    static const Pattern ends_alone =
        fixed_pattern(R"((?:[♪♫\]]|\A(?:<[^<>]*+>|\{[^{}]*+\}|-\s*)*+\([^()]*+\))(?:\s|<[^<>]*+>|\{[^{}]*+\})*+\z)");
    const std::size_t begin = offset_of(line);
    std::size_t text_begin = begin;
    opening(line, [&](std::size_t /*first*/, std::size_t last) { text_begin = begin + last; });
    const bool continues = !line_stands_alone_ && text_begin == begin && !is_found(starts_anew, line);
    if (continues) parts_.push_back({Part::Kind::kBreak, line_end_, begin});
    line_end_ = begin + line.size();
    add_text(begin, text_begin);
    if (!continues) {
      while (parts_.back().begin >= begin && parts_.back().kind != Part::Kind::kBoundary) parts_.pop_back();
      parts_.push_back({Part::Kind::kBoundary, begin, text_begin});
    }
    add_text(text_begin, line_end_);
    line_stands_alone_ = trimmed(line).empty() || is_found(ends_alone, line);
  }

  std::vector<Passage> passages() const {
    std::vector<Passage> result;
    add_passages(source_, parts_, syntax_, result);
    return result;
  }

 private:
  std::size_t offset_of(std::string_view line) const { return line.data() - source_.data(); }

  void add_text(std::size_t begin, std::size_t end) {
    static const Pattern tags = fixed_pattern(R"(</?[A-Za-z][^<>]*+>|\{[^{}]*+\}|\\[Nnh]|[♪♫]+|[<>{}\\])");
    static const Pattern webvtt_tags = fixed_pattern(R"(<rt>[^<]*+</rt>|<[^<>]*+>|&#?\w{1,32};|[♪♫]+|<)");
    const std::size_t first = parts_.size();
    add_text_around(
        source_, begin, end, &syntax_ == &kWebVttSyntax ? webvtt_tags : tags,
        [&](std::size_t from, std::size_t to) { return classify(from, to); }, parts_);
    // After {\p1} come a drawing's commands, until {\p0}.
    static const Pattern drawing = fixed_pattern(R"(\\p\d+)");
    for (Part& part : std::span(parts_).subspan(first)) {
      const std::string_view bytes = source_.substr(part.begin, part.end - part.begin);
      if (part.kind == Part::Kind::kText && is_drawing_) part.kind = Part::Kind::kMarkup;
      if (!bytes.starts_with('{')) continue;
      drawing(bytes, [&](std::size_t from, std::size_t /*to*/) { is_drawing_ = bytes[from + 2] != '0'; });
    }
  }

  Part classify(std::size_t begin, std::size_t end) const {
    static const Pattern style_on = fixed_pattern(R"(\A(?:<[A-Za-z](?!t>)|\{\\[ibus]1\}))");
    static const Pattern style_off = fixed_pattern(R"(\A(?:</|\{\\[ibus]0?\}))");
    static const Pattern placeholder = fixed_pattern(R"(\A\{\w*\}|\A.\z(?<![♪♫]))");
    const std::string_view tag = source_.substr(begin, end - begin);
    if (tag.starts_with('&')) return {Part::Kind::kEntity, begin, end};
    if (is_found(placeholder, tag)) return {Part::Kind::kWord, begin, end};
    return {Part::Kind::kMarkup, begin, end, is_found(style_on, tag) ? 1 : is_found(style_off, tag) ? -1 : 0};
  }

  std::string_view source_;
  const Syntax& syntax_;
  std::vector<Part> parts_;
  std::size_t line_end_ = 0;
  bool line_stands_alone_ = true;
  bool is_drawing_ = false;
};

bool is_cue_number(std::string_view line) {
  line = trimmed(line);
  return !line.empty() && line.find_first_not_of("0123456789") == std::string_view::npos;
}

bool has_arrow(std::string_view line) { return line.find("-->") != std::string_view::npos; }

// The index of the text among an event's fields.
std::size_t text_field(const CueReader& cues, std::string_view line) {
  static const Pattern ends_with_text = fixed_pattern(R"((?i)[:,]\s*text\s*\z)");
  if (!is_found(ends_with_text, line)) cues.reject(line, "must list Text as the last field of an event");
  return std::ranges::count(line, ',');
}

void add_event(CueReader& cues, std::string_view line, std::size_t fields_before) {
  static const Pattern line_breaks = fixed_pattern(R"(\{[^{}]*+\}|\\[Nn])");
  static const Pattern times = fixed_pattern(R"([:,]\s*-?\d+:\d+:\d+[.:]\d+\s*,\s*-?\d+:\d+:\d+[.:]\d+\s*,)");
  std::size_t begin = line.find(':') + 1;
  for (std::size_t i = 0; i < fields_before; ++i) {
    begin = line.find(',', begin) + 1;
    if (begin == 0) cues.reject(line, "has fewer fields than the Format line of [Events] lists");
  }
  if (!is_found(times, line.substr(0, begin))) cues.reject(line, "needs a start and an end, such as 0:00:01.50");
  const std::string_view text = line.substr(begin);
  cues.start_cue();
  std::size_t done = 0;
  line_breaks(text, [&](std::size_t first, std::size_t last) {
    if (text[first] == '{') return;
    cues.add_line(text.substr(done, first - done));
    done = last;
  });
  cues.add_line(text.substr(done));
}

}  // namespace

std::vector<Passage> read_srt(std::string_view source) {
  static const Pattern times =
      fixed_pattern(R"(\A\s*-?\d+:\d\d?:\d\d?(?:[,.:]\d+)?\s*-->\s*-?\d+:\d\d?:\d\d?(?:[,.:]\d+)?(?:\s|\z))");
  static const Pattern like_times =
      fixed_pattern(R"(\A\s*\d+:\d+:\d+[,.]\d|\A[\s\d:,.]*+-->[\s\d:,.]*+\z|:\d\S*\s*-->)");
  constexpr std::string_view kWanted = "should be a cue's times, such as 00:00:01,000 --> 00:00:02,500";
  const std::vector<std::string_view> lines = lines_of(source);
  CueReader cues(source, kSubtitleSyntax);
  bool in_cue = false;
  bool after_blank = true;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::string_view line = lines[i];
    const std::string_view next = i + 1 < lines.size() ? lines[i + 1] : std::string_view();
    const bool is_blank = trimmed(line).empty();
    if (is_blank || is_found(times, line)) {
      in_cue = in_cue || !is_blank;
      cues.start_cue();
    } else if (is_cue_number(line) && (after_blank || is_found(times, next))) {
      if (next.data() == nullptr) cues.reject(line, "starts a cue that has no times. The file may be cut short");
      if (!is_found(times, next)) cues.reject(next, kWanted);
    } else if (!in_cue || is_found(like_times, line)) {
      cues.reject(line, kWanted);
    } else {
      cues.add_line(line);
    }
    after_blank = is_blank;
  }
  return cues.passages();
}

std::vector<Passage> read_webvtt(std::string_view source) {
  static const Pattern times =
      fixed_pattern(R"(\A\s*(?:\d+:)?\d\d?:\d\d[.,]\d+\s*-->\s*(?:\d+:)?\d\d?:\d\d[.,]\d+(?:\s|\z))");
  static const Pattern other_block = fixed_pattern(R"(\A(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|\z))");
  constexpr std::string_view kWanted = "should be a cue's times, such as 00:01.000 --> 00:02.500";
  if (!source.starts_with("WEBVTT")) reject_line(source, 0, "must start with WEBVTT");
  const std::vector<std::string_view> lines = lines_of(source);
  CueReader cues(source, kWebVttSyntax);
  enum class Block { kNone, kOther, kCue } block = Block::kOther;
  for (std::size_t i = 1; i < lines.size(); ++i) {
    const std::string_view line = lines[i];
    const std::string_view next = i + 1 < lines.size() ? lines[i + 1] : std::string_view();
    if (is_found(times, line)) {
      block = Block::kCue;
      cues.start_cue();
    } else if (line.empty() || (trimmed(line).empty() && (block != Block::kCue || has_arrow(next)))) {
      block = Block::kNone;
    } else if (block == Block::kOther || (block == Block::kNone && is_found(other_block, line))) {
      block = Block::kOther;
    } else if (has_arrow(line)) {
      cues.reject(line, kWanted);
    } else if (block == Block::kCue) {
      // Only an empty line ends a cue, but one with spaces was meant to if a name and times follow.
      if (!trimmed(lines[i - 1]).empty() || !has_arrow(next)) cues.add_line(line);
    } else if (!has_arrow(next)) {
      cues.reject(line, "is outside any cue. A cue starts with its times, or with a name and then its times");
    }
  }
  return cues.passages();
}

std::vector<Passage> read_ass(std::string_view source) {
  static const Pattern events_heading = fixed_pattern(R"((?i)\A\[events\]\z)");
  static const Pattern known_line = fixed_pattern(R"(\A(?:[;!]|[A-Za-z ]+:))");
  CueReader cues(source, kSubtitleSyntax);
  std::size_t fields_before_text = 9;
  bool has_events = false;
  bool in_events = false;
  for (const std::string_view whole_line : lines_of(source)) {
    const std::string_view line = trimmed(whole_line);
    if (line.starts_with('[') && line.ends_with(']')) {
      in_events = is_found(events_heading, line);
      has_events = has_events || in_events;
    } else if (line.starts_with("Dialogue:")) {
      if (!in_events) cues.reject(line, "is an event outside the section [Events]");
      add_event(cues, line, fields_before_text);
    } else if (in_events && line.starts_with("Format:")) {
      fields_before_text = text_field(cues, line);
    } else if (in_events && !line.empty() && !is_found(known_line, line)) {
      cues.reject(line, "should be an event, which starts with Dialogue: or Comment:");
    }
  }
  if (!has_events) reject_line(source, trimmed(source).size(), "ends the file, which has no section [Events]");
  return cues.passages();
}

}  // namespace strop::documents
