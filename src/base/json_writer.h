#pragma once

#include <string>

#include "base/json.h"
#include "base/report.h"

// All JSON that Strop writes is built as a Report. Members keep their order, bytes that are not UTF-8 become U+FFFD,
// and NaN and infinity become null.
namespace strop {

/// On one line, without a final newline.
std::string compact_json(const Report& value);
/// For a file that people read or edit. It ends with a newline.
std::string indented_json(const Report& value);

/// To write a parsed value again.
Report as_report(const Json& value);
/// To hand a built value to code that reads documents. `source` names it in errors.
Json as_json(const Report& value, const std::string& source);

}  // namespace strop
