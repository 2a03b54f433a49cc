#include "serve/logprobs.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "text/utf8.h"
#include "tokenizer/byte_alphabet.h"

namespace strop::serve {
namespace {

// What a token adds in the middle of a text. It may be part of a character.
std::string token_bytes(const Tokenizer& tokenizer, TokenId id) {
  if (id >= tokenizer.vocab_size()) return "";
  const std::string alone = tokenizer.decode({&id, 1});
  if (const std::string spelling = tokenizer.token(id); alone.find(kReplacementCharacter) != std::string::npos &&
                                                        spelling.find(kReplacementCharacter) == std::string::npos) {
    const bool is_byte = spelling.size() == 6 && spelling.starts_with("<0x");
    return is_byte ? std::string(1, static_cast<char>(std::stoi(spelling.substr(3, 2), nullptr, 16)))
                   : spelled_bytes(spelling);
  }
  // A text's first token may lose its leading space.
  const std::string twice = tokenizer.decode(std::array{id, id});
  return twice.starts_with(alone) ? twice.substr(alone.size()) : alone;
}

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

}  // namespace

Report chat_logprobs(const Tokenizer& tokenizer, const Piece& piece) {
  Report content = Report::list();
  for (std::size_t i = 0; i < piece.steps.size(); ++i) {
    Report likeliest = Report::list();
    for (const TokenScore token : piece.steps[i].likeliest) likeliest.push(token_report(tokenizer, token));
    content.push(
        token_report(tokenizer, {piece.ids[i], piece.steps[i].chosen}).add("top_logprobs", std::move(likeliest)));
  }
  return Report::record().add("content", std::move(content)).add("refusal", {});
}

Report completion_logprobs(const Tokenizer& tokenizer, const Piece& piece, std::size_t& offset) {
  Report tokens = Report::list();
  Report chosen = Report::list();
  Report tables = Report::list();
  Report offsets = Report::list();
  for (std::size_t i = 0; i < piece.steps.size(); ++i) {
    const StepLogprobs& step = piece.steps[i];
    const std::string bytes = token_bytes(tokenizer, piece.ids[i]);
    tokens.push(token_text(bytes));
    chosen.push(step.chosen);
    offsets.push(offset);
    offset += std::ranges::count_if(bytes, [](char byte) { return !is_continuation_byte(byte); });
    Report table = Report::record();
    std::vector<std::string> listed;
    // Of two tokens with one text the likelier stays. The chosen one is always there.
    const auto list = [&](TokenScore token) {
      const std::string text = token_text(token_bytes(tokenizer, token.id));
      if (std::ranges::count(listed, text) == 0) table.add(listed.emplace_back(text), token.score);
    };
    std::ranges::for_each(step.likeliest, list);
    list({piece.ids[i], step.chosen});
    tables.push(std::move(table));
  }
  return Report::record()
      .add("tokens", std::move(tokens))
      .add("token_logprobs", std::move(chosen))
      .add("top_logprobs", std::move(tables))
      .add("text_offset", std::move(offsets));
}

}  // namespace strop::serve
