#include "translate/detect_language.h"

#ifdef STROP_HAS_CLD2
// clang-format off
#include <cstdio>  // CLD2's headers need it first
#include <cld2/public/compact_lang_det.h>
#include <cld2/public/encodings.h>
// clang-format on

#include <array>

#include "text/languages.h"
#include "translate/characters.h"

namespace strop {
namespace {

constexpr std::size_t kMostSampleBytes = 1 << 16;
// CLD2 calls some guesses from a word or two reliable.
constexpr int kLeastCertainBytes = 48;

// CLD2 refuses control characters and non-characters.
std::string sample_of(std::string_view text) {
  std::string sample;
  for (std::size_t position = 0; position < text.size() && sample.size() < kMostSampleBytes;) {
    const char32_t code = next_char(text, position);
    const utf8proc_category_t category = category_of(code);
    append_utf8(sample, category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CN ? U' ' : code);
  }
  return sample;
}

std::string current_code(CLD2::Language language) {
  if (language == CLD2::HEBREW) return "he";
  if (language == CLD2::JAVANESE) return "jv";
  const std::string code = CLD2::LanguageCode(language);
  return name_language(code).value_or(LanguageName{.code = code}).code;
}

}  // namespace

bool can_detect_languages() { return true; }

std::vector<DetectedLanguage> detect_languages(std::string_view text) {
  // CLD2 reads a little past the end.
  const std::string sample = sample_of(text) + std::string(8, ' ');
  const CLD2::CLDHints no_hints{.encoding_hint = CLD2::UNKNOWN_ENCODING, .language_hint = CLD2::UNKNOWN_LANGUAGE};
  std::array<CLD2::Language, 3> languages{};
  std::array<int, 3> percentages{};
  std::array<double, 3> scores{};
  int letter_bytes = 0;
  bool is_reliable = false;
  const auto detect = [&](int flags) {
    return CLD2::ExtDetectLanguageSummary(sample.data(), static_cast<int>(sample.size()) - 4, true, &no_hints, flags,
                                          languages.data(), percentages.data(), scores.data(), nullptr, &letter_bytes,
                                          &is_reliable);
  };
  if (detect(0) == CLD2::UNKNOWN_LANGUAGE || !is_reliable) {
    detect(CLD2::kCLDFlagBestEffort);
    is_reliable = false;
  }
  std::vector<DetectedLanguage> found;
  for (std::size_t i = 0; i < languages.size(); ++i) {
    const std::string code = current_code(languages[i]);
    // Codes such as xx-Runr name a script and no language.
    if (languages[i] == CLD2::UNKNOWN_LANGUAGE || percentages[i] == 0 || code.starts_with("xx")) continue;
    found.push_back({.code = code,
                     .confidence = is_reliable ? percentages[i] : percentages[i] / 2,
                     .is_certain = is_reliable && percentages[i] >= 80 && letter_bytes >= kLeastCertainBytes});
  }
  return found;
}

}  // namespace strop

#else

namespace strop {

bool can_detect_languages() { return false; }
std::vector<DetectedLanguage> detect_languages(std::string_view /*text*/) { return {}; }

}  // namespace strop

#endif
