#pragma once

#include <string>
#include <string_view>

#include "text/document.h"
#include "text/text_file.h"

namespace strop {

/// Reads JSON a value at a time: JSON Lines, indented values one after another, or the entries of one list.
/// A value is a string, a list of token ids, or an object with either under the form's field.
class JsonRecords {
 public:
  JsonRecords(LineReader& lines, TextForm form) : lines_(lines), form_(std::move(form)) {}

  bool next(Document& document);
  std::string place() const;

 private:
  enum class Shape : std::uint8_t { kUnknown, kLines, kValues, kList };

  /// The next character that is not blank, or 0 at the end.
  char peek();
  void choose_shape();
  bool reach_entry();
  std::string_view take_value();

  LineReader& lines_;
  TextForm form_;
  Shape shape_ = Shape::kUnknown;
  std::uint64_t count_ = 0;
};

/// Which values may stand for JSON where no name or option says that a file is JSON.
struct JsonSigns {
  bool plain_strings = true;  ///< lines in quotes with no escape, which dialogue has too
  bool lone_ids = true;       ///< one list of numbers, and nothing else
};

/// Whether the first lines of a file are records that JsonRecords reads, rather than prose with brackets or quotes.
bool opens_as_json(std::string_view opening, const JsonSigns& signs);

}  // namespace strop
