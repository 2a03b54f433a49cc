#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace strop::fuzz {

/// One input of a fuzz target: named sections, each of which begins with a line "=== NAME".
struct Bundle {
  struct Section {
    std::string name;
    std::string content;
  };

  /// Accepts any bytes.
  static Bundle parse(std::string_view text);
  std::string text() const;
  /// Null if there is no such section.
  const std::string* find(std::string_view name) const;
  std::string get(std::string_view name, std::string_view fallback = "") const;

  std::vector<Section> sections;
};

}  // namespace strop::fuzz
