#include "serve/translation_request.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/json_writer.h"
#include "text/utf8.h"
#include "translate/detect_language.h"

namespace strop::serve {
namespace {

std::vector<std::string> offered(const std::vector<std::string>& known, const std::string& label) {
  return known.empty() && !label.empty() ? std::vector{label} : known;
}

void choose_language(const Json& field, const std::vector<std::string>& known, const std::string& label,
                     std::string& choice) {
  const std::string wanted = field.string_or("");
  if (wanted.empty() || wanted == "auto") return;
  if (!known.empty()) {
    choice = wanted;
  } else if (!label.empty() && !match_language(wanted, offered(known, label))) {
    field.reject(fmt::format("must be {}, found \"{:.40}\"", label, wanted));
  }
}

// A few words are often misjudged, so only a long text overrules the server's own source or is turned down.
void detect_source(const Engine& engine, const std::string& target, std::string_view text, LanguageChoice& choice) {
  const std::vector<std::string> sources = offered_sources(engine);
  const std::optional<LanguageName> usual = default_source(engine);
  choice.detected = detection_report(usual ? usual->code : "en", 0);
  const std::vector<DetectedLanguage> found = detect_languages(text);
  if (found.empty()) return;
  const DetectedLanguage& best = found.front();
  const std::optional<std::size_t> source = match_language(best.code, sources);
  const bool is_usual = usual && match_language(best.code, {&usual->code, 1});
  if (!best.is_certain && !is_usual && (usual || (!source && !sources.empty()))) return;
  choice.detected = detection_report(source ? listed_language(sources, *source).code : best.code, best.confidence);
  const std::optional<LanguageName> named_target = name_language(target);
  choice.is_in_target = best.is_certain && named_target && named_target->code == best.code;
  if (source && !is_usual && !engine.known_languages.sources.empty()) choice.options.from = sources[*source];
  if (!source && !sources.empty() && !choice.is_in_target) {
    fail("the text is in {}, which the model does not translate from. If that is wrong, name the source",
         name_language(best.code).value_or(LanguageName{.name = best.code}).name);
  }
}

}  // namespace

Json read_translation_arguments(const Engine& engine, const Request& request) {
  std::map<std::string, std::vector<std::string>> fields;
  for (const auto& [name, value] : request.fields) {
    if (!is_utf8(name) || !is_utf8(value)) fail("a field of the form is not UTF-8. Convert it before encoding it");
    fields[name].push_back(value);
  }
  Report form = Report::record();
  for (const auto& [name, values] : fields)
    form.add(name, values.size() == 1 ? Report(values[0]) : Report::list(values));
  Json arguments = parse_body(request.body.empty() ? compact_json(form) : request.body);
  engine.authorize(request, arguments["api_key"].string_or(fields.contains("api_key") ? fields["api_key"][0] : ""));
  return arguments;
}

std::vector<std::string> texts_in(const Json& field) {
  if (!field.is_array()) return {field.string()};
  std::vector<std::string> texts;
  for (std::size_t i = 0; i < field.size(); ++i) texts.push_back(field.at(i).string());
  return texts;
}

std::vector<std::string> offered_sources(const Engine& engine) {
  return offered(engine.known_languages.sources, engine.options.translation.from);
}

std::vector<std::string> offered_targets(const Engine& engine) {
  return offered(engine.known_languages.targets, engine.options.translation.to);
}

// Clients know languages by their short codes. Where two of the model's share one, the other keeps its own.
LanguageName listed_language(const std::vector<std::string>& codes, std::size_t index) {
  LanguageName language = name_language(codes[index]).value_or(LanguageName{codes[index], codes[index]});
  if (match_language(language.code, codes) != index) language.code = codes[index];
  return language;
}

std::optional<LanguageName> default_source(const Engine& engine) {
  const std::vector<std::string> sources = offered_sources(engine);
  const auto index = sources.size() == 1 ? 0 : match_language(engine.options.translation.from, sources);
  return index ? std::optional(listed_language(sources, *index)) : std::nullopt;
}

LanguageChoice choose_languages(const Engine& engine, const Json& arguments, std::string_view text) {
  const TranslateOptions& labels = engine.options.translation;
  LanguageChoice choice{.options = engine.translate_options()};
  choose_language(arguments["source"], engine.known_languages.sources, labels.from, choice.options.from);
  choose_language(arguments["target"], engine.known_languages.targets, labels.to, choice.options.to);
  if (arguments["source"].string_or("") == "auto")
    detect_source(engine, arguments["target"].string_or(labels.to), text, choice);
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
