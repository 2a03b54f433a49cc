#include "tokenizer/post_processor.h"

#include <algorithm>

#include "tokenizer/step_config.h"

namespace strop {
namespace {

constexpr std::size_t kMostSpecialTokens = 4096;

SpecialFrame read_template(const Json& config, int vocab_size) {
  SpecialFrame frame;
  int texts = 0;
  for (const Json& item : config["single"].elements()) {
    if (item.contains("Sequence")) {
      if (item["Sequence"]["id"].string() != "A") refuse_choice(item["Sequence"]["id"], "A");
      ++texts;
      continue;
    }
    std::vector<TokenId>& side = texts == 0 ? frame.before : frame.after;
    for (const Json& id : config["special_tokens"][item["SpecialToken"]["id"].string()]["ids"].elements()) {
      side.push_back(id.integer(0, vocab_size - 1));
    }
    if (side.size() > kMostSpecialTokens) config["single"].reject("adds more than 4096 special tokens");
  }
  if (texts != 1) config["single"].reject("must hold the sequence A exactly once");
  return frame;
}

std::vector<PairPart> read_pair_template(const Json& config, int vocab_size) {
  std::vector<PairPart> parts;
  for (const Json& item : config["pair"].elements()) {
    const bool is_text = item.contains("Sequence");
    const Json part = item[is_text ? "Sequence" : "SpecialToken"];
    const auto type = static_cast<std::uint8_t>(part["type_id"].integer_or(0, 0, UINT8_MAX));
    if (is_text) {
      parts.push_back({part["id"].string() == "A" ? PairPart::kFirstText : PairPart::kSecondText, type});
      continue;
    }
    for (const Json& id : config["special_tokens"][part["id"].string()]["ids"].elements())
      parts.push_back({id.integer(0, vocab_size - 1), type});
    if (parts.size() > kMostSpecialTokens) config["pair"].reject("adds more than 4096 special tokens");
  }
  for (const TokenId text : {PairPart::kFirstText, PairPart::kSecondText}) {
    if (std::ranges::count(parts, text, &PairPart::id) != 1) config["pair"].reject("must hold A and B exactly once");
  }
  return parts;
}

}  // namespace

std::vector<PairPart> read_pair_frame(const Json& config, int vocab_size) {
  for (const Json& step : read_steps(config, "processors")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") continue;
    if (type == "TemplateProcessing") return read_pair_template(step, vocab_size);
    const TokenId start = step["cls"].at(1).integer(0, vocab_size - 1);
    const TokenId end = step["sep"].at(1).integer(0, vocab_size - 1);
    if (type == "BertProcessing") return {{start}, {PairPart::kFirstText}, {end}, {PairPart::kSecondText, 1}, {end, 1}};
    return {{start}, {PairPart::kFirstText}, {end}, {end}, {PairPart::kSecondText}, {end}};
  }
  return {{PairPart::kFirstText}, {PairPart::kSecondText, 1}};
}

SpecialFrame read_post_processor(const Json& config, int vocab_size) {
  SpecialFrame frame;
  for (const Json& step : read_steps(config, "processors")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") continue;  // It changes only offsets.
    SpecialFrame outer;
    if (type == "TemplateProcessing") {
      outer = read_template(step, vocab_size);
    } else if (type == "BertProcessing" || type == "RobertaProcessing") {
      outer = {{step["cls"].at(1).integer(0, vocab_size - 1)}, {step["sep"].at(1).integer(0, vocab_size - 1)}};
    } else {
      refuse_choice(step["type"], "TemplateProcessing, ByteLevel, RobertaProcessing, BertProcessing, Sequence");
    }
    // `tokenizers` would take the parts of the first result for a pair of texts.
    if (!frame.before.empty() || !frame.after.empty()) {
      step.reject("follows a step that already adds special tokens, which is not supported. Join them in one template");
    }
    frame = std::move(outer);
  }
  return frame;
}

}  // namespace strop
