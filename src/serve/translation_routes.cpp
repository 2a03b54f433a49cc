#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/json_quote.h"
#include "serve/engine.h"
#include "text/languages.h"
#include "text/utf8.h"

namespace strop::serve {
namespace {

// A JSON body, or else the fields of a form, where a repeated name makes a list.
Json read_arguments(const Engine& engine, const Request& request) {
  std::map<std::string, std::vector<std::string>> fields;
  for (const auto& [name, value] : request.fields) {
    if (!is_utf8(name) || !is_utf8(value)) fail("a field of the form is not UTF-8. Convert it before encoding it");
    fields[name].push_back(value);
  }
  std::string form;
  for (const auto& [name, values] : fields) {
    form += (form.empty() ? "" : ",") + json_quote(name) + ":" +
            to_json(values.size() == 1 ? Report(values[0]) : Report::list(values));
  }
  Json arguments = parse_body(request.body.empty() ? "{" + form + "}" : request.body);
  engine.authorize(request, arguments["api_key"].string_or(fields.contains("api_key") ? fields["api_key"][0] : ""));
  return arguments;
}

// The result is a string or a list, as `texts` is.
Report translate_texts(Engine& engine, const Request& request, const Json& texts, const TranslateOptions& options) {
  std::vector<std::string> sources;
  if (!texts.is_array()) sources.push_back(texts.string());
  for (std::size_t i = 0; texts.is_array() && i < texts.size(); ++i) sources.push_back(texts.at(i).string());
  request.admit();
  const std::vector<Translation> translations = translate(engine.model, sources, options, request.poll);
  if (!texts.is_array()) return translations.front().text;
  Report results = Report::list();
  for (const Translation& translation : translations) results.push(translation.text);
  return results;
}

// The model's languages on one side; if it names none, the one that the server was told.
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

// Clients know languages by their short codes. Where two of the model's share one, the other keeps its own.
LanguageName listed_language(const std::vector<std::string>& codes, std::size_t index) {
  LanguageName language = name_language(codes[index]).value_or(LanguageName{codes[index], codes[index]});
  if (match_language(language.code, codes) != index) language.code = codes[index];
  return language;
}

}  // namespace

Reply libre_translate(Engine& engine, const Request& request) {
  const Json arguments = read_arguments(engine, request);
  if (arguments["format"].string_or("text") != "text")
    arguments["format"].reject("must be text; HTML is not supported");
  if (const Json count = arguments["alternatives"];
      !count.is_null() && count.dump() != "0" && count.dump() != "\"0\"") {
    count.reject("is not supported. Leave it out");
  }
  TranslateOptions options = engine.translate_options();
  choose_language(arguments["source"], engine.known_languages.sources, engine.options.translation.from, options.from);
  choose_language(arguments["target"], engine.known_languages.targets, engine.options.translation.to, options.to);
  return reply_with(Report::record().add("translatedText", translate_texts(engine, request, arguments["q"], options)));
}

Reply libre_languages(Engine& engine, const Request& /*request*/) {
  const std::vector<std::string> sources = offered(engine.known_languages.sources, engine.options.translation.from);
  const std::vector<std::string> targets = offered(engine.known_languages.targets, engine.options.translation.to);
  std::vector<LanguageName> all;
  for (std::size_t i = 0; i < sources.size(); ++i) all.push_back(listed_language(sources, i));
  Report target_codes = Report::list();
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const LanguageName language = listed_language(targets, i);
    target_codes.push(language.code);
    if (std::ranges::count(all, language.code, &LanguageName::code) == 0) all.push_back(language);
  }
  Report result = Report::list();
  for (std::size_t i = 0; i < all.size(); ++i) {
    result.push(Report::record()
                    .add("code", all[i].code)
                    .add("name", all[i].name)
                    .add("targets", i < sources.size() ? target_codes : Report::list()));
  }
  return reply_with(result);
}

Reply sugoi(Engine& engine, const Request& request) {
  const Json arguments = read_arguments(engine, request);
  const std::string& message = arguments["message"].string();
  if (message != "translate sentences" && message != "translate batch") {
    arguments["message"].reject("must be \"translate sentences\"");
  }
  return reply_with(translate_texts(engine, request, arguments["content"], engine.translate_options()));
}

}  // namespace strop::serve
