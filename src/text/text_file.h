#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "text/text_stream.h"

namespace strop {

/// The most that is read as one text.
constexpr std::size_t kLongestText = std::size_t{1} << 30;

/// A whole file as TextStream decodes it: UTF-8 with no byte-order mark. "-" is standard input.
std::string read_text(const std::string& path, LineEnds line_ends = LineEnds::kToLf);

/// As read_text, for a file that Strop finds by itself or reads more than once. A pipe or a device is an Error.
std::string read_stored_text(const std::string& path);

/// Throws Error if a text of that size is too long to read as one.
void require_within_longest_text(const std::string& name, std::uintmax_t size);

/// Reads what read_text would, a piece at a time, in as much memory as the longest piece takes. The views that it gives
/// last until it next reads from the file.
class LineReader {
 public:
  static constexpr std::size_t kLongestLine = std::size_t{1} << 27;

  explicit LineReader(const std::string& path) : stream_(path, LineEnds::kToLf) {}

  /// A line without its LF, as soon as that has arrived.
  std::optional<std::string_view> next_line() { return next_until('\n'); }
  /// The next line that is not blank. Here a lone CR ends one too.
  std::optional<std::string_view> next_filled_line();

  /// What has been read from the file, and not yet taken.
  std::string_view ahead() const { return std::string_view(text_).substr(start_); }
  /// Extends ahead(). Returns false at the end of the file.
  bool read_more();
  std::string_view take(std::size_t size);

  const ByteStream& bytes() const { return stream_.bytes(); }
  /// "FILE: line N", for the start of what was taken last.
  std::string place() const;

 private:
  std::optional<std::string_view> next_until(char other_end);

  TextStream stream_;
  std::string text_;
  std::size_t start_ = 0;
  std::uint64_t taken_line_ = 0;
  std::uint64_t next_line_ = 1;
};

inline constexpr std::string_view kBlanks = " \t\r\n";
inline bool is_blank(std::string_view text) { return text.find_first_not_of(kBlanks) == std::string_view::npos; }

}  // namespace strop
