#include "strop/translate.h"

#include "base/error.h"
#include "generate/model_state.h"
#include "generate/search.h"
#include "models/generation_config.h"
#include "text/utf8.h"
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
  TranslationJob job(translator, options, poll);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    check_marked_text(texts[i], i + 1);
    job.add(texts[i].text, texts[i].spans);
  }
  return job.run();
}

Languages languages(const Model& model) {
  const Model::State& state = model.state();
  return state.codec ? state.codec->languages() : Languages{};
}

}  // namespace strop
