#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace strop {

struct DetectedLanguage {
  std::string code;         ///< as name_language() gives it
  int confidence = 0;       ///< the percentage of the text that is in it, and half of that if the detector is in doubt
  bool is_certain = false;  ///< most of a text that is long enough to tell
};

/// False for a build without CLD2, which Homebrew lacks. Such a build detects nothing.
bool can_detect_languages();
/// Up to three, the likeliest first. None for a text without letters.
std::vector<DetectedLanguage> detect_languages(std::string_view text);

}  // namespace strop
