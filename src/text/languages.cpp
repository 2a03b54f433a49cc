#include "text/languages.h"

#include <algorithm>
#include <map>

#include "text/language_tables.h"

namespace strop {
namespace {

std::string ascii_lowercase(std::string_view text) {
  std::string result(text);
  for (char& c : result) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

// From each name and code, in lower case.
const std::map<std::string, LanguageName>& known_languages() {
  static const auto known = [] {
    std::map<std::string, LanguageName> names;
    for (const std::string_view row : split_at(kLanguageNames, " ")) {
      const std::vector<std::string_view> fields = split_at(row, ",");
      for (const std::string_view field : fields) {
        names[ascii_lowercase(field)] = {std::string(fields[1]), std::string(fields[0])};
      }
    }
    return names;
  }();
  return known;
}

struct LanguageTag {
  std::string language;
  std::string script;
  std::string region;
};

LanguageTag parse_language_tag(std::string_view text) {
  std::string lower = ascii_lowercase(text);
  // LibreTranslate's and Marian's own codes.
  if (lower == "zt") lower = "zh-hant";
  if (lower == "pb" || lower == "pob") lower = "pt-br";
  LanguageTag tag;
  for (const std::string_view part : split_at(lower, "-_")) {
    (tag.language.empty() ? tag.language : part.size() == 4 ? tag.script : tag.region) = part;
  }
  if (const auto known = known_languages().find(tag.language); known != known_languages().end()) {
    tag.language = known->second.code;
  }
  if (tag.language == "zh" && tag.script.empty() && !tag.region.empty()) {
    tag.script = tag.region == "tw" || tag.region == "hk" || tag.region == "mo" ? "hant" : "hans";
  }
  return tag;
}

// Zero if `offered` will not do.
int suitability(const LanguageTag& wanted, const LanguageTag& offered) {
  if (wanted.language != offered.language) return 0;
  // A model's plain "zh" writes simplified characters.
  const std::string script = offered.script.empty() && offered.language == "zh" ? "hans" : offered.script;
  if (!wanted.script.empty() && !script.empty() && wanted.script != script) return 0;
  // Beside cmn_Hans and cmn_Hant, Marian's plain "cmn" mixes the two.
  const bool is_asked_for = wanted.script == offered.script || (wanted.script.empty() && offered.script == "hans");
  const int by_script = is_asked_for ? 3 + !offered.script.empty() : script == "hans" || script == "latn" ? 2 : 1;
  const int by_region = wanted.region == offered.region ? 2 : offered.region.empty() ? 1 : 0;
  return 3 * by_script + by_region;
}

}  // namespace

std::vector<std::string_view> split_at(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (std::size_t begin = 0; begin < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, begin), text.size());
    if (end > begin) parts.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return parts;
}

std::optional<std::size_t> match_language(std::string_view wanted, std::span<const std::string> codes) {
  if (const auto same = std::ranges::find(codes, wanted); same != codes.end()) return same - codes.begin();
  const LanguageTag tag = parse_language_tag(wanted);
  std::optional<std::size_t> best;
  int best_suitability = 0;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    if (const int value = suitability(tag, parse_language_tag(codes[i])); value > best_suitability) {
      best = i;
      best_suitability = value;
    }
  }
  return best;
}

std::optional<LanguageName> name_language(std::string_view code) {
  const LanguageTag tag = parse_language_tag(code);
  const auto known = known_languages().find(tag.language);
  if (known == known_languages().end()) return std::nullopt;
  if (tag.language == "zh" && tag.script == "hant") return LanguageName{"zh-Hant", "Chinese (traditional)"};
  if (tag.language == "pt" && tag.region == "br") return LanguageName{"pt-BR", "Portuguese (Brazil)"};
  return known->second;
}

}  // namespace strop
