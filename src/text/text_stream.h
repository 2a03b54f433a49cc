#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "text/byte_stream.h"

namespace strop {

enum class LineEnds : std::uint8_t {
  kKeep,
  /// CRLF becomes LF. So does a lone CR, in a file whose lines end that way.
  kToLf,
};

/// Decodes a file to UTF-8, block by block. It may be UTF-8, or any Unicode encoding with a byte-order mark. Anything
/// else is an Error that names the line.
class TextStream {
 public:
  TextStream(const std::string& path, LineEnds line_ends) : TextStream(ByteStream(path), line_ends) {}
  TextStream(ByteStream bytes, LineEnds line_ends);
  ~TextStream();

  const ByteStream& bytes() const { return bytes_; }
  /// Appends whole characters. Returns false, and appends nothing, once the file has ended.
  bool append_to(std::string& out);

 private:
  class Converter;

  [[noreturn]] void reject(std::string_view text_before, std::string_view problem) const;
  void append_with_lf(std::string& text, std::string& out);

  ByteStream bytes_;
  LineEnds line_ends_;
  std::unique_ptr<Converter> converter_;
  std::string opening_;  ///< the first bytes, to name a binary format by
  std::int64_t lines_ = 0;
  std::optional<bool> cr_ends_lines_;
  bool held_cr_ = false;
  bool ended_ = false;
};

}  // namespace strop
