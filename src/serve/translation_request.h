#pragma once

#include "serve/call.h"
#include "strop/translate_document.h"
#include "text/languages.h"

// What the LibreTranslate and Sugoi routes share.
namespace strop::serve {

/// A JSON body, or else the fields of a form, where a repeated name makes a list. Checks the key.
Json read_translation_arguments(const Call& call);
/// Of a string, or of a list of them.
std::vector<std::string> texts_in(const Json& field);

/// The model's languages on one side. If it names none, the one that the server was told.
std::vector<std::string> offered_sources(const ModelListing& listing);
std::vector<std::string> offered_targets(const ModelListing& listing);
/// As clients know it.
LanguageName listed_language(const std::vector<std::string>& codes, std::size_t index);
/// What a request that names none gets; nothing if the server cannot tell.
std::optional<LanguageName> default_source(const ModelListing& listing);

/// How to translate one text of a request.
struct LanguageChoice {
  TranslateOptions options;
  std::optional<Report> detected;  ///< if the source is "auto"
  bool is_in_target = false;       ///< so it comes back as it is
};
/// From the arguments "source" and "target".
LanguageChoice choose_languages(const ModelListing& listing, const Json& arguments, std::string_view text);
Report detection_report(const std::string& code, int confidence);

/// What a request's translations lack.
class Losses {
 public:
  /// `index` is the text's place in the request.
  void add(std::size_t index, const Translation& translation);
  void add(std::size_t index, const DocumentTranslation& translation);

  /// Has the losses in its headers, if there are any.
  Reply reply(const Report& body) const;
  /// Has them as a member of the record too.
  Reply reply_listing_them(Report record) const;

 private:
  void add(Report place, int incomplete_sentences, int unknown_characters);

  Report list_ = Report::list();
  int incomplete_sentences_ = 0;
  int unknown_characters_ = 0;
};

}  // namespace strop::serve
