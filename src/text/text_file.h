#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// The most that is read as one text.
constexpr std::size_t kLongestText = std::size_t{1} << 30;

/// A file as UTF-8 with LF line ends and no byte-order mark. It may be UTF-8, or UTF-16 with a byte-order mark;
/// anything else is an Error that names the line. "-" is standard input.
std::string read_text(const std::string& path);

/// As read_text, for a file that Strop finds by itself or reads more than once. A pipe or a device is an Error.
std::string read_stored_text(const std::string& path);

/// One document for each non-blank line of a .jsonl or .ndjson file: a string, or an object with "text".
/// Any other file is one document, without its final newlines.
std::vector<std::string> read_documents(const std::string& path);

/// Hands over those documents in parts of whole characters, without holding the file, until `visit` returns false.
void visit_documents(const std::string& path,
                     const std::function<bool(std::string_view part, bool ends_document)>& visit);

bool has_json_lines_extension(const std::string& path);

class TextStream;

/// Reads what read_text would, a line at a time, in as much memory as the longest line takes.
class LineReader {
 public:
  static constexpr std::size_t kLongestLine = std::size_t{1} << 27;

  explicit LineReader(const std::string& path);
  ~LineReader();

  /// A line without its LF, as soon as that has arrived. It lasts until the next call.
  std::optional<std::string_view> next_line() { return next_until('\n'); }
  /// Whether next_line() has a line that it need not wait for.
  bool has_line() const { return text_.find('\n', start_) != std::string::npos; }
  /// The next line that is not blank. Here a lone CR ends one too.
  std::optional<std::string_view> next_filled_line();
  /// "FILE: line N", for the last line returned.
  std::string place() const;

 private:
  std::optional<std::string_view> next_until(char other_end);

  std::unique_ptr<TextStream> stream_;
  std::string text_;
  std::size_t start_ = 0;
  std::uint64_t number_ = 0;
};

}  // namespace strop
