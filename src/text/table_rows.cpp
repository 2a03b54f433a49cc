#include "text/table_rows.h"

#include <csv.h>

#include <algorithm>
#include <memory>

namespace strop {
namespace {

std::optional<TableRow> parse_row(std::string_view text, const TableDialect& dialect, bool last) {
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, dialect.separator);
  csv_set_quote(&parser, dialect.quoted ? '"' : '\0');  // no text holds a NUL
  csv_set_term_func(&parser, [](unsigned char c) -> int { return c == '\n'; });
  int (*const space)(unsigned char) = [](unsigned char c) -> int { return c == ' '; };
  int (*const nothing)(unsigned char) = [](unsigned char) { return 0; };
  csv_set_space_func(&parser, dialect.padded ? space : nothing);

  struct Progress {
    TableRow row;
    bool ended = false;
  } progress;
  const auto on_cell = [](void* cell, std::size_t size, void* to) {
    static_cast<Progress*>(to)->row.cells.emplace_back(std::string_view(static_cast<const char*>(cell), size));
  };
  const auto on_end = [](int /*line_end*/, void* to) { static_cast<Progress*>(to)->ended = true; };
  std::size_t size = 0;
  while (!progress.ended && size < text.size()) {
    const std::size_t end = std::min(text.find('\n', size), text.size() - 1) + 1;
    // libcsv grows its buffer by a fixed step.
    csv_set_blk_size(&parser, end);
    if (csv_parse(&parser, text.data() + size, end - size, on_cell, on_end, &progress) != end - size) return {};
    size = end;
  }
  if (!progress.ended && !last) return TableRow{};
  if (!progress.ended && csv_fini(&parser, on_cell, on_end, &progress) != 0) return {};
  progress.row.size = size;
  return std::move(progress.row);
}

}  // namespace

std::optional<TableRow> first_row(std::string_view text, const TableDialect& dialect, bool last) {
  if (std::optional<TableRow> row = parse_row(text, dialect, last)) return row;
  // Quotes that only stand inside cells, as in 5" disk, are text.
  std::optional<TableRow> row = parse_row(text, {dialect.separator, false, dialect.padded}, last);
  const auto opens_with_quote = [](const std::string& cell) { return cell.starts_with('"'); };
  return row && std::ranges::none_of(row->cells, opens_with_quote) ? row : std::nullopt;
}

std::vector<TableRow> opening_rows(std::string_view opening, const TableDialect& dialect, bool* sound) {
  std::vector<TableRow> rows;
  std::optional<TableRow> row;
  while ((row = first_row(opening, dialect, false)) && row->size > 0) {
    opening.remove_prefix(row->size);
    rows.push_back(std::move(*row));
  }
  if (sound != nullptr) *sound = row.has_value();
  return rows;
}

}  // namespace strop
