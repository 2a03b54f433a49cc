#include <algorithm>
#include <cctype>
#include <fstream>
#include <set>

#include "generate/model_state.h"
#include "generate/search.h"
#include "gpu/both_backends.h"
#include "strop/capture.h"
#include "strop/embed.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop {
namespace {

using Ids = std::vector<TokenId>;

Ids some_ids(int count, int seed = 1) {
  std::mt19937 random(seed);
  Ids ids(count);
  for (TokenId& id : ids) id = random_int(random, 3, 50);
  return ids;
}

struct ModelCase {
  const char* folder;
  const char* weights = "exact";

  friend std::ostream& operator<<(std::ostream& out, const ModelCase& model) { return out << model.folder; }
};

std::string name_of_case(const testing::TestParamInfo<ModelCase>& test) {
  std::string name = std::string(test.param.folder) + "_" + test.param.weights;
  std::ranges::replace_if(
      name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name;
}

class GpuDecoders : public testing::TestWithParam<ModelCase> {};
INSTANTIATE_TEST_SUITE_P(
    Gpu, GpuDecoders,
    testing::Values(ModelCase{"models/gpt2"}, ModelCase{"models/llama-bias"}, ModelCase{"models/mistral"},
                    ModelCase{"models/qwen2-window"}, ModelCase{"models/qwen3"}, ModelCase{"models/olmo2"},
                    ModelCase{"models/granite"}, ModelCase{"models/gemma3"}, ModelCase{"models/gemma4-dense"},
                    ModelCase{"models/gemma4-ple"}, ModelCase{"models/gemma2"}, ModelCase{"models/phi3-long"},
                    ModelCase{"models/gpt-neox"}, ModelCase{"models/gpt-oss"}, ModelCase{"models/granitemoehybrid"},
                    ModelCase{"models/lfm2-moe"}, ModelCase{"models/qwen3_5-moe"},
                    ModelCase{"models/llama-tied", "q4,attention=q8"}, ModelCase{"models/mixtral"},
                    ModelCase{"models/smollm3"}, ModelCase{"models/qwen3-moe"}, ModelCase{"models/granitemoe"},
                    ModelCase{"models/gemma4-moe"}, ModelCase{"gguf/llama-wide.gguf"},
                    ModelCase{"encodings/gptq-4-act-order"}, ModelCase{"quantized/v1"}),
    name_of_case);

TEST_P(GpuDecoders, APromptAndItsStepsMatchTheCpu) {
  const Checkpoint checkpoint(test_data(GetParam().folder));
  const ModelGraph model = describe_model(checkpoint, {.weights = GetParam().weights, .kv = "f32"});
  TokenInputs inputs(model);
  BothBackends both(model.graph, model.sources);
  BothBackends::Pair prompt = both.prepare({.max_rows = 64, .outputs = {model.logits}, .inputs = inputs.values()});
  BothBackends::Pair steps = both.prepare({4, {model.logits}, Rows::kAll, true, Fill::kCausal, inputs.values()});
  int position = 0;
  for (const int rows : {33, 1, 3, 1}) {
    Ids ids = some_ids(rows, position);
    for (TokenId& id : ids) id %= model.graph.values[model.logits].width;
    EXPECT_TRUE((position == 0 ? prompt : steps)
                    .agree({.tokens = ids, .position = position, .inputs = inputs.fetch(ids)}, 1e-4));
    position += rows;
  }
}

// The public interface on each device.
struct TwoModels {
  explicit TwoModels(const char* folder)
      : on_gpu(test_data(folder), {.device = tested_device().name, .threads = 1}),
        on_cpu(test_data(folder), {.device = "cpu", .threads = 1}) {}

  testing::AssertionResult generate_alike(const Ids& prompt, const GenerateOptions& options) const {
    const Generation actual = on_gpu.generate(prompt, options);
    const Generation expected = on_cpu.generate(prompt, options);
    if (actual.ids == expected.ids && actual.finish_reason == expected.finish_reason)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << testing::PrintToString(actual.ids) << to_string(actual.finish_reason)
                                       << ", expected " << testing::PrintToString(expected.ids)
                                       << to_string(expected.finish_reason);
  }

  testing::AssertionResult search_alike(const SearchSettings& settings, const std::vector<SearchRequest>& requests) {
    const auto run = [&](const Model& model) {
      std::vector<std::pair<Ids, std::string>> found;
      for (const SearchResult& result : search(model, settings, requests, {}))
        found.emplace_back(result.ids, to_string(result.finish_reason));
      return found;
    };
    const auto actual = run(on_gpu);
    const auto expected = run(on_cpu);
    first_result = expected[0].first;
    if (actual == expected) return testing::AssertionSuccess();
    return testing::AssertionFailure() << testing::PrintToString(actual) << ", expected "
                                       << testing::PrintToString(expected);
  }

  SearchSettings settings() const { return on_cpu.state().graph().search; }

  Model on_gpu;
  Model on_cpu;
  Ids first_result;  ///< of the last search
};

class GpuTranslators : public testing::TestWithParam<ModelCase> {};
INSTANTIATE_TEST_SUITE_P(Gpu, GpuTranslators,
                         testing::Values(ModelCase{"translators/t5"}, ModelCase{"translators/flan-t5"},
                                         ModelCase{"translators/bart"}, ModelCase{"translators/marian-separate"},
                                         ModelCase{"translators/m2m100"}, ModelCase{"modernbert_translator"}),
                         name_of_case);

TEST_P(GpuTranslators, LogitsAndSearchesMatchTheCpu) {
  TwoModels models(GetParam().folder);
  const Ids source = some_ids(7);
  const Ids target = some_ids(3, 2);
  std::vector<float> actual(target.size() * models.on_cpu.vocab_size());
  std::vector<float> expected = actual;
  models.on_gpu.logits(source, target, actual);
  models.on_cpu.logits(source, target, expected);
  EXPECT_TRUE(close_to(actual, expected, 1e-4));
  EXPECT_TRUE(models.generate_alike(source, {.max_tokens = 5}));
  SearchSettings settings = models.settings();
  for (const int beams : {1, 2}) {
    settings.beams = beams;
    EXPECT_TRUE(models.search_alike(settings, {{source, 4}, {target, 3}})) << beams << " beams";
  }
}

// Each rule has to change the output, or a chain that ignored it would pass.
TEST(GpuChains, ApplyEveryRuleOfASearch) {
  TwoModels models("translators/flan-t5");
  const SearchSettings plain{.start = models.settings().start};
  std::vector<SearchRequest> requests{{{29, 13, 35, 19}, 11}, {some_ids(3, 2), 12}};
  ASSERT_TRUE(models.search_alike(plain, requests));
  const Ids free = models.first_result;
  ASSERT_GT(std::set(free.begin(), free.end()).size(), 3);
  const auto changes_output = [&](const SearchSettings& settings) {
    EXPECT_TRUE(models.search_alike(settings, requests));
    return models.first_result != free;
  };
  const auto with = [&](auto member, auto value) {
    SearchSettings settings = plain;
    settings.*member = value;
    return settings;
  };
  EXPECT_TRUE(changes_output(with(&SearchSettings::no_repeat_ngram, 1)));
  EXPECT_TRUE(changes_output(with(&SearchSettings::repetition_penalty, 3)));
  EXPECT_TRUE(changes_output(with(&SearchSettings::banned, std::vector<Ids>{{2}, {free[1], free[2], free[3]}})));
  EXPECT_TRUE(changes_output(with(&SearchSettings::forced_eos, 1)));
  SearchSettings stopping = with(&SearchSettings::stops, Ids{1, free[3]});
  EXPECT_TRUE(changes_output(stopping));
  const Ids stopped = models.first_result;
  stopping.min_tokens = 4;
  EXPECT_TRUE(changes_output(stopping));
  EXPECT_NE(models.first_result, stopped);

  requests[0].forced_bos = free[0];
  EXPECT_TRUE(changes_output(with(&SearchSettings::banned_first, Ids{free[1]})));
  requests[0].forced_bos.reset();
  for (TokenId id = 4; id < 80; id += 2) requests[0].source.push_back(id);
  ASSERT_TRUE(models.search_alike(plain, requests));
  const Ids echoing = models.first_result;
  EXPECT_TRUE(models.search_alike(with(&SearchSettings::no_source_ngram, 1), requests));
  EXPECT_NE(models.first_result, echoing);
}

TEST(GpuChains, BanRepeatedNgramsOfAModelThatRepeatsItself) {
  TwoModels models("translators/t5");
  SearchSettings settings{.start = models.settings().start};
  for (const int size : {0, 2, 3}) {
    settings.no_repeat_ngram = size;
    EXPECT_TRUE(models.search_alike(settings, {{{10, 16, 8, 22, 40, 23, 42, 1, 49}, 8}}));
    const Ids& ids = models.first_result;
    EXPECT_EQ(std::ranges::find_if(ids, [&](TokenId id) { return id != ids[0]; }) - ids.begin(), size == 0 ? 8 : size);
  }
}

// Every run polls once.
TEST(GpuChains, TakeEightStepsOfASearchInOneRun) {
  const Model model(test_data("translators/t5"), {.device = tested_device().name, .threads = 1});
  SearchSettings settings = model.state().graph().search;
  settings.stops.clear();
  int runs = 0;
  EXPECT_EQ(search(model, settings, std::vector<SearchRequest>{{some_ids(3), 9}}, [&] { ++runs; })[0].ids.size(), 9);
  EXPECT_EQ(runs, 3);
}

TEST(GpuChains, GiveAStreamEightTokensAtOnceAndSurviveAnotherCall) {
  const TwoModels models("models/llama-tied");
  const GenerateOptions options{.max_tokens = 12, .repetition_penalty = 1.5};
  Profile profile;
  models.on_gpu.state().session.set_profile(&profile);
  Stream stream = models.on_gpu.stream(some_ids(3), options);
  for (int token = 0; token < 9; ++token) {
    stream.next();
    EXPECT_EQ(profile.entries.front().calls, token == 0 ? 1 : 9);
  }
  models.on_gpu.state().session.set_profile(nullptr);
  EXPECT_TRUE(models.generate_alike(some_ids(2, 2), {.max_tokens = 3, .temperature = 0.8, .seed = 1}));
  while (stream.next()) {
  }
  EXPECT_EQ(stream.result().ids, models.on_cpu.generate(some_ids(3), options).ids);
}

TEST(GpuChains, FetchPerLayerEmbeddingsForEachToken) {
  EXPECT_TRUE(TwoModels("models/gemma4-ple").generate_alike(some_ids(2), {.max_tokens = 4}));
}

TEST(GpuChains, TakeOneStepOfARecurrentModel) {
  EXPECT_TRUE(TwoModels("models/lfm2").generate_alike(some_ids(2), {.max_tokens = 4}));
}

TEST(GpuChains, EndWithTheContextOrAStopToken) {
  const TempFolder folder;
  std::filesystem::copy(test_data("models/llama-tied"), folder.path());
  std::string config(std::istreambuf_iterator<char>(std::ifstream(folder.path() / "config.json").rdbuf()), {});
  const auto set = [&](const std::string& key, int value) {
    const std::size_t start = config.find(':', config.find(key)) + 1;
    config.replace(start, config.find(',', start) - start, std::to_string(value));
    folder.write("config.json", config);
  };
  set("max_position_embeddings", 7);
  const TwoModels short_context(folder.path().c_str());
  const Generation whole = short_context.on_cpu.generate(some_ids(3), {.repetition_penalty = 2});
  EXPECT_EQ(whole.finish_reason, FinishReason::kContext);
  EXPECT_TRUE(short_context.generate_alike(some_ids(3), {.repetition_penalty = 2}));

  set("eos_token_id", whole.ids[2]);
  std::filesystem::remove(folder.path() / "generation_config.json");
  const TwoModels stopping(folder.path().c_str());
  EXPECT_EQ(stopping.on_gpu.generate(some_ids(3), {.repetition_penalty = 2}).finish_reason, FinishReason::kStop);
  for (const int least : {2, 3})
    EXPECT_TRUE(stopping.generate_alike(some_ids(3), {.min_tokens = least, .repetition_penalty = 2}));
}

TEST(GpuModels, EmbedAndRerankAsTheCpuDoes) {
  const std::vector<std::string> texts{"the keen razor", "", std::string(70, '.')};
  for (const char* folder :
       {"encoders/bert", "encoders/xlm-roberta", "encoders/modernbert-reranker", "encoders/qwen3-last"}) {
    const TwoModels models(folder);
    const auto results_of = [&](const Model& model) {
      const EmbedOptions options{.truncate = true};
      return embedder_info(model)->is_reranker ? rerank(model, "keen", texts, options).scores
                                               : embed(model, texts, options).values;
    };
    EXPECT_TRUE(close_to(results_of(models.on_gpu), results_of(models.on_cpu), 1e-4)) << folder;
  }
}

TEST(GpuModels, GraphsChangeNoBit) {
  std::vector<float> logits[2];
  Ids generated[2];
  for (const bool graphs : {false, true}) {
    const Model model(test_data("models/qwen3"),
                      {.weights = "q4", .device = tested_device().name, .threads = 1, .graphs = graphs});
    logits[graphs].resize(5UL * model.vocab_size());
    model.logits(some_ids(5), logits[graphs]);
    generated[graphs] = model.generate(some_ids(2), {.max_tokens = 4}).ids;
  }
  EXPECT_TRUE(same_bits(logits[0], logits[1]));
  EXPECT_EQ(generated[0], generated[1]);
}

TEST(GpuModels, EveryTapMatchesTheCpu) {
  for (const char* folder : {"models/llama", "models/gpt2", "models/gpt-oss", "translators/t5"}) {
    const TwoModels models(folder);
    const std::vector<std::string> names = tap_names(models.on_cpu);
    const Ids target = models.on_cpu.is_encoder_decoder() ? some_ids(2) : Ids{};
    const std::vector<TapValues> actual = activations(models.on_gpu, some_ids(5), names, target);
    const std::vector<TapValues> expected = activations(models.on_cpu, some_ids(5), names, target);
    ASSERT_GT(names.size(), 10);
    for (std::size_t i = 0; i < names.size(); ++i)
      EXPECT_TRUE(close_or_masked(actual[i].values, expected[i].values, 1e-4)) << names[i];
  }
}

}  // namespace
}  // namespace strop
