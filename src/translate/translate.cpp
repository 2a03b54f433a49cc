#include "strop/translate.h"

#include <fmt/ranges.h>

#include <map>

#include "base/error.h"
#include "generate/model_state.h"
#include "generate/search.h"
#include "models/generation_config.h"
#include "text/utf8.h"
#include "translate/passages.h"
#include "translate/source_language.h"
#include "translate/translation_job.h"

namespace strop {
namespace {

TranslationModel translation_model(const Model& model, const Poll& poll) {
  const Model::State& state = model.state();
  const ModelGraph& graph = state.encoder_decoder();
  return {.codec = state.text_codec(),
          .settings = graph.search,
          .source_positions = static_cast<std::size_t>(graph.encoder->dimensions.context_length),
          .search = [&model, &poll](const SearchSettings& settings, const std::vector<SearchRequest>& requests) {
            return search(model, settings, requests, poll);
          }};
}

void check_translate_options(const TranslateOptions& options) {
  if (options.beams < 0 || options.beams > kMostBeams) {
    fail("beams must be from 1 to {}, found {}", kMostBeams, options.beams);
  }
  if (options.alternatives < 0 || options.alternatives >= kMostBeams) {
    fail("alternatives must be from 0 to {}, found {}", kMostBeams - 1, options.alternatives);
  }
  if (options.max_tokens < 0) fail("max_tokens must be 1 or more, found {}", options.max_tokens);
  if (!is_utf8(options.prefix)) fail("the prefix is not UTF-8. Convert it, for example with iconv");
}

void check_marked_text(const MarkedText& marked, std::size_t number) {
  const std::string& text = marked.text;
  if (!is_utf8(text)) fail("text {} is not UTF-8. Convert it, for example with iconv", number);
  std::size_t previous_end = 0;
  for (const ProtectedSpan& span : marked.spans) {
    if (span.begin < previous_end || span.begin >= span.end || span.end > text.size() ||
        is_continuation_byte(text[span.begin]) || is_continuation_byte(text[span.end])) {
      fail("text {}: the span from byte {} to {} must hold whole characters of the text, after the span before it",
           number, span.begin, span.end);
    }
    previous_end = span.end;
  }
}

std::string without_spans(const MarkedText& text) {
  return fmt::format("{}", fmt::join(documents::stretches_of(text), " "));
}

}  // namespace

std::vector<Translation> translate(const Model& model, std::span<const std::string> texts,
                                   const TranslateOptions& options, const Poll& poll) {
  std::vector<MarkedText> marked;
  marked.reserve(texts.size());
  for (const std::string& text : texts) marked.push_back({.text = text});
  return translate_marked(model, marked, options, poll);
}

std::vector<Translation> translate_marked(const Model& model, std::span<const MarkedText> texts,
                                          const TranslateOptions& options, const Poll& poll) {
  check_translate_options(options);
  const TranslationModel translator = translation_model(model, poll);
  const SourceChooser chooser(translator.codec, options);
  std::vector<Translation> results(texts.size());
  // The fallback's job runs even without texts, since it checks the options.
  std::map<std::string, std::vector<std::size_t>> by_source{{chooser.fallback(), {}}};
  for (std::size_t i = 0; i < texts.size(); ++i) {
    if (poll) poll();
    check_marked_text(texts[i], i + 1);
    const std::optional<std::string> source =
        chooser.reads_texts() ? chooser.choose(without_spans(texts[i])) : chooser.fallback();
    if (source) {
      by_source[*source].push_back(i);
    } else {
      results[i] = {.text = texts[i].text, .spans = texts[i].spans};
    }
  }
  TranslateOptions settings = options;
  for (const auto& [source, indexes] : by_source) {
    settings.from = source;
    TranslationJob job(translator, settings, poll);
    for (const std::size_t index : indexes) job.add(texts[index].text, texts[index].spans);
    std::vector<Translation> translations = job.run();
    for (std::size_t i = 0; i < indexes.size(); ++i) results[indexes[i]] = std::move(translations[i]);
  }
  return results;
}

Languages languages(const Model& model) {
  const Model::State& state = model.state();
  return state.codec ? state.codec->languages() : Languages{};
}

}  // namespace strop
