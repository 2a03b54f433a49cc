#include "tokenizer/normalizer.h"

#include "text/pattern.h"
#include "text/unicode.h"
#include "text/utf8.h"
#include "tokenizer/byte_alphabet.h"
#include "tokenizer/step_config.h"

namespace strop {
namespace {

using NormalizerStep = Normalizer::Step;

NormalizerStep each_char(void (*append)(std::string& result, char32_t code)) {
  return [append](Piece piece, std::string& result, Pacer& pacer) {
    std::size_t head = 0;
    for (std::size_t position = 0; position < piece.text.size();) {
      pacer.advance();
      const bool in_head = position < piece.head;
      append(result, next_char(piece.text, position));
      if (in_head) head = result.size();
    }
    return head;
  };
}

template <bool (*is_dropped)(char32_t)>
void append_unless(std::string& result, char32_t code) {
  if (!is_dropped(code)) append_utf8(result, code);
}

void append_nmt(std::string& result, char32_t code) {
  constexpr std::u32string_view kSpaces = U"\t\n\f\r\u1680\u200B\u200C\u200D\u200E\u200F\u2028\u2029\u2581\uFEFF\uFFFD";
  if (kSpaces.find(code) != std::u32string_view::npos) {
    result += ' ';
  } else if (code == 0 || (code >= ' ' && code != 0x7F && code != 0x8F && code != 0x9F)) {
    append_utf8(result, code);
  }
}

void append_bert_cleaned(std::string& result, char32_t code) {
  if (!is_control(code)) append_utf8(result, is_whitespace(code) ? U' ' : code);
}

void append_spaced_if_chinese(std::string& result, char32_t code) {
  const auto within = [code](char32_t first, char32_t last) { return code >= first && code <= last; };
  const bool chinese = within(0x3400, 0x4DBF) || within(0x4E00, 0x9FFF) || within(0xF900, 0xFAFF) ||
                       within(0x20000, 0x2A6DF) || within(0x2A700, 0x2B81F) || within(0x2B920, 0x2CEAF) ||
                       within(0x2F800, 0x2FA1F);
  if (chinese) result += ' ';
  append_utf8(result, code);
  if (chinese) result += ' ';
}

std::size_t spell_bytes(Piece piece, std::string& result, Pacer& /*pacer*/) {
  append_byte_spelling(result, piece.text.substr(0, piece.head));
  const std::size_t head = result.size();
  append_byte_spelling(result, piece.text.substr(piece.head));
  return head;
}

// The end of the character that `position` is inside, or `position` if it is between two.
std::size_t whole_chars(std::string_view text, std::size_t position) {
  while (position < text.size() && is_continuation_byte(text[position])) ++position;
  return std::min(position, text.size());
}

// A long opening of the text that ends before an ASCII or a Chinese character, since those join nothing before them.
std::string_view normalizable_opening(std::string_view text) {
  constexpr std::size_t kLeast = 1U << 16;
  for (std::size_t position = whole_chars(text, kLeast); position < text.size();) {
    const std::size_t end = position;
    const char32_t code = next_char(text, position);
    if (code < 0x80 || (code >= 0x4E00 && code <= 0x9FFF)) return text.substr(0, end);
  }
  return text;
}

NormalizerStep normal_form(NormalForm form) {
  return [form](Piece piece, std::string& result, Pacer& pacer) {
    for (std::string_view rest = piece.text; !rest.empty();) {
      const std::string_view opening = normalizable_opening(rest);
      result += to_normal_form(opening, form);
      rest.remove_prefix(opening.size());
      pacer.advance(opening.size());
    }
    return whole_chars(result, to_normal_form(piece.text.substr(0, piece.head), form).size());
  };
}

NormalizerStep strip(bool left, bool right) {
  return [left, right](Piece piece, std::string& result, Pacer& /*pacer*/) {
    const std::size_t begin = left ? skip_whitespace(piece.text, 0) : 0;
    const std::size_t end = right ? skip_whitespace_backward(piece.text, piece.text.size()) : piece.text.size();
    const Piece kept = piece.slice(begin, std::max(begin, end));
    result = kept.text;
    return kept.head;
  };
}

NormalizerStep prepend(std::string prefix) {
  return [prefix = std::move(prefix)](Piece piece, std::string& result, Pacer& /*pacer*/) {
    if (!piece.text.empty()) result.append(prefix).append(piece.text);
    return piece.head > 0 ? prefix.size() + piece.head : 0;
  };
}

NormalizerStep replace(Pattern pattern, std::string content) {
  return [pattern = std::move(pattern), content = std::move(content)](Piece piece, std::string& result, Pacer& pacer) {
    const Pattern paced = [&](std::string_view text, const MatchSink& found) {
      pattern(text, [&](std::size_t begin, std::size_t end) {
        pacer.advance();
        found(begin, end);
      });
    };
    return replace_matches(piece, paced, content, result);
  };
}

// Unlike SentencePiece itself, `tokenizers` replaces a short grapheme as a whole, by the rule for its shortest prefix.
NormalizerStep precompiled(Charsmap map) {
  return [map = std::move(map)](Piece piece, std::string& result, Pacer& pacer) {
    constexpr std::size_t kLongGrapheme = 6;
    std::size_t head = 0;
    for (std::size_t position = 0, grapheme_end = 0; position < piece.text.size();) {
      pacer.advance();
      const std::string_view rest = piece.text.substr(position);
      std::string_view part = rest.substr(0, char_size(rest[0]));
      if (position == grapheme_end) {
        const std::string_view grapheme = rest.substr(0, grapheme_size(rest));
        grapheme_end += grapheme.size();
        if (grapheme.size() > part.size() && grapheme.size() < kLongGrapheme && map.find(grapheme)) part = grapheme;
      }
      result += map.find(part).value_or(part);
      if (position < piece.head) head = result.size();
      position += part.size();
    }
    // There, a character that is deleted at the very start passes its place on to the next.
    return piece.head > 0 ? whole_chars(result, std::max<std::size_t>(head, 1)) : 0;
  };
}

void add_bert_steps(const Json& config, std::vector<NormalizerStep>& steps) {
  const bool lowercase = config["lowercase"].boolean();
  if (config["clean_text"].boolean()) steps.push_back(each_char(append_bert_cleaned));
  if (config["handle_chinese_chars"].boolean()) steps.push_back(each_char(append_spaced_if_chinese));
  if (config["strip_accents"].boolean_or(lowercase)) {
    steps.push_back(normal_form({}));
    steps.push_back(each_char(append_unless<is_nonspacing_mark>));
  }
  if (lowercase) steps.push_back(each_char(append_lowercase));
}

NormalizerStep read_step(const Json& config) {
  const std::string& type = config["type"].string();
  if (type == "NFC") return normal_form({.composed = true});
  if (type == "NFD") return normal_form({});
  if (type == "NFKC") return normal_form({.compatibility = true, .composed = true});
  if (type == "NFKD") return normal_form({.compatibility = true});
  if (type == "Lowercase") return each_char(append_lowercase);
  if (type == "Strip") return strip(config["strip_left"].boolean(), config["strip_right"].boolean());
  if (type == "StripAccents") return each_char(append_unless<is_mark>);
  if (type == "Replace") return replace(read_pattern(config["pattern"]), read_insertion(config["content"]));
  if (type == "Prepend") return prepend(read_insertion(config["prepend"]));
  if (type == "Nmt") return each_char(append_nmt);
  if (type == "Precompiled") return precompiled(Charsmap(config["precompiled_charsmap"]));
  if (type == "ByteLevel") return spell_bytes;
  refuse_choice(config["type"],
                "NFC, NFD, NFKC, NFKD, Lowercase, Strip, StripAccents, Replace, Prepend, BertNormalizer, Nmt, "
                "Precompiled, ByteLevel, Sequence");
}

}  // namespace

Normalizer::Normalizer(const Json& config, const std::optional<Charsmap>& first) : config_(config) {
  if (first) steps_.push_back(precompiled(*first));
  for (const Json& step : read_steps(config, "normalizers")) {
    if (step["type"].string() == "BertNormalizer") {
      add_bert_steps(step, steps_);
    } else {
      steps_.push_back(read_step(step));
    }
  }
}

Piece Normalizer::apply(Piece piece, std::string& storage, Pacer& pacer) const {
  // Steps that feed each other could otherwise grow a text exponentially.
  const std::size_t limit = 256 * piece.text.size() + 1024;
  for (const NormalizerStep& step : steps_) {
    std::string result;
    const std::size_t head = step(piece, result, pacer);
    if (result.size() > limit) config_.reject("makes the text over 256 times as long. Check its Replace steps");
    storage = std::move(result);
    piece = {storage, head};
  }
  return piece;
}

}  // namespace strop
