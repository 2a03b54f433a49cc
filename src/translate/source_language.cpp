#include "translate/source_language.h"

#include <algorithm>

#include "base/error.h"
#include "base/report.h"
#include "text/languages.h"

namespace strop {
namespace {

bool is_same_language(std::string_view wanted, const std::string& code) {
  return match_language(wanted, {&code, 1}).has_value();
}

// The detector is certain of a neighbour for text in a language that it lacks or confuses, such as Asturian or Bosnian.
bool is_told_apart(const std::string& language) {
  constexpr std::string_view kDistinct = "ar de el en es fi fr he hu it ja ko nl pl pt ro ru sv th tr uk vi zh";
  return std::ranges::any_of(split_at(kDistinct, " "),
                             [&](std::string_view code) { return is_same_language(code, language); });
}

// The model's default or, for a T5 with tasks from several languages and so no default, the first that has the target.
std::string first_usable_source(const TextCodec& codec, const TranslateOptions& options,
                                std::vector<std::string> sources) {
  sources.insert(sources.begin(), "");
  for (const std::string& source : sources) {
    try {
      codec.encode("", {.prefix = options.prefix, .from = source, .to = options.to});
      return source;
    } catch (const Error&) {
      continue;  // If none will do, translating reports why.
    }
  }
  return "";
}

}  // namespace

// A few words are often misjudged, so only a long text overrules the usual source or is turned down.
DetectedSource detect_source(std::string_view text, std::span<const std::string> sources, std::string_view usual,
                             std::string_view target) {
  const std::vector<DetectedLanguage> found = detect_languages(text);
  if (found.empty()) return {};
  const DetectedLanguage& best = found.front();
  const std::optional<std::size_t> index = match_language(best.code, sources);
  const bool is_usual = is_same_language(best.code, std::string(usual));
  const bool is_unread = !index && !sources.empty();
  if (!best.is_certain && !is_usual && (!usual.empty() || is_unread)) return {};
  const std::optional<LanguageName> named_target = name_language(target);
  const bool is_in_target = best.is_certain && named_target && named_target->code == best.code;
  if (is_unread && !is_in_target) {
    fail("the text \"{:.40}\" is in {}, which the model does not translate from. If that is wrong, name the source",
         printable(text.substr(0, text.find('\n'))),
         name_language(best.code).value_or(LanguageName{.name = best.code}).name);
  }
  return {.language = best, .index = index, .is_usual = is_usual, .is_in_target = is_in_target};
}

std::string known_target(const Languages& languages, const TranslateOptions& options) {
  // A prefix may ask for anything.
  const bool has_one = languages.targets.size() == 1 && options.prefix.empty();
  return options.to.empty() && has_one ? languages.targets.front() : options.to;
}

SourceChooser::SourceChooser(const TextCodec& codec, const TranslateOptions& options)
    : is_auto_(options.from == "auto"), fallback_(options.from) {
  if (is_auto_ && !can_detect_languages()) fail("this build has no CLD2 to detect languages with. Name the source");
  if (const std::string assumed = codec.default_source(); options.from.empty() && is_told_apart(assumed)) {
    assumed_ = assumed;
  }
  if (!reads_texts()) return;
  Languages languages = codec.languages();
  target_ = known_target(languages, options);
  sources_ = std::move(languages.sources);
  if (is_auto_) fallback_ = first_usable_source(codec, options, sources_);
}

std::optional<std::string> SourceChooser::choose(std::string_view text) const {
  if (is_auto_) {
    const DetectedSource found = detect_source(text, sources_, sources_.size() == 1 ? sources_.front() : "", target_);
    if (found.is_in_target) return std::nullopt;
    return found.index && !found.is_usual ? sources_[*found.index] : fallback_;
  }
  if (assumed_.empty()) return fallback_;
  const std::vector<DetectedLanguage> found = detect_languages(text);
  if (found.empty() || !found.front().is_certain || is_same_language(found.front().code, assumed_)) return fallback_;
  const std::optional<std::size_t> index = match_language(found.front().code, sources_);
  return index ? sources_[*index] : fallback_;
}

}  // namespace strop
