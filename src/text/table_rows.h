#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// How a table is written.
struct TableDialect {
  char separator = ',';
  bool quoted = true;   ///< quotes enclose cells, as in CSV. Many TSV files have them only as text
  bool padded = false;  ///< spaces around a cell are not part of it
};

struct TableRow {
  std::vector<std::string> cells;
  std::size_t size = 0;  ///< in bytes, with its line end
};

/// The row that `text` begins with, or none if its quotes are wrong. A row that has not ended where `text` does has a
/// size of 0, unless `text` is the `last` of its file.
std::optional<TableRow> first_row(std::string_view text, const TableDialect& dialect, bool last);

/// The rows of the first lines of a file, as far as their quotes are right. `sound` says whether all were.
std::vector<TableRow> opening_rows(std::string_view opening, const TableDialect& dialect, bool* sound = nullptr);

}  // namespace strop
