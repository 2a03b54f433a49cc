#include <algorithm>
#include <cmath>
#include <cstring>

#include "formats/safetensors.h"
#include "support/loaded.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop {
namespace {

using Floats = std::vector<float>;

// A tiny random checkpoint, and what transformers computed from it.
struct Recorded {
  explicit Recorded(const std::string& name) : checkpoint(test_data("models/" + name)) {
    const MappedFile file(checkpoint.folder() / "reference.bin");
    for (const Tensor& tensor : parse_safetensors(file.bytes(), "reference.bin")) {
      const auto copy_to = [&](auto& values) {
        values.resize(tensor.bytes.size() / 4);
        std::memcpy(values.data(), tensor.bytes.data(), tensor.bytes.size());
      };
      if (tensor.name == "ids") copy_to(ids);
      if (tensor.name == "rows") copy_to(rows);
      if (tensor.name == "logits") copy_to(logits);
    }
  }

  std::size_t vocab_size() const { return logits.size() / rows.size(); }
  std::span<const float> row(const Floats& all, std::size_t index) const {
    return std::span(all).subspan(index * vocab_size(), vocab_size());
  }
  Floats recorded_rows(const Floats& all) const {
    Floats kept;
    for (const int index : rows) kept.insert(kept.end(), row(all, index).begin(), row(all, index).end());
    return kept;
  }

  Checkpoint checkpoint;
  std::vector<TokenId> ids;
  std::vector<int> rows;
  Floats logits;
};

double relative_rms_error(const Floats& actual, const Floats& expected) {
  double error = 0;
  double energy = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    energy += std::pow(expected[i], 2);
  }
  return std::sqrt(error / energy);
}

TEST(Session, MatchesTransformersOnEveryRecordedModel) {
  int models = 0;
  for (const auto& entry : std::filesystem::directory_iterator(test_data("models"))) {
    const Recorded model(entry.path().filename());
    Loaded loaded(model.checkpoint.folder(), {.threads = 2});
    EXPECT_TRUE(close_to(model.recorded_rows(loaded.all_logits(model.ids)), model.logits, 1e-4)) << entry.path();
    ++models;
  }
  EXPECT_GE(models, 5);
}

TEST(Session, QuantisationErrorShrinksWithEachStepInWidth) {
  for (const char* name : {"gpt2", "llama-bias", "qwen3"}) {
    const Recorded model(name);
    // q8 rounds its inputs to eight bits as well as its weights, and q8_0 does not.
    for (const auto& [weights, bound] : {std::pair{"q8_0", 0.04}, {"q8", 0.05}, {"q6", 0.16}, {"q4", 0.55}}) {
      Loaded loaded(model.checkpoint.folder(), {.weights = weights, .threads = 1});
      const double error = relative_rms_error(model.recorded_rows(loaded.all_logits(model.ids)), model.logits);
      EXPECT_LT(error, bound) << name << " " << weights;
      EXPECT_GT(error, bound / 20) << name << " " << weights;
    }
  }
}

TEST(Session, BitsDependOnNeitherThreadsNorChunks) {
  for (const char* name : {"gpt2", "mistral-long", "qwen3-wide-head", "llama-rope-yarn"}) {
    const Recorded model(name);
    for (const char* weights : {"exact", "q8", "q4"}) {
      SCOPED_TRACE(testing::Message() << name << " " << weights);
      Loaded one_thread(model.checkpoint.folder(), {.weights = weights, .threads = 1});
      const Floats all = one_thread.all_logits(model.ids);
      Loaded loaded(model.checkpoint.folder(), {.weights = weights, .threads = 3});
      ASSERT_TRUE(same_bits(loaded.next_logits(model.ids), model.row(all, model.ids.size() - 1)));
      std::mt19937 random(3);
      for (std::size_t length = 1; length <= model.ids.size();) {
        ASSERT_TRUE(same_bits(loaded.next_logits(std::span(model.ids).first(length)), model.row(all, length - 1)))
            << length;
        length += random_int(random, 0, 2) != 0 ? 1 : random_int(random, 2, 30);
      }
    }
  }
}

// A step back stands for a rejected draft, and a fork for a reused prefix.
TEST(Session, EveryRecordedModelGivesTheSameBitsInStepsBatchesAndForks) {
  for (const auto& entry : std::filesystem::directory_iterator(test_data("models"))) {
    const Recorded model(entry.path().filename());
    const std::span<const TokenId> ids = std::span(model.ids).first(27);
    for (const auto& [weights, kv] : {std::pair{"exact", "f32"}, {"q4", "q8"}}) {
      SCOPED_TRACE(testing::Message() << entry.path() << " " << weights);
      Loaded loaded(entry.path(), {.weights = weights, .kv = kv, .threads = 2});
      const Floats all = loaded.all_logits(ids);
      Sequence stepping;
      for (int length = 0; length < 20; ++length) {
        const std::vector<TokenId> draft{ids[length], 1, 2, 3};
        Sequence forked = stepping.fork();
        const Feed feeds[] = {{&stepping, draft, 4}, {&forked, ids.subspan(length), 1}};
        Floats logits(5 * model.vocab_size());
        float* rows = logits.data();
        loaded.session.run({.feeds = feeds, .outputs = {&loaded.session.model().logits, 1}, .results = {&rows, 1}});
        ASSERT_TRUE(same_bits(model.row(logits, 0), model.row(all, length))) << length;
        ASSERT_TRUE(same_bits(model.row(logits, 4), model.row(all, ids.size() - 1))) << length;
        ASSERT_EQ(stepping.truncate(length + 1), length + 1);
      }
      for (std::size_t length = 1; length <= ids.size(); ++length)
        ASSERT_TRUE(same_bits(loaded.next_logits(ids.first(length)), model.row(all, length - 1))) << length;
    }
  }
}

TEST(Session, AQuickStartLetsGoOfTheFilesAtTheSecondRequestAndKeepsItsBits) {
  for (const char* name : {"gpt2", "llama-bias"}) {
    const Recorded model(name);
    std::optional<OpenedModel> opened = open_model(model.checkpoint.folder(), {});
    const std::weak_ptr<const void> files = opened->checkpoint.mappings();
    Session session(*opened, {.quick_start = true});
    opened.reset();
    const auto logits = [&](const Poll& poll) {
      Floats out(model.ids.size() * model.vocab_size());
      all_logits(session, {model.ids}, out, poll);
      return out;
    };
    const Floats first = logits({});
    EXPECT_FALSE(files.expired());
    int polls = 0;
    const Poll interrupt = [&] {
      if (++polls == 3) throw Error("interrupted");
    };
    EXPECT_TRUE(fails_with([&] { logits(interrupt); }, {"interrupted"}));
    EXPECT_TRUE(same_bits(logits({}), first));
    EXPECT_TRUE(files.expired());
  }
}

TEST(Session, StepsBackAnyDistanceEvenPastItsWindow) {
  const Recorded model("mistral-long");
  Loaded loaded(model.checkpoint.folder(), {.threads = 1});
  const Floats all = loaded.all_logits(model.ids);
  // Several short steps back add up to more than the cache keeps.
  for (int stride : {97, 255, 257, 600}) {
    for (int length = static_cast<int>(model.ids.size()); length > 0; length -= stride) {
      ASSERT_TRUE(same_bits(loaded.next_logits(std::span(model.ids).first(length)), model.row(all, length - 1)))
          << length;
    }
  }
}

TEST(Session, AnInterruptedPromptLeavesItUsable) {
  const Recorded model("mistral-long");
  Loaded loaded(model.checkpoint.folder(), {.threads = 2});
  int polls = 0;
  const Poll interrupt = [&] {
    if (++polls == 2) throw Error("interrupted");
  };
  EXPECT_TRUE(fails_with([&] { loaded.next_logits(model.ids, interrupt); }, {"interrupted"}));
  EXPECT_TRUE(close_to(loaded.next_logits(model.ids), std::span(model.logits).last(model.vocab_size()), 1e-4));
}

TEST(Session, NamesTheFirstValueThatIsNotFinite) {
  const Recorded model("llama-bias");
  const TempFolder folder;
  std::filesystem::copy(model.checkpoint.folder(), folder.path());
  const MappedFile original(model.checkpoint.folder() / "model.safetensors");
  std::string bytes(original.text());
  for (const Tensor& tensor : parse_safetensors(original.bytes(), "model")) {
    if (tensor.name != "model.layers.1.mlp.up_proj.bias") continue;
    std::memset(&bytes[tensor.bytes.data() - original.bytes().data()], 0xFF, 4);
  }
  folder.write("model.safetensors", bytes);
  for (const char* weights : {"exact", "q8", "q4"}) {
    Loaded loaded(folder.path(), {.weights = weights});
    EXPECT_TRUE(fails_with([&] { loaded.next_logits(model.ids); }, {"NaN", "layers.1.mlp.up_proj"}));
    EXPECT_TRUE(fails_with([&] { loaded.all_logits(model.ids); }, {"NaN", "layers.1.mlp.up_proj"}));
  }
}

TEST(Session, ProfilingChangesNoResultAndCountsEveryOp) {
  const Recorded model("llama-bias");
  Loaded loaded(model.checkpoint.folder(), {.threads = 2});
  const Floats plain = loaded.all_logits(model.ids);
  Profile profile;
  loaded.session.set_profile(&profile);
  EXPECT_TRUE(same_bits(loaded.all_logits(model.ids), plain));
  const auto attention = std::ranges::find(profile.entries, "attention", &Profile::Entry::label);
  ASSERT_NE(attention, profile.entries.end());
  EXPECT_EQ(attention->calls, loaded.session.model().dimensions.layers);
}

// Prompt chunks, steps and drafts of several sequences share each pass, while the sequences fork and step back.
TEST(Session, MixedPassesForksAndTruncationsGiveTheBitsOfOneLongRead) {
  for (const auto& [name, weights, kv] : {std::tuple{"mistral-long", "exact", "f32"},
                                          {"gemma4-ple", "q4", "f16"},
                                          {"llama", "q8", "q4"},
                                          {"qwen3_5", "q4", "q8"},
                                          {"gpt-oss", "exact", "f16"},
                                          {"gemma2", "q8", "q4"},
                                          {"granitemoehybrid", "exact", "f32"},
                                          {"lfm2-moe", "q4", "f32"}}) {
    Loaded model(test_data("models") / name, {.weights = weights, .kv = kv, .threads = 2});
    const std::size_t width = model.vocab_size();
    std::mt19937 random(2);
    std::vector<TokenId> ids(700);
    for (TokenId& id : ids) id = random_int(random, 0, static_cast<int>(width) - 1);
    const Floats all = model.all_logits(ids);
    std::vector<Sequence> sequences(4);
    for (int pass = 0; pass < 60; ++pass) {
      sequences[random_int(random, 0, 3)] = sequences[random_int(random, 0, 3)].fork();
      std::vector<Feed> feeds;
      Floats expected;
      for (Sequence& sequence : sequences) {
        // A wrong guess, which must leave no trace in any fork.
        const int length = sequence.length();
        const std::vector<TokenId> guess(random_int(random, 1, 11), 1);
        const Feed wrong{&sequence, guess};
        model.session.run({.feeds = {&wrong, 1}});
        const int first = sequence.truncate(length > 600 ? random_int(random, 0, 600) : length);
        const int rows = random_int(random, 0, 1) != 0 ? 1 : random_int(random, 2, 60);
        feeds.push_back({&sequence, std::span(ids).subspan(first, rows), random_int(random, 0, std::min(rows, 5))});
        expected.insert(expected.end(), &all[(first + rows - feeds.back().last_rows) * width],
                        &all[(first + rows) * width]);
      }
      Floats found(expected.size());
      float* rows = found.data();
      model.session.run({.feeds = feeds, .outputs = {&model.session.model().logits, 1}, .results = {&rows, 1}});
      ASSERT_TRUE(same_bits(found, expected)) << name << " " << pass;
    }
    sequences.clear();
    EXPECT_EQ(model.session.cache_bytes(), 0U);
  }
}

TEST(Session, AForkSharesItsPagesUntilItWritesToOne) {
  Loaded model(test_data("models/llama"), {.threads = 1});
  const std::vector<TokenId> ids(300, 1);
  model.next_logits(ids);
  const std::size_t page = model.session.cache_bytes() / 3;
  Sequence fork = model.sequence.fork();
  EXPECT_EQ(model.session.cache_bytes(), 3 * page);
  const Feed feed{&fork, std::span(ids).first(1)};
  model.session.run({.feeds = {&feed, 1}});
  EXPECT_EQ(model.session.cache_bytes(), 4 * page);
  EXPECT_EQ(fork.truncate(256), 256);
  EXPECT_EQ(model.session.cache_bytes(), 3 * page);
}

}  // namespace
}  // namespace strop
