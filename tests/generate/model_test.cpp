#include "strop/model.h"

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/mapped_file.h"
#include "formats/safetensors.h"
#include "support/testing.h"

namespace strop {
namespace {

using Ids = std::vector<TokenId>;

/// A recorded checkpoint, with the prompt and the greedy continuation that transformers gave.
class Generating : public testing::Test {
 protected:
  /// Copies the checkpoint beside a generation_config.json.
  Model load(const std::string& name, std::string_view generation_config = "{}") {
    using enum std::filesystem::copy_options;
    std::filesystem::copy(test_data("models") / name, folder.path(), recursive | overwrite_existing);
    folder.write("generation_config.json", generation_config);
    const MappedFile file(folder.path() / "reference.bin");
    for (const Tensor& tensor : parse_safetensors(file.bytes(), "reference.bin")) {
      Ids values(tensor.bytes.size() / sizeof(TokenId));
      std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
      if (tensor.name == "ids") prompt = values;
      if (tensor.name == "greedy") greedy = values;
    }
    return Model(folder.path().string(), {.threads = 2});
  }

  TempFolder folder;
  Ids prompt;
  Ids greedy;
};

TEST_F(Generating, GreedyMatchesTransformersWithoutATokenizer) {
  const Model model = load("gpt2");
  const Generation result = model.generate(prompt, {.max_tokens = 20});
  EXPECT_EQ(result.ids, greedy);
  EXPECT_EQ(result.text, "");
  EXPECT_STREQ(to_string(result.finish_reason), "length");
  EXPECT_TRUE(model.generate(prompt, {.max_tokens = 0}).ids.empty());
  EXPECT_FALSE(model.has_tokenizer());
  EXPECT_TRUE(fails_with([&] { model.tokenizer(); }, {"tokenizer.json", folder.path().string()}));
  EXPECT_TRUE(fails_with([&] { model.generate(prompt, {.stop = {"a"}}); }, {"stop strings", "tokenizer.json"}));
}

TEST_F(Generating, EndsAtAStopTokenUnlessMinTokensBansIt) {
  load("llama");
  const TokenId stop = greedy[5];
  const Ids before(greedy.begin(), std::ranges::find(greedy, stop));
  const int count = static_cast<int>(before.size());
  const Model model = load("llama", "{\"eos_token_id\": [100000, " + std::to_string(stop) + "]}");
  for (const int min_tokens : {0, count}) {
    const Generation result = model.generate(prompt, {.min_tokens = min_tokens});
    EXPECT_EQ(result.ids, before);
    EXPECT_EQ(result.finish_reason, FinishReason::kStop);
  }
  const Ids banned = model.generate(prompt, {.max_tokens = count + 1, .min_tokens = count + 1}).ids;
  ASSERT_EQ(std::ssize(banned), count + 1);
  EXPECT_NE(banned.back(), stop);
}

TEST_F(Generating, FillsTheContextAndRefusesALongerPrompt) {
  const Model model = load("gpt2");
  ASSERT_EQ(model.context_length(), 64);
  const Generation result = model.generate(Ids(60, 1), {.max_tokens = 100});
  EXPECT_EQ(result.ids.size(), 5U);
  EXPECT_STREQ(to_string(result.finish_reason), "context");
  EXPECT_TRUE(fails_with([&] { model.stream(Ids(65, 1)); }, {"65", "64"}));
  EXPECT_TRUE(fails_with([&] { model.stream(Ids{1, 70}, {.repetition_penalty = 2}); }, {"70", "67"}));
  std::vector<float> too_small(67);
  EXPECT_TRUE(fails_with([&] { model.logits(Ids{1, 2}, too_small); }, {"134", "67"}));
}

TEST_F(Generating, AnEmptyPromptStartsFromBos) {
  EXPECT_TRUE(fails_with([&] { load("gpt2").generate({}); }, {"empty", "bos_token_id"}));
  EXPECT_TRUE(fails_with([&] { load("gpt2", R"({"bos_token_id": 67})").generate({}); }, {"bos_token_id", "67"}));
  const Model model = load("gpt2", R"({"bos_token_id": 9})");
  EXPECT_EQ(model.generate({}, {.max_tokens = 8}).ids, model.generate(Ids{9}, {.max_tokens = 8}).ids);
}

TEST_F(Generating, ThePenaltyCoversThePromptAndTheOutput) {
  const Model model = load("gpt2");
  const Ids start(prompt.begin(), prompt.begin() + 3);
  Ids expected = start;
  for (int step = 0; step < 30; ++step) {
    std::vector<float> logits(expected.size() * model.vocab_size());
    model.logits(expected, logits);
    const std::span<float> last = std::span(logits).last(model.vocab_size());
    for (TokenId id = 0; id < model.vocab_size(); ++id) {
      if (std::ranges::count(expected, id) > 0) last[id] *= last[id] < 0 ? 4.0F : 0.25F;
    }
    expected.push_back(static_cast<TokenId>(std::ranges::max_element(last) - last.begin()));
  }
  expected.erase(expected.begin(), expected.begin() + 3);
  EXPECT_EQ(model.generate(start, {.max_tokens = 30, .repetition_penalty = 4}).ids, expected);
  EXPECT_NE(model.generate(start, {.max_tokens = 30}).ids, expected);
}

TEST_F(Generating, NoPieceHoldsAStopString) {
  const Model model = load("llama");
  const Ids start = model.tokenizer().encode("The razor");
  GenerateOptions options{.max_tokens = 80, .temperature = 1.5, .seed = 4};
  const Generation whole = model.generate(start, options);
  ASSERT_EQ(whole.text, model.tokenizer().decode(whole.ids, true));
  int tried = 0;
  for (std::size_t at = 0; at + 3 <= whole.text.size(); ++at) {
    const std::string stop = whole.text.substr(at, 3);
    if (std::ranges::any_of(stop, [](char byte) { return (byte & 0x80) != 0; })) continue;
    options.stop = {stop, "never generated"};
    Stream stream = model.stream(start, options);
    std::string joined;
    while (const auto piece = stream.next()) joined += *piece;
    EXPECT_EQ(joined, whole.text.substr(0, whole.text.find(stop)));
    EXPECT_EQ(stream.result().text, joined);
    EXPECT_EQ(stream.result().finish_reason, FinishReason::kStop);
    ++tried;
  }
  EXPECT_GT(tried, 3);
  options.stop = {whole.text + "!"};
  EXPECT_EQ(model.generate(start, options).text, whole.text);
}

TEST_F(Generating, AStreamOutlivesItsModelItsFilesAndInterruptions) {
  std::optional<Model> model = load("llama");
  Stream stream = model->stream(prompt, {.max_tokens = 20});
  Stream other = model->stream(Ids{5, 6, 7}, {.max_tokens = 30});
  model.reset();
  std::filesystem::resize_file(folder.path() / "model.safetensors", 0);
  EXPECT_THROW(stream.next([] { throw std::logic_error("interrupted"); }), std::logic_error);
  while (stream.next()) other.next();
  EXPECT_EQ(stream.result().ids, greedy);
  EXPECT_FALSE(stream.next());
}

TEST_F(Generating, ThreadsGetTheirOwnResults) {
  const Model model = load("llama");
  const auto sample = [&](std::uint64_t seed) {
    return model.generate(prompt, {.max_tokens = 30, .temperature = 1, .seed = seed}).ids;
  };
  std::vector<Ids> results(4);
  {
    std::vector<std::jthread> threads;
    for (std::size_t i = 0; i < results.size(); ++i) threads.emplace_back([&, i] { results[i] = sample(i); });
  }
  for (std::size_t i = 0; i < results.size(); ++i) EXPECT_EQ(results[i], sample(i));
  EXPECT_NE(results[0], results[1]);
}

}  // namespace
}  // namespace strop
