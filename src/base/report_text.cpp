// The two forms of a report that people read: terminal text and Markdown.
#include <fmt/format.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/report.h"

namespace strop {
namespace {

using Grid = std::vector<std::vector<std::string>>;

enum class Style { kText, kMarkdown };

// Calls `visit(bytes, code point)` for each character, with a negative code point for a byte that starts none.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    utf8proc_int32_t code = -1;
    const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                         static_cast<utf8proc_ssize_t>(text.size()), &code);
    const std::size_t taken = length > 0 ? length : 1;
    visit(text.substr(0, taken), length > 0 ? code : -1);
    text.remove_prefix(taken);
  }
}

// Controls, line separators, and the marks that reverse the direction of what follows.
bool steers_the_display(int code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_CC || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::size_t display_width(std::string_view text) {
  std::size_t width = 0;
  for_each_character(text, [&](std::string_view, int code) { width += utf8proc_charwidth(code); });
  return width;
}

struct Scale {
  double divisor;
  std::string suffix;
};

Scale scale_for(double value, Unit unit) {
  const auto thousands = [&](const std::array<const char*, 5>& suffixes) {
    double divisor = 1;
    std::size_t step = 0;
    for (; step + 1 < suffixes.size() && std::abs(value) >= 999.5 * divisor; ++step) divisor *= 1000;
    return Scale{divisor, suffixes[step]};
  };
  switch (unit) {
    case Unit::kCount:
      return thousands({"", " k", " M", " G", " T"});
    case Unit::kBytes:
      return thousands({" B", " kB", " MB", " GB", " TB"});
    case Unit::kSeconds:
      if (value >= 1) return {1, " s"};
      return value >= 1e-3 ? Scale{1e-3, " ms"} : Scale{1e-6, " us"};
    case Unit::kShare:
      return {0.01, "%"};
    case Unit::kBytesPerSecond:
      return {1e9, " GB/s"};
    case Unit::kFlopsPerSecond:
      return {1e9, " GFLOP/s"};
    case Unit::kOpsPerSecond:
      return {1e9, " GOP/s"};
    case Unit::kNone:
      break;
  }
  return {1, ""};
}

// Three significant digits, or all that stand before the point.
std::string digits(double value) {
  const double size = std::abs(value);
  if (size >= 99.95) return fmt::format("{:.0f}", value);
  if (size >= 9.995) return fmt::format("{:.1f}", value);
  return size >= 1 ? fmt::format("{:.2f}", value) : fmt::format("{:.3g}", value);
}

std::string escaped(std::string_view text, Style style) {
  if (style == Style::kText) return printable(text);
  std::string result;
  for (const char c : printable(text)) {
    if (std::string_view("\\`*_[]<>|&~#$!@:").find(c) != std::string_view::npos) result += '\\';
    result += c;
  }
  return result;
}

struct CellWriter {
  Unit unit;
  Style style;

  static std::string write(const Report& value, Style style) {
    return std::visit(CellWriter{value.unit(), style}, value.content());
  }

  std::string operator()(std::monostate /*null*/) const { return "-"; }
  std::string operator()(bool truth) const { return truth ? "yes" : "no"; }
  std::string operator()(const std::string& text) const { return escaped(text, style); }
  std::string operator()(std::int64_t number) const {
    const Scale scale = scale_for(static_cast<double>(number), unit);
    return scale.divisor == 1 ? fmt::format("{}{}", number, scale.suffix) : (*this)(static_cast<double>(number));
  }
  std::string operator()(double number) const {
    const Scale scale = scale_for(number, unit);
    return digits(number / scale.divisor) + scale.suffix;
  }
  std::string operator()(const Spread& spread) const {
    const double divisor = scale_for(spread.median, unit).divisor;
    return fmt::format("{} [{}, {}]", (*this)(spread.median), digits(spread.min / divisor),
                       digits(spread.max / divisor));
  }
  std::string operator()(const Report::List& items) const {
    std::string text;
    for (const Report& item : items) text += (text.empty() ? "" : ", ") + write(item, style);
    return items.empty() ? "none" : text;
  }
  std::string operator()(const Report::Record& fields) const {
    std::string text;
    for (const ReportField& field : fields) {
      if (field.label.empty()) continue;
      text += (text.empty() ? "" : ", ") + escaped(field.label, style) + " " + write(field.value, style);
    }
    return text;
  }
};

const Report::Record* as_record(const Report& value) { return std::get_if<Report::Record>(&value.content()); }

const Report::List* as_table(const Report& value) {
  const auto* rows = std::get_if<Report::List>(&value.content());
  return rows != nullptr && !rows->empty() && std::ranges::all_of(*rows, as_record) ? rows : nullptr;
}

// The header row comes first. Columns are matched by key, so a row may leave some out.
Grid grid_of(const Report::List& rows, Style style) {
  std::vector<std::string_view> keys;
  Grid grid(1);
  for (const Report& row : rows) {
    grid.emplace_back();
    for (const ReportField& field : *as_record(row)) {
      if (field.label.empty()) continue;
      const std::size_t column = std::ranges::find(keys, field.key) - keys.begin();
      if (column == keys.size()) {
        keys.emplace_back(field.key);
        grid.front().push_back(escaped(field.label, style));
      }
      grid.back().resize(keys.size());
      grid.back()[column] = CellWriter::write(field.value, style);
    }
  }
  for (auto& row : grid) row.resize(keys.size());
  return grid;
}

std::string aligned(const Grid& grid, std::string_view indent) {
  std::vector<std::size_t> widths(grid.front().size());
  for (const auto& row : grid) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], display_width(row[i]));
  }
  std::string text;
  for (const auto& row : grid) {
    std::string line(indent);
    for (std::size_t i = 0; i < row.size(); ++i) {
      line.append(row[i]).append(widths[i] - display_width(row[i]) + 2, ' ');
    }
    text.append(line, 0, line.find_last_not_of(' ') + 1) += '\n';
  }
  return text;
}

std::string markdown_table(Grid grid) {
  grid.insert(grid.begin() + 1, std::vector<std::string>(grid.front().size(), "---"));
  std::string text;
  for (const auto& row : grid) {
    for (const std::string& cell : row) text += "| " + cell + " ";
    text += "|\n";
  }
  return text;
}

// Labelled lines first, then sections and tables, with a blank line between blocks.
std::string write_block(const Report& value, Style style, std::size_t depth) {
  const bool markdown = style == Style::kMarkdown;
  const std::string indent(2 * depth, ' ');
  if (const auto* rows = as_table(value)) {
    return markdown ? markdown_table(grid_of(*rows, style)) : aligned(grid_of(*rows, style), indent);
  }
  const auto* fields = as_record(value);
  if (fields == nullptr) return CellWriter::write(value, style) + "\n";
  Grid lines;
  std::string sections;
  for (const ReportField& field : *fields) {
    if (field.label.empty()) continue;
    const std::string label = escaped(field.label, style);
    if (as_record(field.value) == nullptr && as_table(field.value) == nullptr) {
      lines.push_back({label, CellWriter::write(field.value, style)});
      continue;
    }
    sections += markdown ? fmt::format("\n{} {}\n\n", std::string(depth + 2, '#'), label)
                         : fmt::format("\n{}{}\n", indent, label);
    sections += write_block(field.value, style, depth + 1);
  }
  if (lines.empty()) return sections.erase(0, 1);
  if (!markdown) return aligned(lines, indent) + sections;
  std::string text;
  for (const auto& line : lines) text += fmt::format("- {}: {}\n", line[0], line[1]);
  return text + sections;
}

}  // namespace

std::string to_text(const Report& value) { return write_block(value, Style::kText, 0); }
std::string to_markdown(const Report& value) { return write_block(value, Style::kMarkdown, 0); }

std::string printable(std::string_view text) {
  std::string result;
  for_each_character(text, [&](std::string_view bytes, int code) {
    if (code >= 0 && !steers_the_display(code)) {
      result += bytes;
    } else if (code == '\n' || code == '\t') {
      result += code == '\n' ? "\\n" : "\\t";
    } else if (code < 0x80) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes.front()));
    } else {
      result += fmt::format("\\u{:04x}", code);
    }
  });
  return result;
}

}  // namespace strop
