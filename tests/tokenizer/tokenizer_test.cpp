#include "strop/tokenizer.h"

#include <fmt/format.h>

#include <random>

#include "base/json.h"
#include "base/mapped_file.h"
#include "strop/error.h"
#include "support/testing.h"
#include "text/utf8.h"
#include "tokenizer/stream_decoder.h"

namespace strop {
namespace {

using Ids = std::vector<TokenId>;

constexpr const char* kStyles[] = {"gpt2", "llama2", "mistral", "llama3", "qwen", "gemma", "smollm2", "t5"};
constexpr std::string_view kTinyModel = R"("model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]})";

Json recorded(const std::string& name) { return Json::read(test_data("tokenizers/" + name)); }
Tokenizer style(const std::string& name) { return Tokenizer(test_data("tokenizers/" + name)); }

Tokenizer with_members(std::string_view members) {
  return Tokenizer(TempFolder().write("tokenizer.json", fmt::format("{{{}}}", members)));
}

Tokenizer tiny_with(std::string_view members) { return with_members(fmt::format("{}, {}", members, kTinyModel)); }

Tokenizer with_decoder(const Json& decoder) {
  return with_members(
      fmt::format(R"("decoder": {}, "model": {})", decoder.dump(), recorded("decoding_probe.json").dump()));
}

Ids ids_of(const Json& list) {
  Ids ids;
  for (const Json& id : list.elements()) ids.push_back(id.integer(0, 9999));
  return ids;
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

std::string streamed(const Tokenizer& tokenizer, std::span<const TokenId> ids, std::size_t prompt_size = 0) {
  StreamDecoder stream(tokenizer, ids.first(prompt_size));
  std::string text;
  for (const TokenId id : ids.subspan(prompt_size)) {
    const std::string piece = stream.push(id);
    EXPECT_TRUE(is_utf8(piece));
    text += piece;
  }
  return text + stream.finish();
}

TEST(Tokenizer, MatchesTheReferenceInEveryStyle) {
  for (const std::string name : kStyles) {
    const Tokenizer tokenizer = style(name);
    for (const Json& row : recorded(name + "/expected.json").elements()) {
      const std::string& text = row["text"].string();
      SCOPED_TRACE(name + ": " + text);
      const Ids ids = ids_of(row["ids"]);
      EXPECT_EQ(tokenizer.encode(text), ids);
      EXPECT_EQ(tokenizer.encode(text, false).size(), ids.size() - row["framing"].integer(0, 2));
      EXPECT_EQ(tokenizer.decode(ids), row["decoded"].string());
      EXPECT_EQ(tokenizer.decode(ids, true), row["skipped"].string());
      EXPECT_EQ(streamed(tokenizer, ids), row["skipped"].string());
    }
  }
}

// Normalisers, pre-tokenizers, added tokens and post-processors, before a model that spells out what reaches it.
TEST(Tokenizer, MatchesTheReferenceInEveryEncodingStep) {
  const std::string model = recorded("encoding_probe.json").dump();
  const Json texts = recorded("texts.json");
  for (const Json& part : recorded("parts.json").elements()) {
    const std::string sections = part["sections"].dump();
    SCOPED_TRACE(sections);
    const Tokenizer tokenizer = with_members(fmt::format(R"({}, "decoder": {{"type": "ByteFallback"}}, "model": {})",
                                                         sections.substr(1, sections.size() - 2), model));
    for (std::size_t i = 0; i < texts.size(); ++i) {
      EXPECT_EQ(tokenizer.decode(tokenizer.encode(texts.at(i).string())), part["seen"].at(i).string());
    }
  }
}

// ignore_merges, fuse_unk, byte_fallback, affixes, the cost of an unknown and the precision of scores.
TEST(Tokenizer, MatchesTheReferenceInEveryModelOption) {
  // The lines are used as they are, because reading and printing a score could change its digits.
  const MappedFile file(test_data("tokenizers/models.json"));
  std::size_t end = file.text().find('\n');
  for (const Json& entry : recorded("models.json").elements()) {
    const std::size_t begin = end + 2;
    end = file.text().find('\n', begin);
    const std::string_view members = file.text().substr(begin, file.text().rfind('}', end) - begin);
    SCOPED_TRACE(members);
    const Tokenizer tokenizer = with_members(members);
    for (const Json& row : entry["cases"].elements())
      EXPECT_EQ(tokenizer.encode(row["text"].string()), ids_of(row["ids"]));
  }
}

TEST(Tokenizer, MatchesTheReferenceInEveryDecoder) {
  for (const Json& entry : recorded("decoders.json").elements()) {
    SCOPED_TRACE(entry["decoder"].dump());
    const Tokenizer tokenizer = with_decoder(entry["decoder"]);
    for (const Json& row : entry["cases"].elements()) {
      EXPECT_EQ(tokenizer.decode(ids_of(row["ids"])), row["text"].string());
      EXPECT_EQ(streamed(tokenizer, ids_of(row["ids"])), row["text"].string());
    }
  }
}

// A quadratic method would not finish these.
TEST(Tokenizer, TakesAMegabyteWithoutABreak) {
  const Tokenizer gemma = style("gemma");
  const std::string word = repeated("theother", 1 << 17);
  const Ids ids = gemma.encode(word);
  EXPECT_LT(ids.size(), word.size() * 3 / 4);
  EXPECT_TRUE(gemma.decode(ids, true) == word);

  const Tokenizer qwen = style("qwen");
  const std::string spaces(1 << 18, ' ');
  EXPECT_TRUE(qwen.decode(qwen.encode(spaces + "a")) == spaces + "a");
  EXPECT_TRUE(qwen.decode(qwen.encode(repeated("\u0315\u0323", 1 << 16))) ==
              repeated("\u0323", 1 << 16) + repeated("\u0315", 1 << 16));
}

TEST(Tokenizer, NeverTruncatesOrPads) {
  const Tokenizer tokenizer =
      tiny_with(R"("truncation": {"max_length": 2, "stride": 0}, "padding": {"strategy": {"Fixed": 9}, "pad_id": 0})");
  EXPECT_EQ(tokenizer.encode("ababba"), (Ids{2, 2, 1, 0}));
}

TEST(Tokenizer, ReadsOlderMetaspaceSettings) {
  const Tokenizer tokenizer =
      tiny_with(R"("pre_tokenizer": {"type": "Metaspace", "replacement": "a", "add_prefix_space": true})");
  EXPECT_EQ(tokenizer.encode("b b"), (Ids{2, 2}));
}

TEST(Tokenizer, CountsAndSpellsAddedTokens) {
  const Tokenizer tokenizer = tiny_with(R"("added_tokens": [{"id": 1, "content": "b"}, {"id": 3, "content": "<x>"}])");
  EXPECT_EQ(tokenizer.vocab_size(), 4);
  EXPECT_EQ(tokenizer.token(2), "ab");
  EXPECT_EQ(tokenizer.token(3), "<x>");
  EXPECT_TRUE(fails_with([&] { tokenizer.token(-1); }, {"-1", "vocabulary of 4"}));
  EXPECT_TRUE(fails_with([&] { tokenizer.decode(Ids{0, 7}); }, {"7", "vocabulary of 4"}));
}

TEST(Tokenizer, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = style("gpt2");
  for (const char* text :
       {"ab\xFF", "ab\xC3", "ab\xC0\x80", "ab\xED\xA0\x80", "ab\xF4\x90\x80\x80", "ab\xE0\x9F\xBF"}) {
    EXPECT_TRUE(fails_with([&] { tokenizer.encode(text); }, {"not UTF-8", "byte 2"}));
  }
}

TEST(Tokenizer, ExplainsADamagedModel) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {R"([1, 2)", "not valid JSON"},
      {R"(null)", "model is missing"},
      {R"({"type": "WordLevel", "vocab": {}})", "WordLevel"},
      {R"({"vocab": {"a": 0}, "max_input_chars_per_word": 100})", "unk_token is not in the WordPiece vocabulary"},
      {R"({"vocab": 3, "merges": []})", "model.vocab must be an object"},
      {R"({"vocab": {"a": 4000000000}, "merges": []})", "\"a\" an id from 0 to"},
      {R"({"vocab": {"a": -1}, "merges": []})", "\"a\" an id"},
      {R"({"vocab": {"a": "0"}, "merges": []})", "\"a\" an id"},
      {R"({"vocab": {"a": [0]}, "merges": []})", "\"a\" an id"},
      {R"({"vocab": {"a": 0}, "vocab": [], "merges": []})", "appears twice"},
      {R"({"vocab": {"a": 0}, "merges": {}})", "model.merges must be a list"},
      {R"({"vocab": {"a": 0}, "merges": ["a a", "a"]})", "model.merges[1]"},
      {R"({"vocab": {"a": 0}, "merges": [["a", "a", "a"]]})", "model.merges[0]"},
      {R"({"vocab": {"a": 0}, "merges": [["a", 0]]})", "model.merges[0]"},
      {R"({"vocab": {"a": 0}, "merges": ["a a"]})", "\"aa\", which model.vocab lacks"},
      {R"({"vocab": {"a": 0}, "merges": [], "dropout": 0.1})", "model.dropout"},
      {R"({"vocab": {"a": 0}, "merges": [], "unk_token": "?"})", "model.unk_token"},
      {R"({"vocab": []})", "at least one entry"},
      {R"({"vocab": [["a", 0], ["b"]]})", "model.vocab[1] must be [token, score]"},
      {R"({"vocab": [[0, "a"]]})", "model.vocab[0]"},
      {R"({"vocab": [["a", 0]], "unk_id": 1})", "model.unk_id must be from 0 to 0"},
      {R"({"vocab": [["a", 0]]})", "model.unk_id is null"},
  };
  for (const auto& entry : cases) {
    EXPECT_TRUE(fails_with([&] { with_members(fmt::format(R"("model": {})", entry.first)).encode("az"); },
                           {"tokenizer.json", entry.second}));
  }
  EXPECT_TRUE(fails_with([] { Tokenizer(TempFolder().path().string()); }, {"no tokenizer.json"}));
}

TEST(Tokenizer, ExplainsADamagedOrUnknownStep) {
  const std::string doublings = repeated(R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"},)", 60);
  const std::pair<std::string, std::string_view> cases[] = {
      {R"("normalizer": {"type": "Novel"})", "normalizer.type is \"Novel\", which is not supported"},
      {R"("pre_tokenizer": {"type": "UnicodeScripts"})", "UnicodeScripts"},
      {R"("post_processor": {"type": "Novel"})", "Novel"},
      {R"("decoder": {"type": "Sequence", "decoders": [{"type": "Novel"}]})", "decoders[0].type is \"Novel\""},
      {R"("normalizer": 3)", "normalizer must be an object"},
      {R"("added_tokens": [{"id": 1e30, "content": "x"}])", "added_tokens[0].id"},
      {R"("pre_tokenizer": {"type": "Metaspace", "replacement": ""})", "single character"},
      {R"("pre_tokenizer": {"type": "Punctuation", "behavior": "Novel"})", "Novel"},
      {R"("normalizer": {"type": "Replace", "pattern": {"Regex": "(a"}, "content": ""})", "not a valid regular"},
      {R"("normalizer": {"type": "Replace", "pattern": {"Regex": "(a|aa)+\\1$"}, "content": ""})", "cannot be matched"},
      {R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "!"})", "not base64"},
      {R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "/P///wAA"})", "damaged character map"},
      {R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "BAAAAGEB/wA="})", "damaged character map"},
      {R"("post_processor": {"type": "BertProcessing", "cls": ["x", 3], "sep": ["x", 0]})", "from 0 to 2"},
      {R"("post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}]})", "x.ids"},
      {R"("normalizer": {"type": "Sequence", "normalizers": [)" + doublings + R"({"type": "NFC"}]})", "times as long"},
      {R"("decoder": {"type": "Sequence", "decoders": [)" + doublings + R"({"type": "Fuse"}]})", "times as long"},
  };
  for (const auto& entry : cases) {
    EXPECT_TRUE(
        fails_with([&] { tiny_with(entry.first).encode(repeated("a", 80) + "b"); }, {"tokenizer.json", entry.second}))
        << entry.first;
  }
}

TEST(Tokenizer, AFileWithAChangedByteWorksOrIsRefused) {
  std::mt19937 random(1);
  const TempFolder folder;
  int refused = 0;
  for (const std::string name : {"t5", "llama2"}) {
    const MappedFile original(test_data("tokenizers/" + name + "/tokenizer.json"));
    for (int round = 0; round < 200; ++round) {
      std::string damaged(original.text());
      damaged[random() % damaged.size()] = "09Az/-[{\","[random() % 10];
      try {
        const Tokenizer tokenizer(folder.write("tokenizer.json", damaged));
        EXPECT_TRUE(is_utf8(tokenizer.decode(tokenizer.encode("\1the ﬁ\t½ Ａ cafe\u0301 <s> 語"))));
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 50);
  EXPECT_LT(refused, 400);
}

TEST(StreamDecoder, KeepsTheSpaceThatFollowsAPrompt) {
  for (const std::string name : kStyles) {
    const Tokenizer tokenizer = style(name);
    const Ids ids = tokenizer.encode("the other", false);
    for (std::size_t prompt = 0; prompt <= ids.size(); ++prompt) {
      EXPECT_EQ(tokenizer.decode(std::span(ids).first(prompt)) + streamed(tokenizer, ids, prompt), "the other") << name;
    }
  }
}

TEST(StreamDecoder, GivesEachCharacterOnceItIsWhole) {
  for (const std::string name : {"gpt2", "gemma"}) {
    const Tokenizer tokenizer = style(name);
    const Ids ids = tokenizer.encode("🔬", false);
    ASSERT_EQ(ids.size(), 4U);
    StreamDecoder stream(tokenizer, std::span(ids).first(1));
    EXPECT_EQ(stream.push(ids[1]), "");
    EXPECT_EQ(stream.push(ids[2]), "");
    EXPECT_EQ(stream.push(ids[3]), "🔬");
    EXPECT_EQ(stream.push(ids[0]), "");
    EXPECT_EQ(stream.finish(), kReplacementCharacter);
  }
}

TEST(StreamDecoder, NeverRepeatsThePrompt) {
  const Ids ids = {264, 264, 256};
  EXPECT_EQ(streamed(with_decoder(Json::parse(R"({"type": "BPEDecoder", "suffix": "</w>"})", "")), ids, 2), " ▁a");
  const Tokenizer gpt2 = style("gpt2");
  EXPECT_EQ(streamed(gpt2, Ids{gpt2.encode("🔬")[0], gpt2.encode("a")[0]}, 1), "a");
}

TEST(StreamDecoder, SkipsSpecialTokensAndPaddingIds) {
  const Tokenizer tokenizer = style("qwen");
  Ids ids = tokenizer.encode("a<s>b");
  ids.insert(ids.begin() + 1, tokenizer.vocab_size());
  ids.insert(ids.begin(), tokenizer.vocab_size() + 100);
  EXPECT_EQ(streamed(tokenizer, ids, 1), "ab");
}

TEST(StreamDecoder, AgreesWithDecodeOnRandomBytes) {
  const Tokenizer tokenizer = style("gpt2");
  std::mt19937 random(2);
  Ids ids(20000);
  for (TokenId& id : ids) id = static_cast<TokenId>(random() % tokenizer.vocab_size());
  EXPECT_TRUE(streamed(tokenizer, ids) == tokenizer.decode(ids, true));
}

}  // namespace
}  // namespace strop
