#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// Ends a stream of text before the first stop string, which may arrive in several pieces.
class StopFilter {
 public:
  /// Each stop string is UTF-8 and not empty.
  explicit StopFilter(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  /// Returns the text that can no longer become part of a stop string.
  std::string push(std::string_view piece);
  /// Returns what was held back for a stop string that never came.
  std::string finish();
  bool stopped() const { return found_.has_value(); }
  /// The stop string that ended the text.
  const std::optional<std::string>& found() const { return found_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  std::optional<std::string> found_;
};

}  // namespace strop
