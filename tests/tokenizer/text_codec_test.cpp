#include "tokenizer/text_codec.h"

#include <algorithm>

#include "support/testing.h"
#include "text/languages.h"

namespace strop {
namespace {

using LanguageCodes = std::vector<std::string>;

// A copy of a recorded tokenizer's folder, to be altered.
class Codec : public testing::Test {
 protected:
  void load(const std::string& layout, const std::string& config, const std::string& settings = "") {
    std::filesystem::copy(test_data(layout), folder.path(),
                          std::filesystem::copy_options::overwrite_existing | std::filesystem::copy_options::recursive);
    if (!settings.empty()) folder.write("tokenizer_config.json", settings);
    codec = load_codec(folder.path(), Json::parse(config, "config.json"));
  }
  std::vector<TokenId> ids(std::string_view text) const { return codec->tokenizer().encode(text); }
  // The source's first and last token, and the forced one.
  std::string frame(const TranslateOptions& options) const {
    const TextCodec::Source source = codec->encode("the", options);
    const Tokenizer& tokenizer = codec->tokenizer();
    return tokenizer.token(source.ids.front()) + " " + tokenizer.token(source.ids.back()) + " " +
           (source.forced_bos ? tokenizer.token(*source.forced_bos) : "-");
  }
  testing::AssertionResult refuses(const TranslateOptions& options, std::string_view message) const {
    return fails_with([&] { codec->encode("", options); }, {message});
  }

  TempFolder folder;
  std::unique_ptr<const TextCodec> codec;
};

TEST(LanguageNames, AnyUsualSpellingFindsTheModelsOwn) {
  const LanguageCodes codes = {"ace_Arab", "ace_Latn", "arb_Arab", "deu_Latn", "nob_Latn",
                               "pt_BR",    "pt",       "zho_Hant", "zho_Hans"};
  for (const auto& [wanted, found] :
       std::initializer_list<std::pair<const char*, const char*>>{{"de", "deu_Latn"},
                                                                  {"DE-at", "deu_Latn"},
                                                                  {"German", "deu_Latn"},
                                                                  {"deu", "deu_Latn"},
                                                                  {"ar", "arb_Arab"},
                                                                  {"no", "nob_Latn"},
                                                                  {"ace", "ace_Latn"},
                                                                  {"ace-arab", "ace_Arab"},
                                                                  {"zh", "zho_Hans"},
                                                                  {"zh-CN", "zho_Hans"},
                                                                  {"zh-TW", "zho_Hant"},
                                                                  {"zt", "zho_Hant"},
                                                                  {"pt-PT", "pt"},
                                                                  {"pt-br", "pt_BR"},
                                                                  {"fr", ""},
                                                                  {"de-Cyrl", ""},
                                                                  {"-", ""}}) {
    const std::optional<std::size_t> index = match_language(wanted, codes);
    EXPECT_EQ(index ? codes[*index] : "", found) << wanted;
  }
  EXPECT_FALSE(match_language("zh-Hant", LanguageCodes{"zh"}));
  EXPECT_EQ(name_language("deu_Latn").value_or(LanguageName{}).code, "de");
  EXPECT_EQ(name_language("cmn_Hant").value_or(LanguageName{}).code, "zh-Hant");
  EXPECT_FALSE(name_language("mul"));
}

TEST(LanguageNames, FindMariansVariants) {
  const LanguageCodes tags = {"cmn", "cmn_Hans", "cmn_Hant", "pob", "por"};
  EXPECT_EQ(match_language("zh", tags), 1);
  EXPECT_EQ(match_language("pt-BR", tags), 3);
  EXPECT_EQ(match_language("pt", tags), 4);
  EXPECT_EQ(match_language("pt-PT", tags), 4);
  EXPECT_EQ(match_language("pt-BR", LanguageCodes{"por"}), 0);
  EXPECT_EQ(name_language("pob").value_or(LanguageName{}).code, "pt-BR");
}

TEST_F(Codec, IsAbsentWithoutATokenizer) { EXPECT_EQ(load_codec(folder.path(), Json()), nullptr); }

TEST_F(Codec, T5TurnsLanguagesIntoItsTasksPrefix) {
  load("translation_tokenizers/t5", R"({"model_type": "t5", "task_specific_params": {"summarization": {},
       "translation_en_to_de": {"prefix": "to German: "}, "translation_en_to_fr": {"prefix": "to French: "}}})");
  EXPECT_EQ(codec->languages().sources, LanguageCodes{"en"});
  EXPECT_EQ(codec->languages().targets, (LanguageCodes{"de", "fr"}));
  EXPECT_EQ(codec->encode("the", {.from = "auto", .to = "deu"}).ids, ids("to German: the"));
  EXPECT_EQ(codec->encode("the", {.prefix = "say "}).ids, ids("say the"));
  EXPECT_TRUE(refuses({.from = "de", .to = "en"}, "en to de, en to fr"));
  EXPECT_TRUE(refuses({.from = "en"}, "several tasks"));
  EXPECT_TRUE(refuses({.prefix = "say ", .to = "de"}, "either languages or a prefix"));
}

TEST_F(Codec, T5TidiesSpacesOnlyIfItsSettingsSaySo) {
  load("translation_tokenizers/t5", R"({"model_type": "mt5"})");
  std::vector<TokenId> output = ids("It 's keen , the razor .");
  output.push_back(100000);
  EXPECT_EQ(codec->decode(output), "It's keen, the razor.");
  EXPECT_TRUE(refuses({.to = "de"}, "names no languages"));
  load("translation_tokenizers/t5", R"({"model_type": "mt5"})", "{}");
  EXPECT_EQ(codec->decode(output), "It 's keen , the razor .");
}

TEST_F(Codec, ShowsTheUnknownToken) {
  load("translation_tokenizers/t5", R"({"model_type": "t5"})");
  EXPECT_TRUE(codec->can_spell("the razor"));
  EXPECT_FALSE(codec->can_spell("the ☃azor"));
  EXPECT_EQ(codec->decode(ids("the ☃azor")), "the \uFFFDazor");
}

TEST_F(Codec, T5DropsTheSpaceBeforeAMarker) {
  folder.write("tokenizer.json", R"({"model": {"type": "Unigram", "vocab": [["▁", -1], ["a", -1]]},
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
      "added_tokens": [{"id": 2, "content": "<extra_id_0>"}, {"id": 3, "content": "</s>"}]})");
  codec = load_codec(folder.path(), Json::parse(R"({"model_type": "t5"})", "config.json"));
  EXPECT_EQ(codec->encode_raw("a <extra_id_0> a </s>", {}).ids, (std::vector<TokenId>{0, 1, 2, 0, 1, 3}));
  EXPECT_EQ(codec->encode_raw(" </s>", {}).ids, std::vector<TokenId>{3});
}

TEST_F(Codec, ASourceNeverSpellsAControlToken) {
  const std::string source = "the </s> <s><pad> <extra_id_0> ＜／s＞ __de__ deu_Latn <mask> razor";
  for (const auto& [layout, type] : std::initializer_list<std::pair<std::string, std::string>>{
           {"t5", "t5"}, {"marian", "marian"}, {"m2m100", "m2m_100"}, {"nllb", "m2m_100"}, {"bart", "bart"}}) {
    const TempFolder own;
    std::filesystem::copy(test_data("translation_tokenizers/" + layout), own.path());
    codec = load_codec(own.path(), Json::parse(R"({"model_type": ")" + type + "\"}", "config.json"));
    const TranslateOptions options{.to = type == "m2m_100" || type == "marian" ? "de" : ""};
    const Tokenizer& tokenizer = codec->tokenizer();
    const auto count_control = [&](const std::vector<TokenId>& tokens) {
      return std::ranges::count_if(tokens, [&](TokenId id) {
        return tokenizer.token(id) != "<unk>" && tokenizer.decode({&id, 1}, true) != tokenizer.decode({&id, 1});
      });
    };
    const auto of_the_frame = count_control(codec->encode("the razor", options).ids);
    EXPECT_EQ(count_control(codec->encode(source, options).ids), of_the_frame) << layout;
    EXPECT_GT(count_control(codec->encode_raw(source, options).ids), of_the_frame) << layout;
  }
}

TEST_F(Codec, MarianTagsTheSourceIfItHasSeveralTargets) {
  load("translation_tokenizers/marian", R"({"model_type": "marian"})");
  EXPECT_EQ(codec->languages().targets, (LanguageCodes{"cmn_Hans", "cmn_Hant", "deu", "fra"}));
  EXPECT_EQ(codec->encode("the", {.from = "en", .to = "zh"}).ids, ids(">>cmn_Hans<< the"));
  EXPECT_EQ(codec->encode(">>fra<< the", {}).ids, ids(">>fra<< the"));
  for (const char* text : {"the", ">>xyz<< the"}) {
    EXPECT_TRUE(fails_with([&] { codec->encode(text, {}); }, {"needs a target language"}));
  }
  EXPECT_TRUE(refuses({.to = "es"}, "cmn_Hans, cmn_Hant, deu, fra"));
  EXPECT_TRUE(refuses({.from = "de"}, "source language \"de\". Choose from: en"));
}

TEST_F(Codec, MarianWithOnePairOnlyChecksIt) {
  load("translation_tokenizers/marian-separate", R"({"model_type": "marian"})");
  EXPECT_EQ(codec->encode("the", {.from = "auto", .to = "de"}).ids, ids("the"));
  EXPECT_TRUE(refuses({.to = "fr"}, "Choose from: de"));
  EXPECT_EQ(codec->decode(Tokenizer((folder.path() / "target.spm").string()).encode("Hallo Welt")), "Hallo Welt");
}

TEST_F(Codec, M2m100NeedsATargetFromSomewhere) {
  load("translation_tokenizers/m2m100", R"({"model_type": "m2m_100"})");
  EXPECT_EQ(codec->languages().targets.size(), 100);
  EXPECT_EQ(frame({.from = "fra", .to = "ja"}), "__fr__ </s> __ja__");
  EXPECT_EQ(codec->decode(ids("the razor")), "the razor");
  EXPECT_TRUE(refuses({}, "needs a target language"));
  EXPECT_TRUE(refuses({.from = "auto", .to = "de"}, "cannot be detected"));
  load("translation_tokenizers/m2m100", R"({"model_type": "m2m_100", "forced_bos_token_id": 9})");
  EXPECT_EQ(frame({}), "__en__ </s> -");
  load("translation_tokenizers/m2m100", R"({"model_type": "m2m_100"})", R"({"src_lang": "ko", "tgt_lang": "de"})");
  EXPECT_EQ(frame({}), "__ko__ </s> __de__");
}

TEST_F(Codec, NllbTakesTwoLetterCodes) {
  load("translation_tokenizers/nllb", R"({"model_type": "m2m_100"})", "{}");
  EXPECT_EQ(codec->languages().sources.size(), 202);
  EXPECT_EQ(frame({.to = "fa"}), "eng_Latn </s> pes_Arab");
  EXPECT_TRUE(refuses({.to = "xx"}, "ace_Arab, ace_Latn"));
  load("translation_tokenizers/nllb", R"({"model_type": "m2m_100"})", R"({"legacy_behaviour": true})");
  EXPECT_TRUE(frame({.from = "sw", .to = "de"}).ends_with(" swh_Latn deu_Latn"));
}

}  // namespace
}  // namespace strop
