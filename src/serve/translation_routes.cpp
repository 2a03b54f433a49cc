#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "base/error.h"
#include "models/generation_config.h"
#include "serve/routes.h"
#include "serve/translation_request.h"
#include "text/utf8.h"
#include "translate/detect_language.h"

namespace strop::serve {
namespace {

constexpr std::string_view kDownloadPath = "/download_file/";

// A list if the request's field was one.
Report shaped_like(const Json& field, const std::vector<Report>& items) {
  return field.is_array() ? Report::list(items) : items.front();
}

// A form has only strings.
int count_alternatives(const Json& field) {
  if (!field.is_string()) return field.integer_or(0, 0, kMostBeams - 1);
  const std::string& digits = field.string();
  int count = 0;
  const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), count).ptr;
  if (end != digits.data() + digits.size() || digits.size() > 2 || count < 0 || count >= kMostBeams)
    field.reject(fmt::format("must be an integer from 0 to {}", kMostBeams - 1));
  return count;
}

bool asks_for_html(const Json& field) {
  const std::string format = field.string_or("");
  if (!format.empty() && format != "text" && format != "html") field.reject("must be text or html");
  return format == "html";
}

const ServedModel& use_translator(Call& call, const Json& arguments) {
  return call.use_model(arguments["model"].string_or(""), kTranslators);
}

// For the routes that run no model.
const ModelListing& listed_translator(const Call& call) {
  const auto field = std::ranges::find(call.request.fields, "model", &Fields::value_type::first);
  return call.engine.catalog.find(field == call.request.fields.end() ? "" : field->second, kTranslators);
}

template <class Result>
void count_tokens_of(const Result& translation, Tally& tally) {
  tally.prompt_tokens += translation.source_tokens;
  tally.output_tokens += translation.output_tokens;
}

// The texts of one LibreTranslate request, and what has become of them.
class LibreBatch {
 public:
  explicit LibreBatch(Call& call)
      : call_(call),
        arguments_(read_translation_arguments(call)),
        served_(use_translator(call, arguments_)),
        alternatives_(count_alternatives(arguments_["alternatives"])) {
    for (std::string& text : texts_in(arguments_["q"])) results_.push_back({.text = std::move(text)});
    if (asks_for_html(arguments_["format"])) {
      translate_pages();
    } else {
      translate_texts();
    }
  }

  Reply reply() const {
    std::vector<Report> texts;
    std::vector<Report> alternatives;
    for (const Translation& result : results_) {
      texts.emplace_back(result.text);
      alternatives.push_back(Report::list(result.alternatives));
    }
    const Json shape = arguments_["q"];
    Report record = Report::record().add("translatedText", shaped_like(shape, texts));
    if (!detected_.empty()) record.add("detectedLanguage", shaped_like(shape, detected_));
    if (alternatives_ > 0) record.add("alternatives", shaped_like(shape, alternatives));
    return losses_.reply_listing_them(std::move(record));
  }

 private:
  // The options for each source language are kept once, since they may hold a large glossary.
  struct Group {
    TranslateOptions options;
    std::vector<std::size_t> indexes;
  };

  void assign(std::size_t index, std::string_view text) {
    call_.request.poll();
    LanguageChoice choice = choose_languages(served_.listing, arguments_, text);
    if (choice.detected) detected_.push_back(std::move(*choice.detected));
    if (choice.is_in_target) return;
    choice.options.alternatives = alternatives_;
    groups_.try_emplace(choice.options.from, Group{.options = choice.options}).first->second.indexes.push_back(index);
  }

  void translate_texts() {
    for (std::size_t i = 0; i < results_.size(); ++i) assign(i, results_[i].text);
    call_.admit();
    for (const auto& [source, group] : groups_) {
      std::vector<std::string> texts;
      for (const std::size_t index : group.indexes) texts.push_back(results_[index].text);
      std::vector<Translation> translations = translate(served_.model, texts, group.options, call_.request.poll);
      for (std::size_t i = 0; i < texts.size(); ++i) results_[group.indexes[i]] = std::move(translations[i]);
    }
    for (std::size_t i = 0; i < results_.size(); ++i) {
      losses_.add(i, results_[i]);
      count_tokens_of(results_[i], call_.tally);
    }
  }

  void translate_pages() {
    // Parsing takes time and memory too.
    call_.admit();
    std::vector<TranslatableDocument> pages;
    for (std::size_t i = 0; i < results_.size(); ++i) {
      pages.emplace_back(results_[i].text, DocumentFormat::kHtml, "q");
      assign(i, pages.back().plain_text());
    }
    for (const auto& [source, group] : groups_) {
      for (const std::size_t index : group.indexes) {
        DocumentTranslation page = pages[index].translate(served_.model, group.options, call_.request.poll);
        losses_.add(index, page);
        count_tokens_of(page, call_.tally);
        results_[index].text = std::move(page.text);
      }
    }
  }

  Call& call_;
  Json arguments_;
  const ServedModel& served_;
  int alternatives_;
  std::vector<Translation> results_;  ///< each holds its source until it is translated
  std::vector<Report> detected_;
  std::map<std::string, Group> groups_;
  Losses losses_;
};

// All but letters, digits and `kept`.
std::string percent_encoded(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_plain = (byte < 0x80 && std::isalnum(byte) != 0) || kept.find(c) != std::string_view::npos;
    result += is_plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return result;
}

// Without its folders, and short enough for a header.
std::filesystem::path name_of_upload(const Upload& upload) {
  constexpr std::size_t kLongestName = 255;
  const std::string name = repair_utf8(upload.file_name.substr(upload.file_name.find_last_of("/\\") + 1));
  if (name.size() > kLongestName) fail("the file's name has more than {} bytes. Shorten it", kLongestName);
  return printable(name);
}

Report language_report(const LanguageName& language) {
  return Report::record().add("code", language.code).add("name", language.name);
}

}  // namespace

Reply libre_translate(Call& call) { return LibreBatch(call).reply(); }

Reply libre_translate_file(Call& call) {
  const Request& request = call.request;
  const Json arguments = read_translation_arguments(call);
  const auto upload = std::ranges::find(request.files, "file", &Upload::field);
  if (upload == request.files.end()) fail("file is missing. Send it in a multipart form, with its name");
  const std::filesystem::path name = name_of_upload(*upload);
  const std::string extension = name.extension();
  const auto format = extension.empty() ? std::nullopt : document_format_named(extension.substr(1));
  if (!format) fail("the file's name must end in one of {}", fmt::join(document_extensions(), " "));

  const ServedModel& served = use_translator(call, arguments);
  call.admit();
  const TranslatableDocument document(upload->bytes, *format, name);
  const LanguageChoice choice = choose_languages(served.listing, arguments, document.plain_text());
  DocumentTranslation result = choice.is_in_target ? DocumentTranslation{.text = upload->bytes}
                                                   : document.translate(served.model, choice.options, request.poll);
  Losses losses;
  losses.add(0, result);
  count_tokens_of(result, call.tally);

  const std::optional<LanguageName> target =
      name_language(arguments["target"].string_or(served.listing.translation.to));
  const std::string new_name =
      fmt::format("{}_{}{}", name.stem().string(), target ? target->code : "translated", extension);
  const std::string key = call.engine.downloads.add({.name = new_name, .bytes = std::move(result.text)});
  // Some clients name the file after its address.
  const char* scheme = request.is_https ? "https://" : "http://";
  const std::string host = request.host.empty() ? "" : scheme + percent_encoded(request.host, "-._:[]");
  Report record = Report::record().add(
      "translatedFileUrl", fmt::format("{}{}{}.{}", host, kDownloadPath, key, percent_encoded(new_name, "-._")));
  if (choice.detected) record.add("detectedLanguage", *choice.detected);
  return losses.reply_listing_them(std::move(record));
}

Reply libre_download(Call& call) {
  const std::string_view name = std::string_view(call.request.path).substr(kDownloadPath.size());
  const std::shared_ptr<const Downloads::File> file = call.engine.downloads.find(name.substr(0, name.find('.')));
  if (!file) throw Refusal(404, "unknown_url", "there is no such file, or it has expired. Translate it again");
  const std::string spelled = percent_encoded(file->name, "-._");
  // A browser must save a page, and not run it as one of this server's.
  return {
      .content_type = "application/octet-stream",
      .body = file->bytes,
      .headers = {{"Content-Disposition", fmt::format("attachment; filename=\"{0}\"; filename*=UTF-8''{0}", spelled)},
                  {"X-Content-Type-Options", "nosniff"},
                  {"Cache-Control", "no-store"}}};
}

Reply libre_detect(Call& call) {
  const Json arguments = read_translation_arguments(call);
  if (!can_detect_languages()) throw Refusal(501, "not_implemented", "this build has no CLD2 to detect languages with");
  Report result = Report::list();
  const std::vector<DetectedLanguage> found =
      detect_languages(fmt::format("{}", fmt::join(texts_in(arguments["q"]), "\n")));
  for (const DetectedLanguage& language : found) result.push(detection_report(language.code, language.confidence));
  // Clients read the first entry without looking.
  if (found.empty())
    result.push(detection_report(default_source(listed_translator(call)).value_or(LanguageName{.code = "en"}).code, 0));
  return reply_with(result);
}

Reply libre_languages(Call& call) {
  const ModelListing& listing = listed_translator(call);
  const std::vector<std::string> sources = offered_sources(listing);
  const std::vector<std::string> targets = offered_targets(listing);
  std::vector<LanguageName> all;
  for (std::size_t i = 0; i < sources.size(); ++i) all.push_back(listed_language(sources, i));
  Report target_codes = Report::list();
  for (std::size_t i = 0; i < targets.size(); ++i) {
    const LanguageName language = listed_language(targets, i);
    target_codes.push(language.code);
    if (std::ranges::count(all, language.code, &LanguageName::code) == 0) all.push_back(language);
  }
  Report result = Report::list();
  for (std::size_t i = 0; i < all.size(); ++i)
    result.push(language_report(all[i]).add("targets", i < sources.size() ? target_codes : Report::list()));
  return reply_with(result);
}

Reply libre_settings(Call& call) {
  const ModelListing& listing = listed_translator(call);
  constexpr int kTypingPauseMs = 500;
  const std::vector<std::string> targets = offered_targets(listing);
  const LanguageName source = default_source(listing).value_or(LanguageName{.code = "auto", .name = "Auto Detect"});
  const LanguageName target =
      targets.empty() ? LanguageName{.code = "en", .name = "English"}
                      : listed_language(targets, match_language(listing.translation.to, targets).value_or(0));
  const bool needs_key = call.engine.options.api_key.has_value();
  return reply_with(
      Report::record()
          .add("apiKeys", needs_key)
          .add("keyRequired", needs_key)
          .add("charLimit", -1)
          .add("frontendTimeout", kTypingPauseMs)
          .add("suggestions", false)
          .add("filesTranslation", true)
          .add("supportedFilesFormat", Report::list(document_extensions()))
          .add("language",
               Report::record().add("source", language_report(source)).add("target", language_report(target))));
}

Reply sugoi(Call& call) {
  const Json arguments = read_translation_arguments(call);
  const std::string& message = arguments["message"].string();
  if (message == "check if server is ready") return reply_with(true);
  const bool is_batch = message == "translate batch";
  if (!is_batch && message != "translate sentences")
    arguments["message"].reject(R"(must be "translate sentences", "translate batch" or "check if server is ready")");
  // Some clients send the batch's first text as the content too.
  const bool has_batch = is_batch && (!arguments["batch"].is_null() || arguments["content"].is_null());
  const Json field = arguments[has_batch ? "batch" : "content"];
  const std::vector<std::string> sources = texts_in(field);
  const ServedModel& served = use_translator(call, arguments);
  call.admit();
  std::vector<Report> texts;
  Losses losses;
  for (const Translation& translation :
       translate(served.model, sources, served.listing.translate_options(), call.request.poll)) {
    losses.add(texts.size(), translation);
    count_tokens_of(translation, call.tally);
    texts.emplace_back(translation.text);
  }
  return losses.reply(has_batch ? Report::list(texts) : shaped_like(field, texts));
}

}  // namespace strop::serve
