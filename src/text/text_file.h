#pragma once

#include <string>
#include <vector>

namespace strop {

/// A file as UTF-8 with LF line ends and no byte-order mark. It may be UTF-8, or UTF-16 with a byte-order mark;
/// anything else is an Error that names the line. "-" is standard input.
std::string read_text(const std::string& path);

/// One document for each non-blank line of a .jsonl or .ndjson file: a string, or an object with "text".
/// Any other file is one document, without its final newlines.
std::vector<std::string> read_documents(const std::string& path);

}  // namespace strop
