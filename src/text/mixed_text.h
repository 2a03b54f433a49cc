#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// A prompt, or a part of one, that knows where each of its bytes came from. Its "own" bytes were written by a template
/// or by Strop, and may spell control tokens. Its "given" bytes are a caller's text, and must stay text.
class MixedText {
 public:
  MixedText() = default;
  static MixedText own(std::string bytes);
  static MixedText given(std::string bytes);

  const std::string& bytes() const { return bytes_; }
  /// Whether any byte from `begin` up to `end` is given.
  bool has_given(std::size_t begin, std::size_t end) const;
  bool has_given() const { return !given_.empty(); }
  /// The memory that it takes.
  std::size_t weight() const { return bytes_.size() + given_.size() * sizeof(Range); }

  // Here `stretch` points into the bytes of the text that it is taken from.
  MixedText part(std::string_view stretch) const;
  void append(const MixedText& source, std::string_view stretch);
  /// Appends `bytes`, which stand for that stretch of the source, as an escape sequence stands for its character.
  void append_for(const MixedText& source, std::string_view stretch, std::string_view bytes);

  void append(const MixedText& more) { append(more, more.bytes_); }
  void append_own(std::string_view bytes) { bytes_ += bytes; }

 private:
  struct Range {
    std::size_t begin;
    std::size_t end;
  };

  std::vector<Range>::const_iterator first_range_past(std::size_t position) const;
  void mark_given(std::size_t begin, std::size_t end);

  std::string bytes_;
  std::vector<Range> given_;  ///< in order, neither empty nor touching
};

}  // namespace strop
