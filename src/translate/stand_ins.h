#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "translate/protected_text.h"

namespace strop {

/// Words of the model, and then a stretch of the source that comes out as it is.
struct OutputPart {
  std::string written;
  TextRange copied;
};

/// A sentence as the model sees it. Each run of neighbouring spans is replaced by a word that models tend to copy.
class StandIns {
 public:
  enum class Style { kCodes, kNumerals };  ///< ZX1, ZX2 or 101, 102
  static constexpr std::size_t kMost = 8;  ///< with more in a sentence, one is nearly always lost

  StandIns(const ProtectedText& text, TextRange sentence, Style style, bool hides_numbers);

  /// Empty if there are more than kMost.
  const std::string& source() const { return source_; }
  /// What each stands for.
  std::vector<TextRange> ranges() const;
  std::size_t size() const { return runs_.size(); }

  /// Whether the digits of each number that the model saw are in `output`.
  bool keeps_numbers(std::string_view output) const;
  /// What those stand for that are missing from `output`, doubled or out of their order.
  std::vector<TextRange> misplaced(std::string_view output) const;
  /// Puts the spans back, and escapes apostrophes as the source does. None may be misplaced.
  std::vector<OutputPart> restore(std::string_view output) const;

 private:
  struct Run {
    TextRange range;
    std::string name;
    bool keeps_order = false;
    bool is_markup = true;
    bool begins_pair = false;  ///< with its first span
    bool ends_pair = false;    ///< with its last
    bool joins_left = false;   ///< the white space on that side of its name is not the source's
    bool joins_right = false;
  };

  void write_source(const ProtectedText& text, TextRange sentence, Style style);
  static std::vector<std::size_t> places_of(const Run& run, std::string_view output);

  std::vector<Run> runs_;
  std::vector<std::string> numbers_;
  std::string_view apostrophe_ = "'";
  std::vector<bool> has_text_before_;  ///< each run, and then the sentence's end
  std::string source_;
};

}  // namespace strop
