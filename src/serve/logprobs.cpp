#include "serve/logprobs.h"

#include <algorithm>

#include "base/error.h"
#include "generate/model_state.h"
#include "generate/sampler.h"
#include "runtime/forward.h"
#include "text/utf8.h"
#include "tokenizer/token_text.h"

namespace strop::serve {
namespace {

// As OpenAI spells a token that is not whole characters.
std::string token_text(const std::string& bytes) {
  if (is_utf8(bytes)) return bytes;
  std::string text = "bytes:";
  for (const char byte : bytes) text += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return text;
}

Report token_report(const Tokenizer& tokenizer, TokenScore token) {
  const std::string bytes = token_bytes(tokenizer, token.id);
  return Report::record()
      .add("token", token_text(bytes))
      .add("logprob", token.score)
      .add("bytes", Report::list(std::vector<unsigned char>(bytes.begin(), bytes.end())));
}

// Of two tokens with one text the likelier stays. The chosen one is always there.
Report alternatives_table(const Tokenizer& tokenizer, TokenId chosen, const StepLogprobs& step) {
  Report table = Report::record();
  std::vector<std::string> listed;
  const auto list = [&](TokenScore token) {
    const std::string text = token_text(token_bytes(tokenizer, token.id));
    if (std::ranges::count(listed, text) == 0) table.add(listed.emplace_back(text), token.score);
  };
  std::ranges::for_each(step.likeliest, list);
  list({chosen, step.chosen});
  return table;
}

// A token that the tokenizer added takes no room in the text, and neither does a first space that it added.
std::vector<ScoredToken> placed_in(std::string_view text, const Tokenizer& tokenizer, std::span<const TokenId> ids) {
  std::vector<ScoredToken> tokens;
  std::size_t offset = 0;
  for (const TokenId id : ids) {
    tokens.push_back({.id = id, .offset = offset});
    std::string bytes = token_bytes(tokenizer, id);
    if (bytes.starts_with(' ') && !text.starts_with(bytes)) bytes.erase(0, 1);
    if (!text.starts_with(bytes)) continue;
    text.remove_prefix(bytes.size());
    offset += count_characters(bytes);
  }
  return tokens;
}

}  // namespace

std::size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return !is_continuation_byte(byte); });
}

PromptScores score_prompt(const Model& model, std::span<const TokenId> ids, std::string_view text, int likeliest,
                          const Poll& poll) {
  PromptScores scores{.tokens = placed_in(text, model.tokenizer(), ids)};
  if (ids.empty()) return scores;
  Model::State& state = model.state();
  Sampler sampler({.logprobs = likeliest}, model.vocab_size());
  std::vector<float> row;
  const auto score_rows = [&](std::size_t position, std::span<const float> logits) {
    for (; !logits.empty(); logits = logits.subspan(row.size())) {
      row.assign(logits.begin(), logits.begin() + model.vocab_size());
      sampler.pick(row);
      if (++position < ids.size()) {
        scores.tokens[position].logprobs = sampler.logprobs(ids[position]);
        continue;
      }
      for (const TokenId stop : state.stop_ids) {
        if (stop < 0 || stop >= model.vocab_size() || (scores.stop && logits[stop] <= logits[scores.stop->id]))
          continue;
        scores.stop = {.id = stop, .logprobs = sampler.logprobs(stop), .offset = count_characters(text)};
      }
    }
  };
  state.scheduler.run_alone(
      ids.size(), [&] { visit_logits(state.session, {ids}, score_rows, poll); }, poll);
  return scores;
}

Report chat_logprobs(const Tokenizer& tokenizer, std::span<const ScoredToken> tokens) {
  Report content = Report::list();
  for (const ScoredToken& token : tokens) {
    Report likeliest = Report::list();
    for (const TokenScore other : token.logprobs->likeliest) likeliest.push(token_report(tokenizer, other));
    content.push(token_report(tokenizer, {token.id, token.logprobs->chosen}).add("top_logprobs", std::move(likeliest)));
  }
  return Report::record().add("content", std::move(content)).add("refusal", {});
}

Report completion_logprobs(const Tokenizer& tokenizer, std::span<const ScoredToken> tokens) {
  Report texts = Report::list();
  Report chosen = Report::list();
  Report tables = Report::list();
  Report offsets = Report::list();
  for (const ScoredToken& token : tokens) {
    texts.push(token_text(token_bytes(tokenizer, token.id)));
    chosen.push(token.logprobs ? Report(token.logprobs->chosen) : Report());
    tables.push(token.logprobs ? alternatives_table(tokenizer, token.id, *token.logprobs) : Report());
    offsets.push(token.offset);
  }
  return Report::record()
      .add("tokens", std::move(texts))
      .add("token_logprobs", std::move(chosen))
      .add("top_logprobs", std::move(tables))
      .add("text_offset", std::move(offsets));
}

}  // namespace strop::serve
