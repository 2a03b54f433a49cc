#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "grammar/marks.h"
#include "grammar/token_table.h"
#include "tokenizer/byte_alphabet.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/step_config.h"

namespace strop {
namespace {

using Respelling = std::function<void(std::string& token)>;

Respelling replacing(std::string from, std::string to) {
  return [from = std::move(from), to = std::move(to)](std::string& token) {
    for (std::size_t at = token.find(from); at != std::string::npos; at = token.find(from, at + to.size()))
      token.replace(at, from.size(), to);
  };
}

void read_fallback_byte(std::string& token) {
  unsigned char byte = 0;
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) token.assign(1, static_cast<char>(byte));
}

// What the decoder does to a token in the middle of a text.
std::vector<Respelling> respellings_of(const Tokenizer& tokenizer) {
  const Json decoder = tokenizer.pipeline().steps["decoder"];
  const auto refuse = [&](std::string_view kind) {
    fail(
        "{}: a schema, a regex and tools need tokens that stand for fixed bytes, but the tokenizer's decoder is {:.40}",
        tokenizer.folder(), kind);
  };
  if (decoder.is_null()) refuse("missing");
  std::vector<Respelling> all;
  bool is_fused = false;
  for (const Json& step : read_steps(decoder, "decoders")) {
    const std::string& type = step["type"].string();
    if (type == "ByteLevel") {
      all.emplace_back([](std::string& token) { token = spelled_bytes(token); });
    } else if (type == "ByteFallback") {
      all.emplace_back(read_fallback_byte);
    } else if (type == "Metaspace") {
      all.push_back(replacing(read_character(step["replacement"]), " "));
    } else if (type == "Replace" && !step["pattern"]["String"].string_or("").empty()) {
      all.push_back(replacing(step["pattern"]["String"].string(), step["content"].string()));
    } else if (type != "Fuse" && !(type == "Strip" && is_fused)) {
      refuse(type);
    }
    is_fused = is_fused || type == "Fuse" || type == "ByteLevel";
  }
  return all;
}

}  // namespace

StringList token_bytes(const Tokenizer& tokenizer, int vocab_size, std::span<const TokenId> plain_marks) {
  const Tokenizer::Pipeline& parts = tokenizer.pipeline();
  const std::vector<Respelling> respellings = respellings_of(tokenizer);
  const auto& added = parts.added_tokens.all();
  auto next_added = added.begin();
  StringList all;
  std::string token;
  for (TokenId id = 0; id < vocab_size; ++id) {
    token = parts.file.vocabulary.contains(id) ? parts.file.vocabulary.spelling(id) : "";
    if (next_added != added.end() && next_added->first == id) {
      const AddedTokens::Token& entry = (next_added++)->second;
      if (entry.special || std::ranges::count(plain_marks, id) > 0) {
        all.push_back(marked(entry.content, entry.special));
        continue;
      }
      token = entry.spelling;
    }
    for (const Respelling& respell : respellings) respell(token);
    if (std::ranges::any_of(token, [](char byte) { return begins_mark(byte) || byte == kMarkEnd; })) token.clear();
    all.push_back(token);
  }
  return all;
}

}  // namespace strop
