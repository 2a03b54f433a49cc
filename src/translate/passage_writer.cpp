#include <algorithm>
#include <cmath>
#include <numeric>

#include "text/unicode.h"
#include "translate/characters.h"
#include "translate/passages.h"

namespace strop::documents {
namespace {

// Some reader takes each of these for the end of a line.
std::string on_one_line(std::string_view text) {
  std::string line;
  for (std::size_t position = 0; position < text.size();) {
    const char32_t code = next_char(text, position);
    if (code > ' ' && code != 0x85 && code != 0x2028 && code != 0x2029) {
      append_utf8(line, code);
    } else if (!line.ends_with(' ')) {
      line += ' ';
    }
  }
  return line;
}

bool is_all_space(std::string_view text) { return skip_whitespace(text, 0) == text.size(); }

bool trim_start(std::string& text) {
  const std::size_t size = skip_whitespace(text, 0);
  text.erase(0, size);
  return size > 0;
}

bool trim_end(std::string& text) {
  const std::size_t size = text.size();
  text.resize(skip_whitespace_backward(text, size));
  return text.size() < size;
}

class PassageWriter {
 public:
  PassageWriter(const Passage& passage, const Translation& translation)
      : passage_(passage), before_(stretches_of(passage.source)), order_(translation.spans.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::sort(order_, {}, [&](std::size_t span) { return translation.spans[span].begin; });
    MarkedText sorted{.text = translation.text};
    for (const std::size_t span : order_) sorted.spans.push_back(translation.spans[span]);
    for (const std::string& stretch : stretches_of(sorted)) stretches_.push_back(on_one_line(stretch));
  }

  std::optional<std::string> write() {
    if (!keeps_structure()) return std::nullopt;
    for (std::size_t i = 0; i < order_.size(); ++i) restore_spacing(i);
    trim_start(stretches_.front());
    trim_end(stretches_.back());
    join();
    return spell(choose_breaks());
  }

 private:
  // Words may move, but not into or out of an element. No element may lose its text.
  bool keeps_structure() const {
    const std::vector<int>& nesting = passage_.nesting;
    std::vector<int> depths(nesting.size());
    std::exclusive_scan(nesting.begin(), nesting.end(), depths.begin(), 0);
    int depth = 0;
    std::size_t last_markup = 0;
    for (std::size_t i = 0; i < order_.size(); ++i) {
      const std::size_t span = order_[i];
      if (depths[span] != depth) return false;
      depth += nesting[span];
      if (passage_.source.spans[span].kind == ProtectedSpan::Kind::kWord && nesting[span] == 0) continue;
      if (span < last_markup) return false;
      last_markup = span;
      const bool closes_at_once = i == 0 ? !is_all_space(before_[0]) : nesting[order_[i - 1]] > 0;
      if (nesting[span] < 0 && closes_at_once && is_all_space(stretches_[i])) return false;
    }
    if (!order_.empty() && nesting[order_.back()] > 0 && is_all_space(stretches_.back()) &&
        !is_all_space(before_.back()))
      return false;
    return !std::ranges::all_of(stretches_, is_all_space);
  }

  // Markdown's emphasis must touch its text, and words that stood apart must not run together.
  void restore_spacing(std::size_t i) {
    const std::size_t span = order_[i];
    std::string& left = stretches_[i];
    std::string& right = stretches_[i + 1];
    const bool had_left_space = before_[span].ends_with(' ');
    const bool had_right_space = before_[span + 1].starts_with(' ');
    if (passage_.nesting[span] > 0) {
      const bool moved = !had_right_space && trim_start(right);
      if ((moved || had_left_space) && is_in_spaced_word(char_before(left, left.size()))) left += ' ';
      if (moved && !left.ends_with(' ')) left += ' ';
    } else if (passage_.nesting[span] < 0) {
      const bool moved = !had_left_space && trim_end(left);
      if ((moved || had_right_space) && is_in_spaced_word(char_at(right, 0))) right.insert(0, " ");
    }
  }

  void join() {
    for (std::size_t i = 0; i < stretches_.size(); ++i) {
      text_ += stretches_[i];
      is_markup_.resize(text_.size(), false);
      if (i == order_.size()) break;
      const ProtectedSpan& span = passage_.source.spans[order_[i]];
      text_.append(passage_.source.text, span.begin, span.end - span.begin);
      is_markup_.resize(text_.size(), true);
    }
  }

  // A line starts with a letter, since a digit or a sign could open a list, a dialogue or a cue.
  bool can_break_at(std::size_t position) const {
    if (is_markup_[position] || is_continuation_byte(text_[position])) return false;
    const bool shows = passage_.syntax->shows_line_breaks;
    if (text_[position] != ' ') {
      return shows && is_chinese_or_japanese(char_before(text_, position)) && is_any_letter(char_at(text_, position)) &&
             is_chinese_or_japanese(char_at(text_, position));
    }
    const std::size_t next = position + 1;
    if (text_[position - 1] == '\\' || next == text_.size()) return false;
    return is_markup_[next] ? shows : is_any_letter(char_at(text_, next));
  }

  // Each break goes near its old place, by preference after punctuation.
  std::vector<std::size_t> choose_breaks() const {
    constexpr double kPunctuationBonus = 8;
    std::vector<std::size_t> candidates;
    for (std::size_t position = 1; !passage_.breaks.empty() && position < text_.size(); ++position) {
      if (can_break_at(position)) candidates.push_back(position);
    }
    std::vector<std::size_t> places;
    const std::size_t count = std::min(passage_.breaks.size(), candidates.size());
    for (std::size_t next = 0; places.size() < count; ++next) {
      const double wanted = passage_.breaks[places.size()].place * static_cast<double>(text_.size());
      const auto cost = [&](std::size_t place) {
        const bool ends_clause = !is_markup_[place - 1] && is_punctuation(char_before(text_, place));
        return std::abs(static_cast<double>(place) - wanted) - (ends_clause ? kPunctuationBonus : 0);
      };
      const std::size_t last = candidates.size() - (count - places.size());
      for (std::size_t i = next + 1; i <= last && candidates[i - 1] < wanted + kPunctuationBonus; ++i) {
        if (cost(candidates[i]) < cost(candidates[next])) next = i;
      }
      places.push_back(candidates[next]);
    }
    return places;
  }

  std::string spell(std::span<const std::size_t> places) const {
    std::string result;
    std::size_t breaks = 0;
    for (std::size_t position = 0; position < text_.size(); position += char_size(text_[position])) {
      const std::string_view character = std::string_view(text_).substr(position, char_size(text_[position]));
      if (breaks < places.size() && places[breaks] == position) {
        result += passage_.breaks[breaks++].bytes;
        if (character == " ") continue;
      }
      if (is_markup_[position]) {
        result += character;
      } else if (const auto entity = passage_.entities.find(character); entity != passage_.entities.end()) {
        result += entity->second;
        // HTML lets some entities go without it, but not before every character.
        if (!result.ends_with(';')) result += ';';
      } else {
        const std::string escaped = passage_.syntax->escape(text_, position);
        result += escaped.empty() ? character : escaped;
      }
    }
    // A short translation needs fewer lines, but their tags stay.
    for (const LineBreak& unused : std::span(passage_.breaks).subspan(breaks)) result += unused.markup;
    return result;
  }

  const Passage& passage_;
  const std::vector<std::string> before_;  ///< the source's stretches
  std::vector<std::size_t> order_;         ///< the spans, as the translation has them
  std::vector<std::string> stretches_;
  std::string text_;
  std::vector<bool> is_markup_;  ///< for each byte of it
};

}  // namespace

std::optional<std::string> write_passage(const Passage& passage, const Translation& translation) {
  if (passage.syntax != nullptr) return PassageWriter(passage, translation).write();
  return is_all_space(translation.text) ? std::nullopt : std::optional(translation.text);
}

}  // namespace strop::documents
