#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/document.h"
#include "text/table_rows.h"
#include "text/text_file.h"

namespace strop {

/// Reads one column of CSV or TSV. The header decides the separator, and titles above it and empty rows are skipped.
class TableRecords {
 public:
  /// `opening` is the first lines that `lines` will give. `separator` is for a table whose header shows none.
  TableRecords(LineReader& lines, std::string_view opening, const std::string& field, char separator);

  bool next(Document& document);

 private:
  bool find_header(std::string_view opening, const std::string& field, char separator);
  bool use_numbered_column(std::string_view opening, const std::string& field, char separator);
  TableRow take_row();

  LineReader& lines_;
  TableDialect dialect_;
  std::vector<std::string> header_;  ///< empty if there is none
  std::size_t columns_ = 0;
  std::size_t column_ = 0;
  bool holds_ids_ = false;
};

/// Whether the first lines of a file are a header and its rows, rather than prose with commas or tabs.
bool opens_as_table(std::string_view opening);

}  // namespace strop
