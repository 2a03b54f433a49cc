#include "strop/translate.h"

#include <algorithm>

#include "base/error.h"
#include "generate/model_state.h"
#include "generate/search.h"
#include "models/generation_config.h"
#include "text/unicode.h"
#include "text/utf8.h"
#include "translate/sentences.h"

namespace strop {
namespace {

// Models are trained on sentences, and drop parts of a longer text even if it fits their positions.
constexpr std::size_t kLongestSentence = 200;

// Chinese and Japanese, and their punctuation.
bool is_written_without_spaces(char32_t code) {
  return (code >= 0x2E80 && code <= 0x312F) || (code >= 0x3190 && code <= 0x9FFF) ||
         (code >= 0xF900 && code <= 0xFAFF) || (code >= 0xFF00 && code <= 0xFF9F) ||
         (code >= 0x20000 && code <= 0x3FFFF);
}

// The output's script decides about the space between sentences, since the source's may have none.
void append_sentence(std::string& text, std::string sentence) {
  if (sentence.empty()) return;
  // One line in is one line out.
  std::ranges::replace_if(
      sentence, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  if (!text.empty()) {
    std::size_t end = text.size();
    std::size_t start = 0;
    const auto needs_space = [](char32_t code) { return !is_whitespace(code) && !is_written_without_spaces(code); };
    if (needs_space(previous_char(text, end)) && needs_space(next_char(sentence, start))) text += ' ';
  }
  text += sentence;
}

// Cuts texts into the requests of one search, and puts the results together again.
class Job {
 public:
  Job(const EncoderDecoder& model, const TextCodec& codec, const TranslateOptions& options, const Poll& poll)
      : settings_(model.model().search),
        codec_(codec),
        options_(options),
        poll_(poll),
        bare_(codec.encode("", options).ids),
        most_tokens_(model.source_dimensions().context_length) {
    if (bare_.size() >= most_tokens_) {
      fail("the prefix and the special tokens take {} of the encoder's {} positions. Shorten the prefix", bare_.size(),
           most_tokens_);
    }
    if (options.split_sentences) most_tokens_ = std::min(most_tokens_, bare_.size() + kLongestSentence);
  }

  void add(std::string_view text) {
    results_.emplace_back();
    while (true) {
      const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
      add_line(line);
      if (line.size() == text.size()) return;
      parts_.push_back({results_.size() - 1, text[line.size()]});
      text.remove_prefix(line.size() + 1);
    }
  }

  std::vector<SearchRequest> take_requests() { return std::move(requests_); }

  std::vector<Translation> assemble(std::span<const SearchResult> outputs) && {
    auto output = outputs.begin();
    for (const Part& part : parts_) {
      Translation& result = results_[part.text];
      if (part.line_end) {
        result.text += *part.line_end;
        continue;
      }
      append_sentence(result.text, codec_.decode(output->ids));
      result.output_tokens += static_cast<int>(output->ids.size());
      if (output->finish_reason != FinishReason::kStop) result.finish_reason = output->finish_reason;
      ++output;
    }
    return std::move(results_);
  }

 private:
  struct Part {
    std::size_t text;
    std::optional<char> line_end;  ///< without one, the part is the next request
  };

  void add_line(std::string_view line) {
    line.remove_prefix(skip_whitespace(line, 0));
    tag_ = line.substr(0, codec_.language_tag_size(line));
    line.remove_prefix(tag_.size());
    if (!tag_.empty()) tag_ += ' ';
    if (options_.split_sentences) {
      for (const std::string_view sentence : split_sentences(line)) add_sentence(sentence);
      return;
    }
    line.remove_prefix(skip_whitespace(line, 0));
    if (!line.empty()) add_sentence(line.substr(0, skip_whitespace_backward(line, line.size())));
  }

  void add_sentence(std::string_view sentence) {
    if (poll_) poll_();
    TextCodec::Source source = codec_.encode(tag_ + std::string(sentence), options_);
    // The model would invent a translation of characters that the tokenizer drops.
    if (source.ids == bare_) return;
    if (source.ids.size() > most_tokens_) {
      const std::vector<std::string_view> halves = halve_sentence(sentence);
      // A single character that does not fit is left for the search to refuse.
      if (halves.size() > 1) {
        for (const std::string_view half : halves) add_sentence(half);
        return;
      }
    }
    const int tokens = static_cast<int>(source.ids.size());
    results_.back().source_tokens += tokens;
    parts_.push_back({results_.size() - 1});
    requests_.push_back(
        {std::move(source.ids), cap(tokens), source.forced_bos ? source.forced_bos : settings_.forced_bos});
  }

  int cap(int source_tokens) const {
    if (options_.max_tokens != 0) return options_.max_tokens;
    const int by_source = std::max(3 * source_tokens + 10, settings_.min_tokens + 1);
    return std::min(by_source, settings_.max_tokens.value_or(by_source));
  }

  const SearchSettings& settings_;
  const TextCodec& codec_;
  const TranslateOptions& options_;
  const Poll& poll_;
  std::vector<TokenId> bare_;  ///< the source of an empty text
  std::size_t most_tokens_;
  std::string tag_;  ///< names the language for every sentence of the line in hand
  std::vector<Part> parts_;
  std::vector<SearchRequest> requests_;
  std::vector<Translation> results_;
};

void check_translate_options(const TranslateOptions& options) {
  if (options.beams < 0 || options.beams > kMostBeams) {
    fail("beams must be from 1 to {}, found {}", kMostBeams, options.beams);
  }
  if (options.max_tokens < 0) fail("max_tokens must be 1 or more, found {}", options.max_tokens);
  if (!is_utf8(options.prefix)) fail("the prefix is not UTF-8. Convert it, for example with iconv");
}

}  // namespace

std::vector<Translation> translate(const Model& model, std::span<const std::string> texts,
                                   const TranslateOptions& options, const Poll& poll) {
  check_translate_options(options);
  Model::State& state = model.state();
  EncoderDecoder& runner = state.encoder_decoder();
  Job job(runner, state.text_codec(), options, poll);
  for (std::size_t i = 0; i < texts.size(); ++i) {
    if (!is_utf8(texts[i])) fail("text {} is not UTF-8. Convert it, for example with iconv", i + 1);
    job.add(texts[i]);
  }
  SearchSettings settings = runner.model().search;
  if (options.beams != 0) settings.beams = options.beams;
  auto turn = state.take_turn(poll);
  const std::vector<SearchResult> outputs = search(runner, settings, job.take_requests(), poll, &state.drafting);
  turn.unlock();
  return std::move(job).assemble(outputs);
}

std::vector<Translation> translate_marked(const Model& model, std::span<const MarkedText> texts,
                                          const TranslateOptions& options, const Poll& poll) {
  std::vector<Translation> results;
  for (const MarkedText& marked : texts) {
    Translation& result = results.emplace_back();
    const auto add_stretch = [&](std::size_t begin, std::size_t end) {
      const std::string stretch = marked.text.substr(begin, end - begin);
      const std::size_t first = skip_whitespace(stretch, 0);
      const Translation part = translate(model, {&stretch, 1}, options, poll).front();
      result.text += stretch.substr(0, first) + part.text;
      if (first < stretch.size()) result.text += stretch.substr(skip_whitespace_backward(stretch, stretch.size()));
      result.source_tokens += part.source_tokens;
      result.output_tokens += part.output_tokens;
      if (part.finish_reason != FinishReason::kStop) result.finish_reason = part.finish_reason;
    };
    std::size_t done = 0;
    for (const ProtectedSpan& span : marked.spans) {
      add_stretch(done, span.begin);
      result.spans.push_back({result.text.size(), result.text.size() + span.end - span.begin, span.kind});
      result.text += marked.text.substr(span.begin, span.end - span.begin);
      done = span.end;
    }
    add_stretch(done, marked.text.size());
  }
  return results;
}

Languages languages(const Model& model) {
  const Model::State& state = model.state();
  return state.codec ? state.codec->languages() : Languages{};
}

}  // namespace strop
