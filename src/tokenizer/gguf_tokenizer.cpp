#include "tokenizer/gguf_tokenizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <tuple>

#include "base/error.h"
#include "base/json_writer.h"
#include "base/mapped_file.h"
#include "formats/gguf_companions.h"
#include "text/languages.h"
#include "text/utf8.h"
#include "tokenizer/step_builders.h"

namespace strop {
namespace {

// The splitting rules of the original tokenizers.
constexpr const char* kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kTekkenWords = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
                                     R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
                                     R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr const char* kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// A byte-level BPE tokenizer's steps.
struct GgufSplitting {
  const char* names;                   ///< the values of tokenizer.ggml.pre, between spaces
  std::array<const char*, 5> rules{};  ///< applied in turn
  bool ends_as_gpt2 = false;           ///< GPT-2's own rule follows them
  bool composes = false;               ///< NFC
  bool takes_whole_words = false;      ///< a word that is a token is not built from merges
  bool adds_bos = false;               ///< if the file does not say
};

constexpr GgufSplitting kGgufSplittings[] = {
    {.names = "gpt-2 phi-2 gigachat a.x-4.0 mellum trillion granite-docling", .ends_as_gpt2 = true},
    {.names = "olmo mpt", .ends_as_gpt2 = true, .composes = true},
    {.names = "smollm starcoder refact minerva-7b", .rules = {R"(\p{N})"}, .ends_as_gpt2 = true},
    {.names = "llama-bpe llama3 llama-v3 lfm2 midm-2.0",
     .rules = {kLlama3Words},
     .takes_whole_words = true,
     .adds_bos = true},
    {.names = "smaug-bpe", .rules = {kLlama3Words}, .takes_whole_words = true},
    {.names = "dbrx", .rules = {kLlama3Words}},
    {.names = "qwen2 deepseek-r1-qwen megrez", .rules = {kQwen2Words}, .composes = true},
    {.names = "qwen35", .rules = {kQwen35Words}, .composes = true},
    {.names = "tekken pixtral", .rules = {kTekkenWords}, .takes_whole_words = true, .adds_bos = true},
    {.names = "gpt-4o", .rules = {kGpt4oWords}, .takes_whole_words = true},
    {.names = "deepseek-coder",
     .rules = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[一-龥ࠀ-一가-퟿]+", R"(\p{N})"}},
};

const GgufSplitting& gguf_splitting(const Json& metadata) {
  const Json given = metadata["tokenizer.ggml.pre"];
  std::string name = given.string_or("default");
  const std::string architecture = metadata["general.architecture"].string_or("");
  if (name == "default" && architecture == "gpt2") name = "gpt-2";
  if (name == "default" && architecture == "gptneox") name = "olmo";
  // The converter cannot tell Granite 3's tokenizer from Refact's, which also splits digits off.
  if (name == "refact" && architecture.starts_with("granite")) name = "gpt-2";
  if (name == "default") {
    given.reject(
        "does not name the pre-tokenizer, so text would be split wrongly. The file is from an old converter; use a "
        "newer one");
  }
  std::string known;
  for (const GgufSplitting& splitting : kGgufSplittings) {
    if (std::ranges::count(split_at(splitting.names, " "), name) > 0) return splitting;
    known += fmt::format(" {}", splitting.names);
  }
  given.reject(fmt::format("is {:.80}, a pre-tokenizer that Strop does not know. It knows:{}", given.dump(), known));
}

class GgufTokenizerReader {
 public:
  explicit GgufTokenizerReader(const std::filesystem::path& path)
      : file_(path), header_(file_.bytes(), path.string()), metadata_(header_.metadata()), given_(header_) {
    // Converters pad the list to the embedding's size.
    while (!given_.types.empty() && given_.types.back() == GgufTokenType::kUnused) {
      given_.types.pop_back();
      given_.tokens.pop_back();
    }
    if (given_.tokens.empty()) fail("{}: this GGUF file holds no tokenizer", header_.file());
  }

  TokenizerFile read() && {
    StringList spellings;
    for (const std::string_view token : given_.tokens) spellings.push_back(repair_utf8(token));
    std::vector<TokenId> ids(spellings.size());
    std::iota(ids.begin(), ids.end(), 0);
    Vocabulary vocabulary(std::move(spellings), std::move(ids));

    const Json kind = metadata_["tokenizer.ggml.model"];
    if (kind.string() == "gpt2") {
      describe_bytes();
    } else if (kind.string() == "llama" || kind.string() == "gemma4") {
      describe_pieces(vocabulary);
    } else {
      kind.reject(fmt::format("is {:.80}; Strop reads the tokenizers gpt2, llama and gemma4 from GGUF", kind.dump()));
    }
    StringList merges = kind.string() == "llama" ? merges_by_score(vocabulary) : listed_merges();
    sections_.add("model", model_.add("vocab", Report::record()).add("merges", Report::list()))
        .add("added_tokens", added_tokens(vocabulary))
        .add("post_processor", framing(vocabulary));
    return {
        .config = as_json(sections_, header_.file()), .vocabulary = std::move(vocabulary), .merges = std::move(merges)};
  }

 private:
  static Report byte_level(bool splits) {
    return step_of_type("ByteLevel").add("add_prefix_space", false).add("trim_offsets", true).add("use_regex", splits);
  }

  void describe_bytes() {
    const GgufSplitting& splitting = gguf_splitting(metadata_);
    Report steps = Report::list();
    for (const char* rule : splitting.rules) {
      if (rule == nullptr) break;
      steps.push(step_of_type("Split")
                     .add("pattern", Report::record().add("Regex", rule))
                     .add("behavior", "Isolated")
                     .add("invert", false));
    }
    const bool adds_space = metadata_["tokenizer.ggml.add_space_prefix"].boolean_or(false);
    steps.push(byte_level(splitting.ends_as_gpt2).add("add_prefix_space", adds_space));
    const bool composes = metadata_["tokenizer.ggml.normalizer.nfc"].boolean_or(splitting.composes);
    sections_.add("normalizer", composes ? step_of_type("NFC") : Report())
        .add("pre_tokenizer", step_of_type("Sequence").add("pretokenizers", std::move(steps)))
        .add("decoder", byte_level(true));
    model_.add("ignore_merges", splitting.takes_whole_words);
    adds_bos_ = splitting.adds_bos;
  }

  void describe_pieces(const Vocabulary& vocabulary) {
    const bool adds_space = metadata_["tokenizer.ggml.add_space_prefix"].boolean_or(true);
    const Json scheme = metadata_["tokenizer.ggml.metaspace.prepend_scheme"];
    is_phi3_ = metadata_["general.architecture"].string_or("") == "phi3";
    const Report spaces = replace_step("String", " ", "▁");
    if (!adds_space) {
      sections_.add("normalizer", spaces);
    } else if (is_phi3_ && scheme.is_null()) {
      sections_.add("normalizer", step_sequence("normalizers", {step_of_type("Prepend").add("prepend", "▁"), spaces}));
    } else {
      sections_.add("pre_tokenizer",
                    metaspace_step().add("prepend_scheme", scheme.string_or("first")).add("split", false));
    }
    sections_.add("decoder", piece_decoder(adds_space ? 1 : 0, 0));
    model_.add("byte_fallback", true).add("fuse_unk", true);
    if (const auto unknown = std::ranges::find(given_.types, GgufTokenType::kUnknown); unknown != given_.types.end())
      model_.add("unk_token", std::string(vocabulary.spelling(static_cast<TokenId>(unknown - given_.types.begin()))));
    adds_bos_ = true;
  }

  StringList listed_merges() const {
    StringList merges;
    for (const std::string_view merge : header_.strings("tokenizer.ggml.merges")) {
      const std::size_t space = merge.find(' ', 1);
      if (space == std::string_view::npos) {
        fail("{}: merge {} is not two tokens. Download the file again", header_.file(), merges.size() / 2 + 1);
      }
      merges.push_back(merge.substr(0, space));
      merges.push_back(merge.substr(space + 1));
    }
    if (merges.size() == 0) fail("{}: its tokenizer has no merges. Use a file from a newer converter", header_.file());
    return merges;
  }

  // SentencePiece joins the neighbours that make the piece with the best score.
  StringList merges_by_score(const Vocabulary& vocabulary) const {
    constexpr std::size_t kLongestPiece = 256;
    std::vector<double> scores = header_.numbers("tokenizer.ggml.scores");
    scores.resize(std::max(scores.size(), given_.tokens.size()));
    std::vector<std::tuple<double, TokenId, TokenId, TokenId>> ranked;  // the score's negative, the piece, its parts
    for (TokenId id = 0; id < vocabulary.id_limit(); ++id) {
      const std::string_view piece = vocabulary.spelling(id);
      if (given_.types[id] != GgufTokenType::kNormal || piece.size() > kLongestPiece || std::isnan(scores[id]))
        continue;
      for (std::size_t cut = 1; cut < piece.size(); ++cut) {
        const TokenId left = is_continuation_byte(piece[cut]) ? kNoToken : vocabulary.find(piece.substr(0, cut));
        const TokenId right = left == kNoToken ? kNoToken : vocabulary.find(piece.substr(cut));
        if (right != kNoToken) ranked.emplace_back(-scores[id], id, left, right);
      }
    }
    std::ranges::sort(ranked);
    StringList merges;
    for (const auto& [score, id, left, right] : ranked) {
      merges.push_back(vocabulary.spelling(left));
      merges.push_back(vocabulary.spelling(right));
    }
    return merges;
  }

  Report added_tokens(const Vocabulary& vocabulary) const {
    Report list = Report::list();
    for (TokenId id = 0; id < vocabulary.id_limit(); ++id) {
      const GgufTokenType type = given_.types[id];
      const bool is_special = type == GgufTokenType::kControl || type == GgufTokenType::kUnknown;
      if (!is_special && type != GgufTokenType::kUserDefined) continue;
      const std::string content(vocabulary.spelling(id));
      // GGUF has no place for the flag. Phi-3's chat template relies on it to lose its line breaks.
      const bool strips = is_phi3_ && content != "<unk>" && content != "<s>" && content != "<|endoftext|>";
      list.push(Report::record()
                    .add("id", id)
                    .add("content", content)
                    .add("special", is_special)
                    .add("normalized", false)
                    .add("single_word", false)
                    .add("lstrip", false)
                    .add("rstrip", strips));
    }
    return list;
  }

  Report framing(const Vocabulary& vocabulary) const {
    const auto part = [](const char* kind, const std::string& id) {
      return Report::record().add(kind, Report::record().add("id", id).add("type_id", 0));
    };
    Report parts = Report::list();
    Report tokens = Report::record();
    const auto add_end = [&](const char* role, bool by_default) {
      const int id = given_.id_for(role);
      if (id < 0 || !metadata_[fmt::format("tokenizer.ggml.add_{}_token", role)].boolean_or(by_default)) return;
      const std::string token(vocabulary.spelling(id));
      parts.push(part("SpecialToken", token));
      tokens.add(token, Report::record()
                            .add("id", token)
                            .add("ids", Report::list().push(id))
                            .add("tokens", Report::list().push(token)));
    };
    add_end("bos", adds_bos_);
    parts.push(part("Sequence", "A"));
    add_end("eos", false);
    return step_of_type("TemplateProcessing")
        .add("single", parts)
        .add("pair", Report(parts).push(part("Sequence", "B")))
        .add("special_tokens", std::move(tokens));
  }

  MappedFile file_;
  GgufHeader header_;
  const Json& metadata_;
  GgufVocabulary given_;
  Report sections_ = Report::record();
  Report model_ = step_of_type("BPE");
  bool adds_bos_ = false;
  bool is_phi3_ = false;
};

}  // namespace

bool has_gguf_tokenizer(const std::filesystem::path& path) {
  const MappedFile file(path);
  return GgufHeader(file.bytes(), path.string()).metadata().contains("tokenizer.ggml.tokens");
}

TokenizerFile read_gguf_tokenizer(const std::filesystem::path& path) { return GgufTokenizerReader(path).read(); }

std::string gguf_tokenizer_json(const std::filesystem::path& path) {
  const TokenizerFile file = read_gguf_tokenizer(path);
  Report vocabulary = Report::record();
  for (TokenId id = 0; id < file.vocabulary.id_limit(); ++id)
    vocabulary.add(std::string(file.vocabulary.spelling(id)), id);
  Report merges = Report::list();
  for (std::size_t i = 0; i < file.merges.size(); i += 2)
    merges.push(Report::list().push(std::string(file.merges[i])).push(std::string(file.merges[i + 1])));
  Report model = as_report(file.config["model"]);
  model.add("vocab", std::move(vocabulary)).add("merges", std::move(merges));
  return to_json(as_report(file.config).add("model", std::move(model)));
}

}  // namespace strop
