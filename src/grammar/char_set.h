#pragma once

#include <compare>
#include <string_view>
#include <vector>

namespace strop {

/// A set of Unicode characters. It never holds a surrogate.
class CharSet {
 public:
  static constexpr char32_t kLast = 0x10FFFF;
  struct Range {
    char32_t first;
    char32_t last;
    auto operator<=>(const Range&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
  };

  CharSet() = default;
  /// In any order, and they may overlap.
  explicit CharSet(std::vector<Range> ranges);
  static CharSet between(char32_t first, char32_t last) { return CharSet({{first, last}}); }
  static CharSet all() { return between(0, kLast); }
  static CharSet of(std::u32string_view characters);
  /// The characters of a general category or a script, such as "Lu" or "Greek". Throws Error for another name.
  static CharSet with_property(std::string_view name);

  CharSet operator|(const CharSet& other) const;
  CharSet operator~() const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  bool operator==(const CharSet& other) const { return ranges_ == other.ranges_; }
  bool operator<(const CharSet& other) const { return ranges_ < other.ranges_; }

  bool contains(char32_t code) const;
  /// In order, and none touches the next.
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

}  // namespace strop
