#include "serve/translation_request.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/json_writer.h"
#include "text/utf8.h"
#include "translate/source_language.h"

namespace strop::serve {
namespace {

std::vector<std::string> offered(const std::vector<std::string>& known, const std::string& label) {
  return known.empty() && !label.empty() && label != "auto" ? std::vector{label} : known;
}

void choose_language(const Json& field, const std::vector<std::string>& known, const std::string& label,
                     std::string& choice) {
  const std::string wanted = field.string_or("");
  if (wanted.empty() || wanted == "auto") return;
  if (!known.empty()) {
    choice = wanted;
  } else if (const auto labels = offered(known, label); !labels.empty() && !match_language(wanted, labels)) {
    field.reject(fmt::format("must be {}, found \"{:.40}\"", label, wanted));
  }
}

void choose_detected_source(const ModelListing& listing, const std::string& target, std::string_view text,
                            LanguageChoice& choice) {
  const std::vector<std::string> sources = offered_sources(listing);
  const std::optional<LanguageName> usual = default_source(listing);
  const DetectedSource found = detect_source(text, sources, usual ? usual->code : "", target);
  choice.detected = detection_report(usual ? usual->code : "en", 0);
  if (!found.language) return;
  choice.detected = detection_report(found.index ? listed_language(sources, *found.index).code : found.language->code,
                                     found.language->confidence);
  choice.is_in_target = found.is_in_target;
  if (found.index && !found.is_usual && !listing.known_languages.sources.empty())
    choice.options.from = sources[*found.index];
}

}  // namespace

Json read_translation_arguments(const Call& call) {
  const Request& request = call.request;
  std::map<std::string, std::vector<std::string>> fields;
  for (const auto& [name, value] : request.fields) {
    if (!is_utf8(name) || !is_utf8(value)) fail("a field of the form is not UTF-8. Convert it before encoding it");
    fields[name].push_back(value);
  }
  Report form = Report::record();
  for (const auto& [name, values] : fields)
    form.add(name, values.size() == 1 ? Report(values[0]) : Report::list(values));
  Json arguments = parse_body(request.body.empty() ? compact_json(form) : request.body);
  authorize(call.engine.options, request,
            arguments["api_key"].string_or(fields.contains("api_key") ? fields["api_key"][0] : ""));
  return arguments;
}

std::vector<std::string> texts_in(const Json& field) {
  if (!field.is_array()) return {field.string()};
  std::vector<std::string> texts;
  for (std::size_t i = 0; i < field.size(); ++i) texts.push_back(field.at(i).string());
  return texts;
}

std::vector<std::string> offered_sources(const ModelListing& listing) {
  return offered(listing.known_languages.sources, listing.translation.from);
}

std::vector<std::string> offered_targets(const ModelListing& listing) {
  return offered(listing.known_languages.targets, listing.translation.to);
}

// Clients know languages by their short codes. Where two of the model's share one, the other keeps its own.
LanguageName listed_language(const std::vector<std::string>& codes, std::size_t index) {
  LanguageName language = name_language(codes[index]).value_or(LanguageName{codes[index], codes[index]});
  if (match_language(language.code, codes) != index) language.code = codes[index];
  return language;
}

std::optional<LanguageName> default_source(const ModelListing& listing) {
  const std::vector<std::string> sources = offered_sources(listing);
  const auto index = sources.size() == 1 ? 0 : match_language(listing.translation.from, sources);
  return index ? std::optional(listed_language(sources, *index)) : std::nullopt;
}

LanguageChoice choose_languages(const ModelListing& listing, const Json& arguments, std::string_view text) {
  const TranslateOptions& labels = listing.translation;
  LanguageChoice choice{.options = listing.translate_options()};
  choose_language(arguments["source"], listing.known_languages.sources, labels.from, choice.options.from);
  choose_language(arguments["target"], listing.known_languages.targets, labels.to, choice.options.to);
  if (arguments["source"].string_or("") == "auto") {
    const std::string target = known_target(listing.known_languages, choice.options);
    choose_detected_source(listing, target.empty() ? arguments["target"].string_or(labels.to) : target, text, choice);
  }
  return choice;
}

Report detection_report(const std::string& code, int confidence) {
  return Report::record().add("confidence", static_cast<double>(confidence)).add("language", code);
}

void Losses::add(Report place, int incomplete_sentences, int unknown_characters) {
  if (incomplete_sentences == 0 && unknown_characters == 0) return;
  incomplete_sentences_ += incomplete_sentences;
  unknown_characters_ += unknown_characters;
  list_.push(place.add("incomplete_sentences", incomplete_sentences).add("unknown_characters", unknown_characters));
}

void Losses::add(std::size_t index, const Translation& translation) {
  add(Report::record().add("index", index), translation.incomplete_sentences, translation.unknown_characters);
}

void Losses::add(std::size_t index, const DocumentTranslation& translation) {
  for (const DocumentLoss& loss : translation.losses) {
    add(Report::record().add("index", index).add("line", loss.line), loss.untranslated ? 1 : loss.incomplete_sentences,
        loss.unknown_characters);
  }
}

Reply Losses::reply(const Report& body) const {
  Reply result = reply_with(body);
  if (incomplete_sentences_ == 0 && unknown_characters_ == 0) return result;
  result.headers = {{"Strop-Incomplete-Sentences", std::to_string(incomplete_sentences_)},
                    {"Strop-Unknown-Characters", std::to_string(unknown_characters_)},
                    {"Access-Control-Expose-Headers", "Strop-Incomplete-Sentences, Strop-Unknown-Characters"}};
  return result;
}

Reply Losses::reply_listing_them(Report record) const {
  if (incomplete_sentences_ > 0 || unknown_characters_ > 0) record.add("losses", list_);
  return reply(record);
}

}  // namespace strop::serve
