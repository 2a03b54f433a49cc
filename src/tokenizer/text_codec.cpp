#include "tokenizer/text_codec.h"

#include <algorithm>

#include "base/error.h"
#include "text/languages.h"
#include "text/utf8.h"
#include "tokenizer/compact_vocabulary.h"
#include "tokenizer/control_tokens.h"
#include "tokenizer/sentencepiece.h"
#include "tokenizer/tokenizer_assembly.h"
#include "tokenizer/tokenizer_layouts.h"

namespace strop {
namespace {

// The languages on one side of a model, as the model spells them.
struct LanguageSide {
  const char* side;
  std::vector<std::string> codes;

  std::string listed() const {
    std::string text;
    for (const std::string& code : codes) text += (text.empty() ? "" : ", ") + code;
    return text;
  }
  std::size_t index_of(const std::string& wanted) const {
    if (const std::optional<std::size_t> index = match_language(wanted, codes)) return *index;
    if (wanted == "auto") fail("the {} language cannot be detected. Choose from: {}", side, listed());
    fail("the model has no {} language \"{:.40}\". Choose from: {}", side, repair_utf8(wanted), listed());
  }
  // For a side that the model is not told about.
  void check(const std::string& wanted) const {
    if (!wanted.empty() && wanted != "auto" && !codes.empty()) index_of(wanted);
  }
};

// transformers' clean_up_tokenization_spaces.
std::string tidy_spaces(std::string text) {
  for (const std::string_view spaced : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    std::string tidy(spaced);
    std::erase(tidy, ' ');
    for (std::size_t at = text.find(spaced); at != std::string::npos; at = text.find(spaced, at + tidy.size())) {
      text.replace(at, spaced.size(), tidy);
    }
  }
  return text;
}

// One tokenizer on both sides, and no way to choose a language: BART. The other families refine it.
class PlainCodec : public TextCodec {
 public:
  PlainCodec(const std::filesystem::path& folder, const std::filesystem::path& file)
      : settings_(read_optional_json(folder / "tokenizer_config.json")),
        source_(file.string()),
        target_(source_),
        control_(source_) {}

  Source encode_source(const MixedText& text, const TranslateOptions& options) const override {
    if (!options.to.empty() || (!options.from.empty() && options.from != "auto")) {
      fail(
          "the model names no languages, so none can be chosen. If it expects an instruction, give that as the prefix");
    }
    return {encode_after(options.prefix, text)};
  }

  std::string decode(std::span<const TokenId> ids) const override {
    std::vector<TokenId> known(ids.begin(), ids.end());
    std::erase_if(known, [&](TokenId id) { return id < 0 || id >= target_.vocab_size(); });
    const std::string text = has_unknown(target_, known) ? decode_with_unknowns(known) : target_.decode(known, true);
    return tidies_spaces_ ? tidy_spaces(text) : text;
  }

  bool can_spell(std::string_view text) const override { return !has_unknown(source_, source_.encode(text, false)); }

  Languages languages() const override { return {from_.codes, to_.codes}; }
  const Tokenizer& tokenizer() const override { return source_; }

 protected:
  std::vector<TokenId> encode_after(std::string prefix, const MixedText& text, bool add_special_tokens = true) const {
    MixedText whole = MixedText::own(std::move(prefix));
    whole.append(text);
    return encode_mixed(source_, whole, control_, add_special_tokens);
  }

  // transformers ignores this setting for BART and NLLB.
  void tidy_if_asked() { tidies_spaces_ = settings_["clean_up_tokenization_spaces"].boolean_or(false); }

  Json settings_;
  Tokenizer source_;
  Tokenizer target_;
  ControlTokens control_;
  LanguageSide from_{"source"};
  LanguageSide to_{"target"};

 private:
  static std::string unknown_token(const Json& settings) {
    const Json token = settings["unk_token"];
    const std::string name = (token.is_object() ? token["content"] : token).string_or("");
    return name.empty() ? "<unk>" : name;
  }

  bool has_unknown(const Tokenizer& tokenizer, std::span<const TokenId> ids) const {
    return std::ranges::any_of(ids, [&](TokenId id) { return tokenizer.token(id) == unknown_; });
  }

  // Skipping it with the other special tokens would hide that a character is missing.
  std::string decode_with_unknowns(std::vector<TokenId> ids) const {
    std::erase_if(ids, [&](TokenId id) {
      return target_.token(id) != unknown_ && target_.decode({&id, 1}, true) != target_.decode({&id, 1}, false);
    });
    std::string text = target_.decode(ids, false);
    for (std::size_t at = 0; (at = text.find(unknown_, at)) != std::string::npos; at += kReplacementCharacter.size()) {
      text.replace(at, unknown_.size(), kReplacementCharacter);
    }
    return text;
  }

  std::string unknown_ = unknown_token(settings_);
  bool tidies_spaces_ = false;
};

// A pair of languages is one of the config's tasks, and is asked for in words.
class T5Codec : public PlainCodec {
 public:
  T5Codec(const std::filesystem::path& folder, const std::filesystem::path& file, const Json& config)
      : PlainCodec(folder, file) {
    tidy_if_asked();
    // mT5 has its markers among the ordinary pieces.
    for (TokenId id = 0; id < source_.vocab_size(); ++id) {
      if (source_.token(id).find("<extra_id_") != std::string::npos) control_.add(id);
    }
    const Json tasks = config["task_specific_params"];
    if (tasks.is_null()) return;
    tasks.for_each_member([&](const std::string& name, const Json& task) {
      const std::vector<std::string_view> words = split_at(name, "_");
      if (words.size() != 4 || words[0] != "translation" || words[2] != "to") return;
      tasks_.push_back({enlist(from_, words[1]), enlist(to_, words[3]), task["prefix"].string_or("")});
    });
  }

  Source encode_source(const MixedText& text, const TranslateOptions& options) const override {
    Source source =
        PlainCodec::encode_source(text, tasks_.empty() ? options : TranslateOptions{.prefix = prefix(options)});
    // transformers drops the space before a marker, though some tokenizer.json files keep it.
    std::vector<TokenId>& ids = source.ids;
    for (std::size_t i = ids.size(); i-- > 1;) {
      const std::string token = source_.token(ids[i]);
      if ((token == "</s>" || token.starts_with("<extra_id_")) && source_.token(ids[i - 1]) == "▁") {
        ids.erase(ids.begin() + static_cast<std::ptrdiff_t>(--i));
      }
    }
    return source;
  }

 private:
  struct Task {
    std::size_t from;
    std::size_t to;
    std::string prefix;
  };

  static std::size_t enlist(LanguageSide& side, std::string_view code) {
    const std::size_t index = std::ranges::find(side.codes, code) - side.codes.begin();
    if (index == side.codes.size()) side.codes.emplace_back(code);
    return index;
  }

  std::string prefix(const TranslateOptions& options) const {
    const bool any_source = options.from.empty() || options.from == "auto";
    if (options.to.empty() && (any_source || !options.prefix.empty())) return options.prefix;
    const Task* chosen = nullptr;
    int matches = 0;
    std::string pairs;
    for (const Task& task : tasks_) {
      pairs += fmt::format("{}{} to {}", pairs.empty() ? "" : ", ", from_.codes[task.from], to_.codes[task.to]);
      if ((any_source || match_language(options.from, from_.codes) == task.from) &&
          (options.to.empty() || match_language(options.to, to_.codes) == task.to)) {
        chosen = &task;
        ++matches;
      }
    }
    if (chosen == nullptr || matches > 1) {
      fail("the model has {} from \"{:.40}\" to \"{:.40}\". Choose from: {}; or give the task as the prefix",
           matches > 1 ? "several tasks" : "no task", any_source ? "auto" : repair_utf8(options.from),
           repair_utf8(options.to), pairs);
    }
    if (!options.prefix.empty() && options.prefix != chosen->prefix) {
      fail("for this model the languages stand for the prefix \"{:.80}\". Give either languages or a prefix",
           chosen->prefix);
    }
    return chosen->prefix;
  }

  std::vector<Task> tasks_;
};

// A model with several target languages is told which by a first token such as >>deu<<.
class MarianCodec : public PlainCodec {
 public:
  MarianCodec(const std::filesystem::path& folder, const std::filesystem::path& file) : PlainCodec(folder, file) {
    tidy_if_asked();
    if (settings_["separate_vocabs"].boolean_or(false)) target_ = Tokenizer((folder / "target.spm").string());
    for (TokenId id = 0; id < source_.vocab_size(); ++id) {
      const std::string token = source_.token(id);
      if (token.size() > 4 && token.starts_with(">>") && token.ends_with("<<")) {
        to_.codes.push_back(token.substr(2, token.size() - 4));
      }
    }
    std::ranges::sort(to_.codes);
    tagged_ = to_.codes.size();
    from_.codes = declared("source_lang");
    // Among several targets, only a tag can choose.
    if (tagged_ > 1) return;
    for (const std::string& code : declared("target_lang")) {
      if (!match_language(code, to_.codes)) to_.codes.push_back(code);
    }
  }

  Source encode_source(const MixedText& text, const TranslateOptions& options) const override {
    from_.check(options.from);
    std::string whole = options.prefix + text.bytes();
    std::optional<std::size_t> target;
    if (!options.to.empty() && !to_.codes.empty()) target = to_.index_of(options.to);
    if (to_.codes.size() == 1) target = 0;
    if (language_tag_size(whole) == 0) {
      if (target && *target < tagged_) whole.insert(0, ">>" + to_.codes[*target] + "<<");
      // An empty text passes, since each line may bring its own tag.
      if (!target && tagged_ > 1 && !text.bytes().empty()) {
        fail("the model needs a target language (--to), or a tag such as >>{}<< before the text. Choose from: {}",
             to_.codes.front(), to_.listed());
      }
    }
    return {encode_after(whole.substr(0, whole.size() - text.bytes().size()), text)};
  }

  std::size_t language_tag_size(std::string_view line) const override {
    constexpr std::size_t kLongestTag = 24;
    const std::size_t end = line.substr(0, kLongestTag).find("<<");
    if (!line.starts_with(">>") || end == std::string_view::npos) return 0;
    const auto tags = std::span(to_.codes).first(tagged_);
    return std::ranges::find(tags, line.substr(2, end - 2)) != tags.end() ? end + 2 : 0;
  }

 private:
  // Nothing for a group of languages, such as "mul" or "ROMANCE".
  std::vector<std::string> declared(const char* key) const {
    const std::string text = settings_[key].string_or("");
    std::vector<std::string> codes;
    for (const std::string_view code : split_at(text, "+")) {
      if (!name_language(code)) return {};
      codes.emplace_back(code);
    }
    return codes;
  }

  std::size_t tagged_ = 0;
};

// M2M100 and NLLB: the source begins with its language's token, and the output is made to begin with the target's.
class ManyToManyCodec : public PlainCodec {
 public:
  ManyToManyCodec(const std::filesystem::path& folder, const std::filesystem::path& file, const Json& config)
      : PlainCodec(folder, file),
        language_last_(settings_["legacy_behaviour"].boolean_or(false)),
        default_source_(settings_["src_lang"].string_or("en")),
        default_target_(settings_["tgt_lang"].string_or("")),
        has_own_target_(!config["forced_bos_token_id"].is_null() ||
                        !read_optional_json(folder / "generation_config.json")["forced_bos_token_id"].is_null()) {
    for (TokenId id = 0; id < source_.vocab_size(); ++id) {
      const std::string token = source_.token(id);
      if (token == "</s>") end_ = id;
      const bool is_m2m100 = has_shape(token, "__aa__") || has_shape(token, "__aaa__");
      if (!is_m2m100 && !has_shape(token, "aaa_Aaaa")) continue;
      if (is_m2m100) tidy_if_asked();
      from_.codes.push_back(is_m2m100 ? token.substr(2, token.size() - 4) : token);
      tokens_.push_back(id);
      control_.add(id);
    }
    to_.codes = from_.codes;
  }

  Source encode_source(const MixedText& text, const TranslateOptions& options) const override {
    if (tokens_.empty()) return PlainCodec::encode_source(text, options);
    const TokenId language = tokens_[from_.index_of(options.from.empty() ? default_source_ : options.from)];
    Source source{encode_after(options.prefix, text, false)};
    source.ids.push_back(end_);
    source.ids.insert(language_last_ ? source.ids.end() : source.ids.begin(), language);
    if (options.to.empty() && has_own_target_) return source;
    const std::string& target = options.to.empty() ? default_target_ : options.to;
    if (target.empty()) fail("the model needs a target language (--to). Choose from: {}", to_.listed());
    source.forced_bos = tokens_[to_.index_of(target)];
    return source;
  }

  std::string decode(std::span<const TokenId> ids) const override {
    // Not every tokenizer marks its languages as special.
    std::vector<TokenId> text(ids.begin(), ids.end());
    std::erase_if(text, [&](TokenId id) { return std::ranges::binary_search(tokens_, id); });
    return PlainCodec::decode(text);
  }

  std::string default_source() const override { return tokens_.empty() ? "" : default_source_; }

 private:
  // In `shape`, a and A stand for any small and capital letter.
  static bool has_shape(std::string_view token, std::string_view shape) {
    return std::ranges::equal(token, shape, [](char c, char kind) {
      return kind == 'a' ? c >= 'a' && c <= 'z' : kind == 'A' ? c >= 'A' && c <= 'Z' : c == kind;
    });
  }

  bool language_last_;
  std::string default_source_;
  std::string default_target_;
  bool has_own_target_;
  TokenId end_ = 2;
  std::vector<TokenId> tokens_;  // of each language
};

// The ModernBERT translator, from Japanese to Chinese.
class MangaCodec : public PlainCodec {
 public:
  MangaCodec(const std::filesystem::path& folder, const std::filesystem::path& file)
      : PlainCodec(folder, file), vocabulary_(folder / "vocab.json"), pieces_(folder / "joint.model") {
    if (vocabulary_.piece_limit() > pieces_.size()) {
      fail("{}: dat_ids names piece {}, but joint.model has only {}. Download both files again",
           (folder / "vocab.json").string(), vocabulary_.piece_limit() - 1, pieces_.size());
    }
    from_.codes = {"ja"};
    to_.codes = {"zh"};
  }

  Source encode_source(const MixedText& text, const TranslateOptions& options) const override {
    from_.check(options.from);
    to_.check(options.to);
    return {encode_after(options.prefix, text)};
  }

  std::string decode(std::span<const TokenId> ids) const override { return pieces_.decode(vocabulary_.pieces(ids)); }
  // Speech bubbles.
  TrainedSources trained_sources() const override { return {.most_tokens = 115, .have_several_sentences = true}; }

 private:
  CompactVocabulary vocabulary_;
  SentencePiece pieces_;
};

}  // namespace

std::unique_ptr<const TextCodec> load_codec(const std::filesystem::path& folder, const Json& config) {
  const std::optional<std::filesystem::path> file = find_tokenizer(folder);
  if (!file) return nullptr;
  const std::string& type = config["model_type"].string();
  if (type == "t5" || type == "mt5") return std::make_unique<T5Codec>(folder, *file, config);
  if (type == "marian") return std::make_unique<MarianCodec>(folder, *file);
  if (type == "m2m_100") return std::make_unique<ManyToManyCodec>(folder, *file, config);
  if (type == "jmangatranslator-fast") return std::make_unique<MangaCodec>(folder, *file);
  return std::make_unique<PlainCodec>(folder, *file);
}

}  // namespace strop
