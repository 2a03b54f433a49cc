// transformers runs the SentencePiece library for Marian and M2M100, and converts the other families' files for
// `tokenizers`. The two break ties and treat spaces differently, so each family goes the same way here.
#include "tokenizer/tokenizer_layouts.h"

#include <algorithm>

#include "base/error.h"
#include "formats/gguf_file.h"
#include "formats/weight_files.h"
#include "text/language_tables.h"
#include "text/languages.h"
#include "text/text_file.h"
#include "text/utf8.h"
#include "tokenizer/gguf_tokenizer.h"
#include "tokenizer/step_builders.h"
#include "tokenizer/tokenizer_assembly.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

bool is_for(const fs::path& folder, std::initializer_list<std::string_view> families, bool if_unnamed) {
  std::string name = read_optional_json(folder / "tokenizer_config.json")["tokenizer_class"].string_or("");
  if (name.empty()) name = read_optional_json(folder / "config.json")["model_type"].string_or("");
  if (name.empty()) return if_unnamed;
  return std::ranges::any_of(families, [&](std::string_view family) { return name.starts_with(family); });
}

std::optional<Charsmap> charsmap_of(const SentencePiece& model, const fs::path& path) {
  if (model.charsmap().empty()) return std::nullopt;
  return Charsmap(model.charsmap(),
                  [&] { fail("{}: its character map is damaged. Download the file again", path.string()); });
}

// Its vocabulary and merges are kept out of the JSON.
Report bpe_section() { return step_of_type("BPE").add("vocab", Report::record()).add("merges", Report::list()); }

// Returns the end token.
TokenId add_usual_tokens(TokenizerAssembly& assembly) {
  assembly.add_numbered_tokens();
  const TokenId end = assembly.add_special_token(assembly.role("eos_token", "</s>"));
  assembly.add_special_token(assembly.role("unk_token", "<unk>"));
  assembly.add_special_token(assembly.role("pad_token", "<pad>"));
  for (const std::string& spelling : assembly.listed_special_tokens()) assembly.add_special_token(spelling);
  return end;
}

// The library cuts the text into pieces, and the assembly's vocabulary numbers them.
TokenizerFile finish_with_library(TokenizerAssembly assembly, const fs::path& model, bool language_tags,
                                  const std::vector<TokenId>& before, TokenId end) {
  constexpr int kEverySpace = 65536;
  const Report sections = Report::record()
                              .add("model", Report::record()
                                                .add("unk_token", assembly.role("unk_token", "<unk>"))
                                                .add("language_tags", language_tags))
                              .add("decoder", piece_decoder(kEverySpace, kEverySpace));
  TokenizerFile file = std::move(assembly).finish(sections, before, {end});
  file.sentencepiece.emplace(model);
  return file;
}

TokenizerFile read_marian_files(const fs::path& model) {
  TokenizerAssembly assembly(model);
  const bool own_vocabulary =
      model.filename() == "target.spm" && assembly.settings()["separate_vocabs"].boolean_or(false);
  assembly.add_pieces_from(model.parent_path() / (own_vocabulary ? "target_vocab.json" : "vocab.json"));
  const TokenId end = add_usual_tokens(assembly);
  return finish_with_library(std::move(assembly), model, true, {}, end);
}

TokenizerFile read_m2m100_files(const fs::path& model) {
  TokenizerAssembly assembly(model);
  assembly.add_pieces_from(model.parent_path() / "vocab.json");
  const bool is_wmt21 = assembly.settings()["language_codes"].string_or("") == "wmt21";
  const auto add_language = [&](std::string_view code) {
    return assembly.add_special_token(fmt::format("__{}__", code));
  };
  for (const std::string_view code : split_at(is_wmt21 ? kWmt21Languages : kM2m100Languages, " ")) add_language(code);
  const TokenId end = add_usual_tokens(assembly);
  assembly.add_special_token(assembly.role("bos_token", "<s>"));
  const TokenId language = add_language(assembly.settings()["src_lang"].string_or("en"));
  return finish_with_library(std::move(assembly), model, false, {language}, end);
}

TokenizerFile read_t5_files(const fs::path& path) {
  const SentencePiece model(path);
  TokenizerAssembly assembly(path);
  for (int id = 0; id < model.size(); ++id) assembly.add_piece(model.piece(id));
  for (int i = assembly.settings()["extra_ids"].integer_or(100, 0, 1 << 16) - 1; i >= 0; --i) {
    assembly.add_special_token(fmt::format("<extra_id_{}>", i));
  }
  const TokenId end = add_usual_tokens(assembly);
  for (int id = 0; id < model.size(); ++id) {
    if (model.is_control(id)) assembly.add_special_token(model.piece(id));
  }
  const TokenId unknown = assembly.add_special_token(assembly.role("unk_token", "<unk>"));
  const Report sections =
      Report::record()
          .add("model", step_of_type("Unigram").add("unk_id", unknown))
          .add("pre_tokenizer", step_sequence("pretokenizers", {step_of_type("WhitespaceSplit"), metaspace_step()}))
          .add("decoder", metaspace_step());
  TokenizerFile file = std::move(assembly).finish(sections, {}, {end});
  file.charsmap = charsmap_of(model, path);
  file.scores.resize(file.vocabulary.id_limit());
  for (int id = 0; id < model.size(); ++id) file.scores[id] = model.score(id);
  return file;
}

// A piece ranks by its id, whichever two pieces it is joined from.
StringList implied_merges(const Vocabulary& vocabulary) {
  StringList merges;
  for (TokenId id = 0; id < vocabulary.id_limit(); ++id) {
    const std::string_view piece = vocabulary.spelling(id);
    for (std::size_t cut = 1; cut < piece.size(); ++cut) {
      if (is_continuation_byte(piece[cut])) continue;
      if (vocabulary.find(piece.substr(0, cut)) == kNoToken || vocabulary.find(piece.substr(cut)) == kNoToken) continue;
      merges.push_back(piece.substr(0, cut));
      merges.push_back(piece.substr(cut));
    }
  }
  return merges;
}

TokenizerFile read_nllb_files(const fs::path& path) {
  const SentencePiece model(path);
  TokenizerAssembly assembly(path);
  const std::vector<std::string> first = {assembly.role("bos_token", "<s>"), assembly.role("pad_token", "<pad>"),
                                          assembly.role("eos_token", "</s>"), assembly.role("unk_token", "<unk>")};
  for (const std::string& spelling : first) assembly.add_piece(spelling);
  for (int id = 0; id < model.size(); ++id) {
    if (std::ranges::find(first, model.piece(id)) == first.end()) assembly.add_piece(model.piece(id));
  }
  StringList merges = implied_merges(assembly.vocabulary());
  const TokenId end = add_usual_tokens(assembly);
  assembly.add_special_token(first[0]);
  if (assembly.listed_special_tokens().empty() && assembly.settings()["added_tokens_decoder"].is_null()) {
    for (const std::string_view code : split_at(kNllbLanguages, " ")) assembly.add_special_token(std::string(code));
  }
  assembly.add_token(
      {.content = assembly.role("mask_token", "<mask>"), .special = true, .normalized = true, .strips_left = true});
  const TokenId language = assembly.add_special_token(assembly.settings()["src_lang"].string_or("eng_Latn"));
  const Report sections =
      Report::record()
          .add("model", bpe_section().add("fuse_unk", true).add("unk_token", first[3]))
          .add("normalizer", model.charsmap().empty() ? Report() : replace_step("Regex", " {2,}", " "))
          .add("pre_tokenizer", metaspace_step())
          .add("decoder", metaspace_step());
  TokenizerFile file = assembly.settings()["legacy_behaviour"].boolean_or(false)
                           ? std::move(assembly).finish(sections, {}, {end, language})
                           : std::move(assembly).finish(sections, {language}, {end});
  file.charsmap = charsmap_of(model, path);
  file.merges = std::move(merges);
  return file;
}

TokenizerFile read_bart_files(const fs::path& merges) {
  TokenizerAssembly assembly(merges);
  assembly.add_pieces_from(merges.parent_path() / "vocab.json");
  const TokenId end = add_usual_tokens(assembly);
  const TokenId start = assembly.add_special_token(assembly.role("bos_token", "<s>"));
  assembly.add_special_token(assembly.role("mask_token", "<mask>"));
  const bool adds_space = assembly.settings()["add_prefix_space"].boolean_or(false);
  const Report sections = Report::record()
                              .add("model", bpe_section())
                              .add("pre_tokenizer", step_of_type("ByteLevel").add("add_prefix_space", adds_space))
                              .add("decoder", step_of_type("ByteLevel"));
  TokenizerFile file = std::move(assembly).finish(sections, "RobertaProcessing", start, end);
  const std::string text = read_stored_text(merges);
  for (const std::string_view line : split_at(text, "\n")) {
    if (line.starts_with("#version")) continue;
    const std::vector<std::string_view> pair = split_at(line, " ");
    if (pair.size() != 2) {
      fail("{}: merge {} is not two tokens. Download the file again", merges.string(), file.merges.size() / 2 + 1);
    }
    for (const std::string_view token : pair) file.merges.push_back(token);
  }
  return file;
}

// A piece's id is the number of its line, blank ones included.
TokenizerFile read_bert_files(const fs::path& vocabulary) {
  TokenizerAssembly assembly(vocabulary);
  const std::string text = read_stored_text(vocabulary);
  if (text.empty()) fail("{}: the vocabulary is empty. Download the file again", vocabulary.string());
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    assembly.add_piece(line);
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
  }
  assembly.add_numbered_tokens();
  const std::string unknown = assembly.role("unk_token", "[UNK]");
  assembly.add_special_token(unknown);
  const TokenId end = assembly.add_special_token(assembly.role("sep_token", "[SEP]"));
  assembly.add_special_token(assembly.role("pad_token", "[PAD]"));
  const TokenId start = assembly.add_special_token(assembly.role("cls_token", "[CLS]"));
  assembly.add_special_token(assembly.role("mask_token", "[MASK]"));
  const Report sections =
      bert_steps(assembly.settings(), Json()).add("model", step_of_type("WordPiece").add("unk_token", unknown));
  return std::move(assembly).finish(sections, "BertProcessing", start, end);
}

// Other families use the same file names with other ids.
bool is_of_known_family(const fs::path& file) {
  const fs::path folder = file.parent_path();
  if (file.filename() == "spiece.model") return is_for(folder, {"T5", "MT5", "t5", "mt5"}, true);
  if (file.filename() == "sentencepiece.bpe.model") return is_for(folder, {"M2M100", "Nllb", "m2m_100"}, true);
  if (file.filename() == "vocab.txt")
    return is_for(folder, {"BertTokenizer", "DistilBert", "Electra", "bert", "distilbert", "electra"}, true);
  return file.filename() != "merges.txt" || is_for(folder, {"Bart", "Roberta", "bart", "roberta"}, false);
}

}  // namespace

std::optional<fs::path> find_tokenizer(const fs::path& folder) {
  for (const char* name : {"source.spm", "tokenizer.json", "tokenizer/tokenizer.json", "spiece.model",
                           "sentencepiece.bpe.model", "merges.txt", "vocab.txt"}) {
    if (has_entry(folder / name) && is_of_known_family(folder / name)) return folder / name;
  }
  return std::nullopt;
}

TokenizerFile read_any_tokenizer(const fs::path& main_file) {
  if (is_gguf_file(main_file)) return read_gguf_tokenizer(main_file);
  if (!is_of_known_family(main_file)) {
    fail("{}: such a file is read only for T5, M2M100, NLLB, BART, RoBERTa and BERT. Use the model's tokenizer.json",
         main_file.string());
  }
  const fs::path name = main_file.filename();
  if (name == "source.spm" || name == "target.spm") return read_marian_files(main_file);
  if (name == "spiece.model") return read_t5_files(main_file);
  if (name == "merges.txt") return read_bart_files(main_file);
  if (name == "vocab.txt") return read_bert_files(main_file);
  if (name != "sentencepiece.bpe.model") return read_tokenizer_file(main_file);
  const fs::path folder = main_file.parent_path();
  const bool is_m2m100 = has_entry(folder / "vocab.json") || is_for(folder, {"M2M100"}, false);
  return is_m2m100 ? read_m2m100_files(main_file) : read_nllb_files(main_file);
}

}  // namespace strop
