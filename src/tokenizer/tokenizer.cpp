#include "strop/tokenizer.h"

#include <optional>
#include <set>
#include <utility>

#include "base/error.h"
#include "formats/gguf_file.h"
#include "formats/model_location.h"
#include "text/utf8.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/tokenizer_layouts.h"

namespace strop {
namespace {

// Normalising lengthens a text, and Oniguruma's offsets are ints.
constexpr std::size_t kMaxTextSize = std::size_t{1} << 30;

std::filesystem::path find_tokenizer_file(const std::string& path_or_name, const std::string& revision) {
  std::error_code ignored;
  std::filesystem::path folder = locate_tokenizer(path_or_name, {.revision = revision});
  if (std::filesystem::is_regular_file(folder, ignored)) return folder;
  const std::optional<std::filesystem::path> file = find_tokenizer(folder);
  if (!file) {
    fail(
        "{}: there is no tokenizer.json. Copy it from the original model, or write it with transformers: "
        "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
        folder.string());
  }
  return *file;
}

// Older files do not name their model.
std::string model_type(const Json& model) {
  if (!model["type"].is_null()) return model["type"].string();
  if (model["vocab"].is_array()) return "Unigram";
  if (model.contains("merges") || !model["vocab"].is_object()) return "BPE";
  return model.contains("max_input_chars_per_word") ? "WordPiece" : "WordLevel";
}

WordModel library_model(const SentencePiece& model, const Vocabulary& vocabulary, const Json& config) {
  return [&model, &vocabulary, unknown = vocabulary.find(config["unk_token"].string()),
          language_tags = config["language_tags"].boolean()](std::string_view text, const ControlTokens& banned,
                                                             Pacer& pacer, std::vector<TokenId>& ids) {
    const auto append = [&](std::string_view piece) {
      const TokenId id = vocabulary.find(piece);
      ids.push_back(id == kNoToken ? unknown : id);
    };
    if (language_tags && text.starts_with(">>") && text.find("<<") != std::string_view::npos) {
      const std::size_t size = text.find("<<") + 2;
      append(text.substr(0, size));
      text.remove_prefix(size);
    }
    for (const std::string_view piece : model.split(text, pacer)) {
      pacer.advance();
      if (!banned.contains(vocabulary.find(piece))) {
        append(piece);
        continue;
      }
      for (std::size_t at = 0; at < piece.size(); at += char_size(piece[at]))
        append(piece.substr(at, char_size(piece[at])));
    }
  };
}

WordModel read_model(const TokenizerFile& file) {
  const Json model = file.config["model"];
  if (file.sentencepiece) return library_model(*file.sentencepiece, file.vocabulary, model);
  if (model.is_null()) model.reject("is missing, so this is not a tokenizer.json");
  const std::string type = model_type(model);
  if (type == "BPE") return read_bpe(file);
  if (type == "Unigram") return read_unigram(file);
  if (type == "WordPiece") return read_wordpiece(file);
  model.reject(fmt::format("is of type {:.80}, which is not supported. Supported: BPE, Unigram, WordPiece", type));
}

// Normalising moves the bytes, so this finds where the control tokens that a stretch's own bytes spell come to end.
// `offset` is the stretch's place in the whole text. Each step normalises from the token before, whose length it knows,
// so that what a normaliser does at the start of a text cancels out.
std::set<std::pair<std::size_t, TokenId>> own_tokens_once_normalized(const Tokenizer::Pipeline& parts,
                                                                     std::string_view raw, std::size_t offset,
                                                                     const Tokenizer::Pipeline::Guard& guard,
                                                                     Pacer& pacer) {
  const auto normalized_size = [&](std::size_t begin, std::size_t end) {
    std::string storage;
    return parts.normalizer.apply({raw.substr(begin, end - begin)}, storage, pacer).text.size();
  };
  std::set<std::pair<std::size_t, TokenId>> ends;
  std::size_t last_begin = 0;
  std::size_t last_end = 0;
  std::size_t normalized_end = 0;
  for (std::size_t begin = 0; begin < raw.size(); begin = std::max(begin + 1, last_end)) {
    pacer.advance();
    TokenId found = kNoToken;
    std::size_t end = 0;
    parts.added_tokens.contents_of_normalized().for_each_prefix(raw.substr(begin), [&](std::size_t size, TokenId id) {
      if (!guard.control.contains(id) || guard.origins.has_given(offset + begin, offset + begin + size)) return;
      found = id;
      end = begin + size;
    });
    if (found == kNoToken) continue;
    normalized_end += normalized_size(last_begin, end) - normalized_size(last_begin, last_end);
    ends.emplace(normalized_end, found);
    last_begin = begin;
    last_end = end;
  }
  return ends;
}

void check_id(TokenId id, int vocab_size) {
  if (id < 0 || id >= vocab_size) fail("token id {} is outside the tokenizer's vocabulary of {}", id, vocab_size);
}

}  // namespace

Tokenizer::Pipeline::Pipeline(const std::filesystem::path& path)
    : folder(is_gguf_file(path) ? std::filesystem::absolute(path) : std::filesystem::absolute(path).parent_path()),
      settings(folder),
      file(read_any_tokenizer(path)),
      steps(settings.steps_for(file.config)),
      model(read_model(file)),
      normalizer(steps["normalizer"], file.charsmap),
      pre_tokenizer(steps["pre_tokenizer"]),
      added_tokens(file.config["added_tokens"], settings, file.vocabulary, normalizer),
      vocab_size(std::max(file.vocabulary.id_limit(), added_tokens.id_limit())),
      frame(read_post_processor(file.config["post_processor"], vocab_size)),
      decoder(steps["decoder"]) {
  std::exchange(file.merges, {});  // Assigning would keep the string's memory.
}

TextDecoder::Tokens Tokenizer::Pipeline::spellings(std::span<const TokenId> ids, bool skip_special_tokens) const {
  TextDecoder::Tokens tokens;
  tokens.reserve(ids.size());
  for (const TokenId id : ids) {
    const std::string* added = added_tokens.spelling(id);
    if (added == nullptr && !file.vocabulary.contains(id)) continue;
    const std::string_view spelling = added != nullptr ? *added : file.vocabulary.spelling(id);
    if (!skip_special_tokens || !added_tokens.is_special(spelling)) tokens.emplace_back(spelling);
  }
  return tokens;
}

Tokenizer::Tokenizer(const std::string& path_or_name, const std::string& revision)
    : pipeline_(std::make_shared<Pipeline>(find_tokenizer_file(path_or_name, revision))) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens, const Poll& poll) const {
  return pipeline_->encode(text, {.control = ControlTokens(), .origins = MixedText()}, add_special_tokens, poll);
}

std::vector<TokenId> Tokenizer::Pipeline::encode(std::string_view text, const Guard& guard, bool add_special_tokens,
                                                 const Poll& poll) const {
  if (text.size() > kMaxTextSize) fail("the text has {} bytes; encode at most {} at once", text.size(), kMaxTextSize);
  if (const std::size_t valid = valid_utf8_size(text); valid < text.size()) {
    fail("the text is not UTF-8 at byte {}. Convert it, for example with iconv", valid);
  }
  Pacer pacer(poll);
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = frame.before;
  const ControlTokens none;
  const ControlTokens* banned = &none;
  const PieceSink encode_words = pre_tokenizer.feeding([&](Piece word) {
    pacer.advance(word.text.size());
    model(word.text, *banned, pacer, ids);
  });
  const auto is_permitted = [&](TokenId id, std::size_t begin, std::size_t end) {
    return !guard.control.contains(id) || !guard.origins.has_given(begin, end);
  };
  const Piece whole{text, text.empty() ? 0 : char_size(text[0])};
  added_tokens.split(whole, AddedTokens::Stage::kRaw, is_permitted, pacer, ids, [&](Piece raw) {
    const auto offset = static_cast<std::size_t>(raw.text.data() - text.data());
    banned = guard.origins.has_given(offset, offset + raw.text.size()) ? &guard.control : &none;
    std::optional<std::set<std::pair<std::size_t, TokenId>>> own_tokens;
    const auto is_own = [&](TokenId id, std::size_t /*begin*/, std::size_t end) {
      if (!banned->contains(id)) return true;
      if (!own_tokens) own_tokens = own_tokens_once_normalized(*this, raw.text, offset, guard, pacer);
      return own_tokens->contains({end, id});
    };
    std::string storage;
    added_tokens.split(normalizer.apply(raw, storage, pacer), AddedTokens::Stage::kNormalized, is_own, pacer, ids,
                       encode_words);
  });
  if (add_special_tokens) ids.insert(ids.end(), frame.after.begin(), frame.after.end());
  return ids;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  for (const TokenId id : ids) check_id(id, vocab_size());
  return TextDecoder(pipeline_->decoder).feed(pipeline_->spellings(ids, skip_special_tokens), true);
}

int Tokenizer::vocab_size() const { return pipeline_->vocab_size; }
const std::string& Tokenizer::folder() const { return pipeline_->folder; }

std::string Tokenizer::token(TokenId id) const {
  check_id(id, vocab_size());
  const TextDecoder::Tokens found = pipeline_->spellings({&id, 1}, false);
  return found.empty() ? "" : found.front();
}

}  // namespace strop
