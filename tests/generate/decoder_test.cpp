#include "generate/decoder.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "formats/safetensors.h"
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

  Floats all_logits(Decoder& decoder) const {
    Floats out(ids.size() * vocab_size());
    decoder.all_logits(ids, out);
    return out;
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

TEST(Decoder, MatchesTransformersOnEveryRecordedModel) {
  int models = 0;
  for (const auto& entry : std::filesystem::directory_iterator(test_data("models"))) {
    const Recorded model(entry.path().filename());
    Decoder decoder(model.checkpoint, {.threads = 2});
    EXPECT_TRUE(close_to(model.recorded_rows(model.all_logits(decoder)), model.logits, 1e-4)) << entry.path();
    ++models;
  }
  EXPECT_GE(models, 5);
}

TEST(Decoder, QuantisationErrorShrinksWithEachStepInWidth) {
  for (const char* name : {"gpt2", "llama-bias", "qwen3"}) {
    const Recorded model(name);
    for (const auto& [weights, bound] : {std::pair{"q8", 0.04}, {"q6", 0.16}, {"q4", 0.55}}) {
      Decoder decoder(model.checkpoint, {.weights = weights, .threads = 1});
      const double error = relative_rms_error(model.recorded_rows(model.all_logits(decoder)), model.logits);
      EXPECT_LT(error, bound) << name << " " << weights;
      EXPECT_GT(error, bound / 20) << name << " " << weights;
    }
  }
}

TEST(Decoder, BitsDependOnNeitherThreadsNorChunks) {
  for (const char* name : {"gpt2", "mistral-long", "qwen3-wide-head", "llama-rope-yarn"}) {
    const Recorded model(name);
    for (const char* weights : {"exact", "q8", "q4"}) {
      SCOPED_TRACE(testing::Message() << name << " " << weights);
      Decoder one_thread(model.checkpoint, {.weights = weights, .threads = 1});
      const Floats all = model.all_logits(one_thread);
      Decoder decoder(model.checkpoint, {.weights = weights, .threads = 3});
      ASSERT_TRUE(same_bits(decoder.next_logits(model.ids), model.row(all, model.ids.size() - 1)));
      decoder.reset();
      std::mt19937 random(3);
      for (std::size_t length = 1; length <= model.ids.size();) {
        ASSERT_TRUE(same_bits(decoder.next_logits(std::span(model.ids).first(length)), model.row(all, length - 1)))
            << length;
        length += random_int(random, 0, 2) != 0 ? 1 : random_int(random, 2, 30);
      }
    }
  }
}

TEST(Decoder, AQuickStartLetsGoOfTheFilesAtTheSecondRequestAndKeepsItsBits) {
  for (const char* name : {"gpt2", "llama-bias"}) {
    const Recorded model(name);
    std::optional<Checkpoint> checkpoint(model.checkpoint.folder());
    const std::weak_ptr<const void> files = checkpoint->mappings();
    Decoder decoder(*checkpoint, {.quick_start = true});
    checkpoint.reset();
    const Floats first = model.all_logits(decoder);
    EXPECT_FALSE(files.expired());
    int polls = 0;
    const Poll interrupt = [&] {
      if (++polls == 3) throw Error("interrupted");
    };
    EXPECT_TRUE(fails_with([&] { decoder.next_logits(model.ids, interrupt); }, {"interrupted"}));
    EXPECT_TRUE(same_bits(model.all_logits(decoder), first));
    EXPECT_TRUE(files.expired());
  }
}

TEST(Decoder, StepsBackAnyDistanceEvenPastItsWindow) {
  const Recorded model("mistral-long");
  Decoder decoder(model.checkpoint, {.threads = 1});
  const Floats all = model.all_logits(decoder);
  // Several short steps back add up to more than the cache keeps.
  for (int stride : {97, 255, 257, 600}) {
    for (int length = static_cast<int>(model.ids.size()); length > 0; length -= stride) {
      ASSERT_TRUE(same_bits(decoder.next_logits(std::span(model.ids).first(length)), model.row(all, length - 1)))
          << length;
    }
  }
}

TEST(Decoder, AnInterruptedPromptLeavesItUsable) {
  const Recorded model("mistral-long");
  Decoder decoder(model.checkpoint, {.threads = 2});
  int polls = 0;
  const Poll interrupt = [&] {
    if (++polls == 2) throw Error("interrupted");
  };
  EXPECT_TRUE(fails_with([&] { decoder.next_logits(model.ids, interrupt); }, {"interrupted"}));
  EXPECT_TRUE(close_to(decoder.next_logits(model.ids), std::span(model.logits).last(model.vocab_size()), 1e-4));
}

TEST(Decoder, NamesTheFirstValueThatIsNotFinite) {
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
    Decoder decoder(Checkpoint(folder.path()), {.weights = weights});
    EXPECT_TRUE(fails_with([&] { decoder.next_logits(model.ids); }, {"NaN", "layers.1.mlp.up_proj"}));
    EXPECT_TRUE(fails_with([&] { model.all_logits(decoder); }, {"NaN", "layers.1.mlp.up_proj"}));
  }
}

TEST(Decoder, ProfilingChangesNoResultAndCountsEveryOp) {
  const Recorded model("llama-bias");
  Decoder decoder(model.checkpoint, {.threads = 2});
  const Floats plain = model.all_logits(decoder);
  Profile profile;
  decoder.set_profile(&profile);
  EXPECT_TRUE(same_bits(model.all_logits(decoder), plain));
  const auto attention = std::ranges::find(profile.entries, "attention", &Profile::Entry::label);
  ASSERT_NE(attention, profile.entries.end());
  EXPECT_EQ(attention->calls, decoder.model().dimensions.layers);
}

}  // namespace
}  // namespace strop
