#include "tokenizer/post_processor.h"

#include "tokenizer/step_config.h"

namespace strop {
namespace {

SpecialFrame read_template(const Json& config, int vocab_size) {
  constexpr std::size_t kMaxTokens = 4096;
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
    if (side.size() > kMaxTokens) config["single"].reject("adds more than 4096 special tokens");
  }
  if (texts != 1) config["single"].reject("must hold the sequence A exactly once");
  return frame;
}

}  // namespace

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
