#include "translate/glossary.h"

#include <algorithm>

#include "base/error.h"
#include "text/languages.h"
#include "text/text_file.h"
#include "text/unicode.h"
#include "translate/characters.h"

namespace strop {
namespace {

bool is_term_boundary(std::string_view text, std::size_t position) {
  if (position < text.size() && is_continuation_byte(text[position])) return false;
  const char32_t before = char_before(text, position);
  const char32_t after = char_at(text, position);
  const bool may_be_korean_particle = after >= 0xAC00 && after <= 0xD7A3 && before != 0;
  return !is_in_spaced_word(before) || !is_in_spaced_word(after) || may_be_korean_particle;
}

// A spreadsheet puts some cells in quotation marks, and doubles those inside.
std::string glossary_cell(std::string_view cell) {
  cell.remove_prefix(skip_whitespace(cell, 0));
  cell = cell.substr(0, skip_whitespace_backward(cell, cell.size()));
  if (cell.size() < 2 || cell.front() != '"' || cell.back() != '"') return std::string(cell);
  std::string text;
  for (std::size_t i = 1; i + 1 < cell.size(); ++i) {
    if (cell[i] == '"' && cell[++i] != '"') return std::string(cell);
    text += cell[i];
  }
  return text;
}

}  // namespace

Glossary read_glossary(const std::string& path) {
  Glossary glossary;
  std::unordered_map<std::string, std::string> known;
  LineReader lines(path);
  while (const std::optional<std::string_view> line = lines.next_filled_line()) {
    std::vector<std::string> cells;
    for (const std::string_view cell : split_at(*line, "\t")) cells.push_back(glossary_cell(cell));
    std::erase(cells, "");
    if (cells.empty()) continue;
    if (cells.size() != 2) {
      fail(
          "{}: expected a term, a tab and its translation, found \"{:.60}\". Save the glossary as two columns of "
          "tab-separated text",
          lines.place(), *line);
    }
    if (const std::string& first = known.try_emplace(cells[0], cells[1]).first->second; first != cells[1]) {
      fail("{}: \"{:.60}\" already has the translation \"{:.60}\". Keep one of them", lines.place(), cells[0], first);
    }
    glossary.emplace_back(std::move(cells[0]), std::move(cells[1]));
  }
  return glossary;
}

TermFinder::TermFinder(const Glossary& glossary) {
  for (const auto& [term, translation] : glossary) {
    for (const std::string_view text : {std::string_view(term), std::string_view(translation)}) {
      if (!is_utf8(text)) fail("the glossary is not UTF-8. Convert it, for example with iconv");
      if (skip_whitespace(text, 0) == text.size() || text.find_first_of("\r\n") != std::string_view::npos) {
        fail("the glossary's entry \"{:.60}\" needs a term and a translation, each of one line", repair_utf8(term));
      }
    }
    if (translations_.try_emplace(term, translation).first->second != translation) {
      fail("the glossary has two translations of \"{:.60}\". Keep one of them", term);
    }
    sizes_.insert(term.size());
  }
  // A term that looks the same as the text must match it, however each was typed.
  for (const auto& [term, translation] : glossary) {
    if (std::ranges::all_of(term, [](char c) { return c >= ' ' && c <= '~'; })) continue;
    std::string spaced;
    for (std::size_t position = 0; position < term.size();) {
      const char32_t code = next_char(term, position);
      append_utf8(spaced, is_whitespace(code) ? U' ' : code);
    }
    for (const bool composed : {true, false}) {
      const std::string& form =
          other_forms_.emplace_back(to_normal_form(spaced, {.compatibility = false, .composed = composed}));
      translations_.try_emplace(form, translation);
      sizes_.insert(form.size());
    }
  }
}

void TermFinder::find(std::string_view text,
                      const std::function<void(std::size_t, std::size_t, std::string_view)>& found) const {
  if (sizes_.empty()) return;
  for (std::size_t begin = 0; begin < text.size(); ++begin) {
    if (!is_term_boundary(text, begin)) continue;
    for (const std::size_t size : sizes_) {
      if (size > text.size() - begin || !is_term_boundary(text, begin + size)) continue;
      const auto entry = translations_.find(text.substr(begin, size));
      if (entry == translations_.end()) continue;
      found(begin, begin + size, entry->second);
      begin += size - 1;
      break;
    }
  }
}

}  // namespace strop
