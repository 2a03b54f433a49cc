#include "strop/tokenizer.h"

#include <utility>

#include "base/error.h"
#include "formats/hub.h"
#include "text/utf8.h"
#include "tokenizer/pipeline.h"
#include "tokenizer/tokenizer_layouts.h"

namespace strop {
namespace {

// Normalising lengthens a text, and Oniguruma's offsets are ints.
constexpr std::size_t kMaxTextSize = std::size_t{1} << 30;

std::filesystem::path find_tokenizer_file(const std::string& path_or_name) {
  std::error_code ignored;
  if (std::filesystem::is_regular_file(path_or_name, ignored)) return path_or_name;
  const std::filesystem::path folder = resolve_model(path_or_name, ModelFiles::kTokenizer);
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
          language_tags = config["language_tags"].boolean()](std::string_view text, std::vector<TokenId>& ids) {
    const auto append = [&](std::string_view piece) {
      const TokenId id = vocabulary.find(piece);
      ids.push_back(id == kNoToken ? unknown : id);
    };
    if (language_tags && text.starts_with(">>") && text.find("<<") != std::string_view::npos) {
      const std::size_t size = text.find("<<") + 2;
      append(text.substr(0, size));
      text.remove_prefix(size);
    }
    for (const std::string& piece : model.split(text)) append(piece);
  };
}

WordModel read_model(const TokenizerFile& file) {
  const Json model = file.config["model"];
  if (file.sentencepiece) return library_model(*file.sentencepiece, file.vocabulary, model);
  if (model.is_null()) model.reject("is missing, so this is not a tokenizer.json");
  const std::string type = model_type(model);
  if (type == "BPE") return read_bpe(file);
  if (type == "Unigram") return read_unigram(file);
  model.reject(fmt::format("is of type {:.80}, which is not supported. Supported: BPE, Unigram", type));
}

void check_id(TokenId id, int vocab_size) {
  if (id < 0 || id >= vocab_size) fail("token id {} is outside the tokenizer's vocabulary of {}", id, vocab_size);
}

}  // namespace

Tokenizer::Pipeline::Pipeline(const std::filesystem::path& path)
    : folder(std::filesystem::absolute(path).parent_path().string()),
      file(read_any_tokenizer(path)),
      model(read_model(file)),
      normalizer(file.config["normalizer"]),
      pre_tokenizer(file.config["pre_tokenizer"]),
      added_tokens(file.config["added_tokens"], file.vocabulary, normalizer),
      vocab_size(std::max(file.vocabulary.id_limit(), added_tokens.id_limit())),
      frame(read_post_processor(file.config["post_processor"], vocab_size)),
      decoder(file.config["decoder"]) {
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

Tokenizer::Tokenizer(const std::string& path_or_name)
    : pipeline_(std::make_shared<Pipeline>(find_tokenizer_file(path_or_name))) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (text.size() > kMaxTextSize) fail("the text has {} bytes; encode at most {} at once", text.size(), kMaxTextSize);
  if (const std::size_t valid = valid_utf8_size(text); valid < text.size()) {
    fail("the text is not UTF-8 at byte {}. Convert it, for example with iconv", valid);
  }
  const Pipeline& parts = *pipeline_;
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = parts.frame.before;
  const PieceSink encode_words = parts.pre_tokenizer.feeding([&](Piece word) { parts.model(word.text, ids); });
  const Piece whole{text, text.empty() ? 0 : char_size(text[0])};
  parts.added_tokens.split(whole, AddedTokens::Stage::kRaw, ids, [&](Piece raw) {
    std::string storage;
    parts.added_tokens.split(parts.normalizer.apply(raw, storage), AddedTokens::Stage::kNormalized, ids, encode_words);
  });
  if (add_special_tokens) ids.insert(ids.end(), parts.frame.after.begin(), parts.frame.after.end());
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
