#include "tokenizer/decoder.h"

#include <charconv>
#include <optional>
#include <utility>

#include "text/pattern.h"
#include "text/utf8.h"
#include "tokenizer/byte_alphabet.h"
#include "tokenizer/step_config.h"

namespace strop {
namespace {

using DecoderStep = TextDecoder::Step;
using Tokens = TextDecoder::Tokens;

std::string joined(const Tokens& tokens) {
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

std::string replaced(std::string_view text, const Pattern& pattern, std::string_view content) {
  std::string result;
  replace_matches({text}, pattern, content, result);
  return result;
}

std::string take_front(std::string& text, std::size_t size) {
  std::string front = text.substr(0, size);
  text.erase(0, size);
  return front;
}

DecoderStep each_token(std::function<std::string(const std::string& token, bool first)> rewrite) {
  return [rewrite = std::move(rewrite), first = true](Tokens& tokens, bool) mutable {
    for (std::string& token : tokens) token = rewrite(token, std::exchange(first, false));
  };
}

DecoderStep byte_level() {
  return [bytes = std::string()](Tokens& tokens, bool last) mutable {
    for (const std::string& token : tokens) bytes += spelled_bytes(token);
    tokens = {repair_utf8(take_front(bytes, bytes.size() - (last ? 0 : incomplete_utf8_size(bytes))))};
  };
}

std::optional<char> fallback_byte(const std::string& token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

// A run of <0xNN> tokens that is not UTF-8 becomes one U+FFFD for each byte. A stream does not wait for a run to end,
// since a newline is such a token, so there the characters before the first bad byte survive.
DecoderStep byte_fallback() {
  return [run = std::string(), broken = false](Tokens& tokens, bool last) mutable {
    Tokens result;
    const auto flush = [&](bool run_ends) {
      const std::string bytes = take_front(run, run.size() - (run_ends ? 0 : incomplete_utf8_size(run)));
      broken = broken || !is_utf8(bytes);
      if (broken) {
        result.insert(result.end(), bytes.size(), std::string(kReplacementCharacter));
      } else if (!bytes.empty()) {
        result.push_back(bytes);
      }
      if (run_ends) broken = false;
    };
    for (std::string& token : tokens) {
      if (const std::optional<char> byte = fallback_byte(token)) {
        run += *byte;
      } else {
        flush(true);
        result.push_back(std::move(token));
      }
    }
    flush(last);
    tokens = std::move(result);
  };
}

// With `fused`, the tokens are parts of one long token, of which only the two ends are stripped.
DecoderStep strip(const Json& config, bool fused) {
  constexpr int kMaxCount = 1 << 16;
  const int start = config["start"].integer(0, kMaxCount);
  const int stop = config["stop"].integer(0, kMaxCount);
  return [mark = read_character(config["content"]), start, stop, fused, leading = start, held = std::string()](
             Tokens& tokens, bool) mutable {
    for (std::string& token : tokens) {
      if (!fused) leading = start;
      const std::string text = fused ? held + token : token;
      std::string_view kept = text;
      for (; leading > 0 && kept.starts_with(mark); --leading) kept.remove_prefix(mark.size());
      if (!kept.empty()) leading = 0;
      held.clear();
      for (int i = 0; i < stop && kept.ends_with(mark); ++i) {
        kept.remove_suffix(mark.size());
        held += mark;
      }
      token = kept;
    }
  };
}

// Replaces a literal in one long token that arrives in parts, holding back what may be the start of a match.
DecoderStep replace_across_parts(const std::string& literal, const std::string& content) {
  return
      [literal, content, pattern = literal_pattern(literal), text = std::string()](Tokens& tokens, bool last) mutable {
        text += joined(tokens);
        std::size_t settled = 0;
        pattern(text, [&](std::size_t, std::size_t end) { settled = end; });
        while (settled < text.size() && (last || !literal.starts_with(std::string_view(text).substr(settled))))
          ++settled;
        tokens = {replaced(take_front(text, settled), pattern, content)};
      };
}

DecoderStep metaspace(const Json& config, bool fused) {
  const bool prepends = read_prepend_scheme(config) != PrependScheme::kNever;
  return each_token([mark = literal_pattern(read_character(config["replacement"])), prepends, fused](
                        const std::string& token, bool first) {
    return replaced(token, mark, prepends && (first || fused) ? "" : " ");
  });
}

std::string without_spaces_before_punctuation(std::string text) {
  constexpr std::pair<const char*, const char*> kRules[] = {
      {" .", "."},   {" ?", "?"},           {" !", "!"},   {" ,", ","},     {" ' ", "'"},   {" n't", "n't"},
      {" 'm", "'m"}, {" do not", " don't"}, {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  for (const auto& [from, to] : kRules) text = replaced(text, literal_pattern(from), to);
  return text;
}

DecoderStep word_piece(const Json& config) {
  return each_token([prefix = config["prefix"].string(), cleanup = config["cleanup"].boolean()](
                        const std::string& token, bool first) {
    std::string text = token;
    if (!first) text = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    return cleanup ? without_spaces_before_punctuation(text) : text;
  });
}

// The suffix is a space except in the last token, so each token waits for the next.
DecoderStep word_suffix(const Json& config) {
  return [suffix = literal_pattern(config["suffix"].string()), held = Tokens()](Tokens& tokens, bool last) mutable {
    tokens.insert(tokens.begin(), held.begin(), held.end());
    held.clear();
    if (!last && !tokens.empty()) {
      held.push_back(std::move(tokens.back()));
      tokens.pop_back();
    }
    for (std::string& token : tokens) token = replaced(token, suffix, last && &token == &tokens.back() ? "" : " ");
  };
}

DecoderStep ctc(const Json& config) {
  return [pad = literal_pattern(config["pad_token"].string()), cleanup = config["cleanup"].boolean(),
          delimiter = literal_pattern(config["word_delimiter_token"].string()),
          previous = std::string()](Tokens& tokens, bool) mutable {
    for (std::string& token : tokens) {
      const bool repeated = std::exchange(previous, token) == token;
      token = repeated ? "" : replaced(token, pad, "");
      if (cleanup) token = replaced(without_spaces_before_punctuation(token), delimiter, " ");
    }
    std::erase(tokens, "");
  };
}

// For a step that must see the one long token whole.
DecoderStep at_the_end(DecoderStep step) {
  return [step = std::move(step), text = std::string()](Tokens& tokens, bool last) mutable {
    text += joined(tokens);
    tokens.clear();
    if (!last || text.empty()) return;
    tokens.push_back(std::move(text));
    step(tokens, true);
  };
}

DecoderStep read_token_step(const Json& config) {
  const std::string& type = config["type"].string();
  if (type == "ByteLevel") return byte_level();
  if (type == "ByteFallback") return byte_fallback();
  if (type == "WordPiece") return word_piece(config);
  if (type == "BPEDecoder") return word_suffix(config);
  if (type == "CTC") return ctc(config);
  if (type == "Replace") {
    return each_token([pattern = read_pattern(config["pattern"]), content = read_insertion(config["content"])](
                          const std::string& token, bool) { return replaced(token, pattern, content); });
  }
  refuse_choice(config["type"],
                "ByteLevel, ByteFallback, Metaspace, Replace, Fuse, Strip, WordPiece, BPEDecoder, CTC, Sequence");
}

DecoderStep read_step(const Json& config, bool fused) {
  const std::string& type = config["type"].string();
  if (type == "Strip") return strip(config, fused);
  if (type == "Metaspace") return metaspace(config, fused);
  if (!fused) return read_token_step(config);
  if (type == "Replace" && !config["pattern"]["String"].string_or("").empty()) {
    return replace_across_parts(config["pattern"]["String"].string(), read_insertion(config["content"]));
  }
  return at_the_end(read_token_step(config));
}

// A bound on the factor by which a step lengthens text.
double growth(const Json& config) {
  const std::string& type = config["type"].string();
  if (type == "Replace") return 1.0 + static_cast<double>(config["content"].string().size());
  return type == "Strip" || type == "Metaspace" || type == "Fuse" ? 1 : 2;
}

}  // namespace

TextDecoder::TextDecoder(const Json& config) {
  if (config.is_null()) {
    steps_.push_back(each_token([](const std::string& token, bool first) { return first ? token : " " + token; }));
  }
  // Fusing is never carried out, or nothing could be streamed. Later steps are told that they get parts of one token.
  bool fused = false;
  double total_growth = 1;
  for (const Json& step : read_steps(config, "decoders")) {
    const std::string& type = step["type"].string();
    if (type != "Fuse") steps_.push_back(read_step(step, fused));
    fused = fused || type == "Fuse" || type == "ByteLevel";
    total_growth *= growth(step);
  }
  if (total_growth > 1e5) config.reject("could make a text over 100000 times as long. Check its Replace steps");
}

std::string TextDecoder::feed(Tokens tokens, bool last) {
  for (DecoderStep& step : steps_) step(tokens, last);
  return joined(tokens);
}

}  // namespace strop
