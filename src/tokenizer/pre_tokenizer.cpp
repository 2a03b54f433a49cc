#include "tokenizer/pre_tokenizer.h"

#include "text/pattern.h"
#include "text/unicode.h"
#include "text/utf8.h"
#include "tokenizer/byte_alphabet.h"
#include "tokenizer/step_config.h"

namespace strop {
namespace {

using SplitStep = PreTokenizer::Step;

/// What becomes of a delimiter.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

Behavior read_behavior(const Json& value) {
  const std::string& name = value.string();
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  refuse_choice(value, "Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous");
}

bool stay_together(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious:
      return !left_is_delimiter && right_is_delimiter;
    case Behavior::kMergedWithNext:
      return left_is_delimiter && !right_is_delimiter;
    case Behavior::kContiguous:
      return left_is_delimiter == right_is_delimiter;
    default:
      return false;
  }
}

// The text is a row of stretches, each a match or a gap. `invert` makes the gaps the delimiters.
SplitStep split(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, const PieceSink& next) {
    std::size_t word_begin = 0;
    std::size_t word_end = 0;
    bool after_delimiter = false;
    const auto end_word = [&] {
      if (behavior != Behavior::kRemoved || !after_delimiter) next(piece.slice(word_begin, word_end));
      word_begin = word_end;
    };
    const auto add_stretch = [&](std::size_t end, bool is_delimiter) {
      if (!stay_together(behavior, after_delimiter, is_delimiter)) end_word();
      word_end = end;
      after_delimiter = is_delimiter;
    };
    pattern(piece.text, [&](std::size_t begin, std::size_t end) {
      if (begin > word_end) add_stretch(begin, invert);
      add_stretch(end, !invert);
    });
    if (word_end < piece.text.size()) add_stretch(piece.text.size(), invert);
    end_word();
  };
}

SplitStep ensure_prefix(std::string prefix, PrependScheme scheme) {
  return [prefix = std::move(prefix), scheme](Piece piece, const PieceSink& next) {
    if (piece.text.starts_with(prefix) || (scheme == PrependScheme::kFirst && piece.head == 0)) return next(piece);
    const std::string prefixed = std::string(prefix).append(piece.text);
    next({prefixed, piece.head > 0 ? prefix.size() + piece.head : 0});
  };
}

void spell_bytes_of_piece(Piece piece, const PieceSink& next) {
  std::string spelling;
  append_byte_spelling(spelling, piece.text.substr(0, piece.head));
  const std::size_t head = spelling.size();
  append_byte_spelling(spelling, piece.text.substr(piece.head));
  next({spelling, head});
}

void add_byte_level_steps(const Json& config, std::vector<SplitStep>& steps) {
  constexpr std::string_view kGpt2Words =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  if (config["add_prefix_space"].boolean()) steps.push_back(ensure_prefix(" ", PrependScheme::kAlways));
  if (config["use_regex"].boolean_or(true)) {
    steps.push_back(split(regex_pattern(kGpt2Words, config), Behavior::kIsolated));
  }
  steps.emplace_back(spell_bytes_of_piece);
}

void add_metaspace_steps(const Json& config, std::vector<SplitStep>& steps) {
  const std::string mark = read_character(config["replacement"]);
  steps.emplace_back([mark, space = literal_pattern(" ")](Piece piece, const PieceSink& next) {
    std::string marked;
    const std::size_t head = replace_matches(piece, space, mark, marked);
    next({marked, head});
  });
  const PrependScheme scheme = read_prepend_scheme(config);
  if (scheme != PrependScheme::kNever) steps.push_back(ensure_prefix(mark, scheme));
  if (config["split"].boolean_or(true)) steps.push_back(split(literal_pattern(mark), Behavior::kMergedWithNext));
}

void add_steps(const Json& config, std::vector<SplitStep>& steps) {
  const std::string& type = config["type"].string();
  if (type == "ByteLevel") {
    add_byte_level_steps(config, steps);
  } else if (type == "Metaspace") {
    add_metaspace_steps(config, steps);
  } else if (type == "Split") {
    steps.push_back(
        split(read_pattern(config["pattern"]), read_behavior(config["behavior"]), config["invert"].boolean_or(false)));
  } else if (type == "Digits") {
    const bool individual = config["individual_digits"].boolean();
    steps.push_back(split(class_pattern(is_numeric), individual ? Behavior::kIsolated : Behavior::kContiguous));
  } else if (type == "Punctuation") {
    const Json behavior = config["behavior"];
    steps.push_back(
        split(class_pattern(is_punctuation), behavior.is_null() ? Behavior::kIsolated : read_behavior(behavior)));
  } else if (type == "CharDelimiterSplit") {
    steps.push_back(split(literal_pattern(read_character(config["delimiter"])), Behavior::kRemoved));
  } else if (type == "WhitespaceSplit" || type == "Whitespace" || type == "BertPreTokenizer") {
    steps.push_back(split(class_pattern(is_whitespace), Behavior::kRemoved));
    if (type == "Whitespace") steps.push_back(split(class_pattern(is_word), Behavior::kContiguous));
    if (type == "BertPreTokenizer") steps.push_back(split(class_pattern(is_punctuation), Behavior::kIsolated));
  } else {
    refuse_choice(config["type"],
                  "ByteLevel, Metaspace, Split, Digits, Punctuation, CharDelimiterSplit, WhitespaceSplit, Whitespace, "
                  "BertPreTokenizer, Sequence");
  }
}

}  // namespace

PreTokenizer::PreTokenizer(const Json& config) {
  int lengthening_steps = 0;
  for (const Json& step : read_steps(config, "pretokenizers")) {
    add_steps(step, steps_);
    const std::string& type = step["type"].string();
    lengthening_steps += type == "ByteLevel" || type == "Metaspace";
  }
  // Each can double the text.
  if (lengthening_steps > 4) config.reject("has more than 4 ByteLevel and Metaspace steps");
}

PieceSink PreTokenizer::feeding(PieceSink word) const {
  PieceSink sink = [word = std::move(word)](Piece piece) {
    if (!piece.text.empty()) word(piece);
  };
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    sink = [step, next = std::move(sink)](Piece piece) {
      if (!piece.text.empty()) (*step)(piece, next);
    };
  }
  return sink;
}

}  // namespace strop
