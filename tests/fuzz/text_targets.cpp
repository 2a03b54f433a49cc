#include "base/json.h"
#include "fuzz/trial.h"
#include "strop/chat.h"
#include "text/document_reader.h"
#include "text/utf8.h"
#include "tokenizer/codec_stream.h"
#include "tokenizer/stream_decoder.h"
#include "translate/sentences.h"

namespace strop::fuzz {
namespace {

// A decoder sees whatever a model generates, not only what an encoder gives.
std::vector<TokenId> ids_of_bytes(std::string_view text, int vocab_size) {
  std::vector<TokenId> ids;
  for (std::size_t i = 0; i < text.size() && i < 64 && vocab_size > 0; ++i) {
    const int byte = static_cast<unsigned char>(text[i]) % vocab_size;
    ids.push_back(i % 2 == 0 ? byte : vocab_size - 1 - byte);
  }
  return ids;
}

void use_tokenizer(const Tokenizer& tokenizer, const std::string& text) {
  for (const std::vector<TokenId>& ids : {tokenizer.encode(text), ids_of_bytes(text, tokenizer.vocab_size())}) {
    StreamDecoder stream(tokenizer, std::span(ids).first(ids.size() / 2));
    for (const TokenId id : ids) {
      ensure(id >= 0 && id < tokenizer.vocab_size(), "encoded ids are in the vocabulary");
      ensure(is_utf8(stream.push(id)), "streamed text is UTF-8");
    }
    ensure(is_utf8(stream.finish()) && is_utf8(tokenizer.decode(ids)), "decoded text is UTF-8");
  }
}

void use_codec(Trial& trial, const std::string& text) {
  const auto codec = load_codec(trial.folder, Json::read(trial.folder / "config.json"));
  if (!codec) return;
  codec->languages();
  ensure(codec->language_tag_size(text) <= text.size(), "a language tag is part of its line");
  trial.attempt([&] { codec->encode(text, {.from = trial.input.get("from"), .to = trial.input.get("to")}); });
  CodecStream stream(*codec);
  for (const TokenId id : ids_of_bytes(text, 300)) ensure(is_utf8(stream.push(id)), "streamed text is UTF-8");
  stream.finish();
}

void split_text(const std::string& text) {
  for (const std::string_view sentence : split_sentences(text)) {
    for (const std::string_view half : halve_sentence(sentence)) {
      ensure(!half.empty() && is_utf8(half), "sentences are cut between characters");
    }
  }
}

void read_text_file(Trial& trial, const std::string& path) {
  trial.attempt([&] {
    std::string whole = read_text(path);
    ensure(is_utf8(whole), "a text file reads as UTF-8");
    split_text(whole);
    if (!whole.empty() && !whole.ends_with('\n')) whole += '\n';
    std::string joined;
    LineReader lines(path);
    while (const auto line = lines.next_line()) joined.append(*line) += '\n';
    ensure(joined == whole, "a file's lines add up to its text");
  });
  trial.attempt([&] { read_documents(path); });
  DocumentReader reader(path, {.field = trial.input.get("field")}, Prose::kFilledLines);
  for (Document document; reader.next(document);) ensure(is_utf8(document.text), "a document is UTF-8");
}

}  // namespace

void try_tokenizer(Trial& trial) {
  trial.unpack();
  for (const char* name : {"input.txt", "input.jsonl", "input.csv", "input.tsv"}) {
    if (trial.input.find(name) != nullptr) return read_text_file(trial, trial.folder / name);
  }
  const std::string text = repair_utf8(trial.input.get("text"));
  trial.attempt([&] { use_tokenizer(Tokenizer(trial.folder), text); });
  if (trial.input.find("config.json") != nullptr) use_codec(trial, text);
}

void try_template(Trial& trial) {
  trial.unpack();
  // A tokenizer only tells the template where to look.
  trial.write("tokenizer.json", R"({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}})");
  const ChatTemplate chat{Tokenizer(trial.folder / "tokenizer.json")};
  const std::string* variables = trial.input.find("variables");
  const std::vector<ChatMessage> messages{{"system", "Be brief."}, {"user", " Hé "}};
  ensure(is_utf8(variables != nullptr ? chat.render_json(*variables) : chat.render(messages)), "a prompt is UTF-8");
  trial.attempt([&] { variables != nullptr ? chat.encode_json(*variables) : chat.encode(messages); });
}

}  // namespace strop::fuzz
