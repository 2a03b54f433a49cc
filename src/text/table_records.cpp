#include "text/table_records.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <limits>
#include <span>

#include "base/error.h"
#include "base/json.h"

namespace strop {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view kCellSeparators = "\t,;|";
constexpr std::size_t kMostTitles = 10;

std::string_view bare_cell(std::string_view cell) {
  if (is_blank(cell)) return {};
  cell.remove_prefix(cell.find_first_not_of(kBlanks));
  return cell.substr(0, cell.find_last_not_of(kBlanks) + 1);
}

std::size_t filled_cells(const Cells& cells) { return cells.size() - std::ranges::count_if(cells, is_blank); }

// Without the empty cells that a trailing separator makes.
std::size_t used_columns(const Cells& cells) {
  return std::find_if_not(cells.rbegin(), cells.rend(), is_blank).base() - cells.begin();
}

// The columns of exactly that name, or else those that differ from it only in case and padding.
std::vector<std::size_t> columns_named(const Cells& cells, std::string_view name) {
  const auto same_letter = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  std::vector<std::size_t> exact;
  std::vector<std::size_t> similar;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (cells[i] == name) exact.push_back(i);
    if (std::ranges::equal(bare_cell(cells[i]), name, same_letter)) similar.push_back(i);
  }
  return exact.empty() ? similar : exact;
}

// Such as "id" or "Review text", but not a phrase after a comma or one that ends a sentence.
bool is_column_name(const std::string& cell) {
  const auto fits = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-. ").find(c) != std::string_view::npos;
  };
  return !cell.empty() && cell.size() <= 32 &&
         (std::isalpha(static_cast<unsigned char>(cell[0])) != 0 || cell[0] == '_') && cell.back() != '.' &&
         std::ranges::count(cell, ' ') <= 2 && std::ranges::all_of(cell, fits);
}

// Whether the first of these rows names the columns of the others.
bool is_header(std::span<const TableRow> rows, char separator) {
  Cells names = rows[0].cells;
  const std::size_t width = names.size();
  const auto as_wide = [&](const TableRow& row) { return row.cells.size() == width; };
  const bool regular = rows.size() > 2 && std::ranges::all_of(rows, as_wide);
  const bool has_text = !columns_named(names, "text").empty();
  names.resize(used_columns(names));
  if (names.size() < 2) return false;
  // pandas leaves its index without a name, but so does a line that is indented with a tab.
  if (names[0].empty() && (separator != '\t' || names.size() > 2 || has_text)) names.erase(names.begin());
  // A space after each comma is more often prose.
  if (regular && has_text) {
    for (std::string& name : names) name = std::string(bare_cell(name));
  }
  return (regular || has_text) && std::ranges::all_of(names, is_column_name);
}

// A comment, Excel's note of the separator, or a line that a spreadsheet has filled up with empty cells.
bool is_title(const Cells& cells) {
  return cells[0].starts_with('#') || cells[0].starts_with("sep=") || filled_cells(cells) < cells.size();
}

// In a TSV file, quotes are text if they enclose nothing, or if what they enclose is plainly several rows.
TableDialect dialect_of(std::string_view opening, char separator) {
  TableDialect dialect{.separator = separator};
  if (separator != '\t') return dialect;
  const std::vector<TableRow> rows = opening_rows(opening, dialect, &dialect.quoted);
  const std::vector<TableRow> lines = opening_rows(opening, {.separator = separator, .quoted = false});
  const auto as_wide = [&](const TableRow& line) { return line.cells.size() == lines[0].cells.size(); };
  if (rows.size() < lines.size() && lines[0].cells.size() > 1 && std::ranges::all_of(lines, as_wide)) {
    dialect.quoted = false;
  }
  return dialect;
}

// The first row that is not empty, with the separator that gives it the most cells.
std::pair<TableDialect, Cells> widest_first_row(std::string_view opening, char usual) {
  std::pair<TableDialect, Cells> widest;
  for (const char separator : usual + std::string(kCellSeparators)) {
    const TableDialect dialect = dialect_of(opening, separator);
    for (const TableRow& row : opening_rows(opening, dialect)) {
      if (filled_cells(row.cells) == 0) continue;
      if (row.cells.size() > widest.second.size()) widest = {dialect, row.cells};
      break;
    }
    if (separator == usual && widest.second.size() > 1) break;
  }
  return widest;
}

}  // namespace

bool opens_as_table(std::string_view opening) {
  return std::ranges::any_of(kCellSeparators, [&](char separator) {
    std::vector<TableRow> rows = opening_rows(opening, dialect_of(opening, separator));
    std::erase_if(rows, [](const TableRow& row) { return filled_cells(row.cells) == 0; });
    for (std::size_t i = 0; i < rows.size() && i <= kMostTitles; ++i) {
      if (is_header(std::span(rows).subspan(i), separator)) return true;
      if (!is_title(rows[i].cells)) break;
    }
    return false;
  });
}

TableRecords::TableRecords(LineReader& lines, std::string_view opening, const std::string& field, char separator)
    : lines_(lines) {
  if (is_blank(opening)) return;
  for (const std::string& name : field.empty() ? Cells{"text", "input_ids"} : Cells{field}) {
    if (find_header(opening, name, separator)) return;
  }
  if (use_numbered_column(opening, field, separator)) return;
  std::string names;
  for (const std::string& cell : widest_first_row(opening, separator).second) {
    if (names.size() < 200) names += fmt::format("{}{:.40}", names.empty() ? "" : ", ", cell);
  }
  fail(
      "{}: the table has no column named \"{}\"; its first row is: {}. Name the column that holds the text with "
      "--field, by its number if there is no header, or read the file as it is with --format text",
      lines_.bytes().name(), field.empty() ? "text" : field, names);
}

bool TableRecords::find_header(std::string_view opening, const std::string& field, char separator) {
  for (const char candidate : separator + std::string(kCellSeparators)) {
    dialect_ = dialect_of(opening, candidate);
    std::size_t size = 0;
    std::size_t widest_title = 0;
    for (TableRow& row : opening_rows(opening, dialect_)) {
      size += row.size;
      const std::vector<std::size_t> found = columns_named(row.cells, field);
      // Rows as wide as this one are data, and must not be dropped as titles.
      if (found.empty() || filled_cells(row.cells) <= widest_title) {
        widest_title = std::max(widest_title, filled_cells(row.cells));
        continue;
      }
      if (found.size() > 1) fail("{}: two columns are named \"{}\". Rename one", lines_.bytes().name(), field);
      column_ = found[0];
      columns_ = used_columns(row.cells);
      dialect_.padded =
          std::all_of(row.cells.begin() + 1, row.cells.end(), [](auto& cell) { return cell.starts_with(' '); }) &&
          row.cells.size() > 1;
      holds_ids_ = field == "input_ids";
      header_ = std::move(row.cells);
      lines_.take(size);
      return true;
    }
  }
  return false;
}

bool TableRecords::use_numbered_column(std::string_view opening, const std::string& field, char separator) {
  std::size_t number = 0;
  if (std::from_chars(field.data(), field.data() + field.size(), number).ptr != field.data() + field.size())
    return false;
  const auto [dialect, cells] = widest_first_row(opening, separator);
  if (number == 0 || number > cells.size()) return false;
  dialect_ = dialect;
  column_ = number - 1;
  columns_ = cells.size();
  return true;
}

// Has a size of 0 at the end of the file.
TableRow TableRecords::take_row() {
  for (bool last = false;;) {
    std::optional<TableRow> row = first_row(lines_.ahead(), dialect_, last);
    if (!row && dialect_.separator == '\t') {
      dialect_.quoted = false;
      row = first_row(lines_.ahead(), dialect_, last);
    }
    lines_.take(row ? row->size : 0);
    if (row && (row->size > 0 || last)) return std::move(*row);
    const std::size_t held = lines_.ahead().size();
    if (!row || held > LineReader::kLongestLine) {
      fail("{}: a quote is not closed{}. Put the cell in quotes, and double each quote inside it", lines_.place(),
           row ? fmt::format(", or the row is longer than {} MiB", LineReader::kLongestLine >> 20)
               : " where its cell ends");
    }
    // A long row is parsed again only once it has doubled.
    constexpr std::size_t kShortRow = 1 << 16;
    do {
      last = !lines_.read_more();
    } while (!last && held > kShortRow && lines_.ahead().size() < 2 * held);
  }
}

bool TableRecords::next(Document& document) {
  TableRow row;
  do {
    row = take_row();
    if (row.size == 0) return false;
    // Files that were joined repeat their header.
  } while (filled_cells(row.cells) == 0 || (row.cells == header_ && columns_ > 1));
  if (row.cells.size() < columns_ || used_columns(row.cells) > std::max(columns_, header_.size())) {
    fail("{} has {} cells, and the table has {} columns. Put quotes around a cell that holds {} or a line end",
         lines_.place(), row.cells.size(), columns_,
         dialect_.separator == '\t' ? "a tab" : fmt::format("\"{}\"", dialect_.separator));
  }
  document = {};
  if (!holds_ids_) {
    document.text = std::move(row.cells[column_]);
    return true;
  }
  for (const Json& id : Json::parse(row.cells[column_], lines_.place()).elements()) {
    document.ids.push_back(id.integer(0, std::numeric_limits<std::int32_t>::max()));
  }
  return true;
}

}  // namespace strop
