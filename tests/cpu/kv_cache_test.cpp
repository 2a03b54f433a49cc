#include "cpu/kv_cache.h"
#include "cpu/host_pages.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "cpu/backend.h"
#include "models/cache_layout.h"
#include "models/footprint.h"
#include "support/loaded.h"
#include "support/numeric.h"
#include "support/testing.h"
#include "weights/kv_codes.h"

namespace strop {
namespace {

using KvFloats = std::vector<float>;

double kv_error(const KvFloats& actual, const KvFloats& expected) {
  double error = 0;
  double energy = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    energy += std::pow(expected[i], 2);
  }
  return std::sqrt(error / energy);
}

KvPolicy kv_policy(std::string_view text) { return {text, KvFormat::kF16}; }

// A cache of two heads, read back through attention's own two products with identity matrices.
class FilledCache {
 public:
  FilledCache(const cpu::Kernels& kernels, const char* policy, int size, int rope_pairs, int positions,
              std::mt19937& random, int unrotated = 0)
      : kernels_(kernels),
        size_(size),
        positions_(positions),
        cache_(cache_layout(kv_policy(policy),
                            {.heads = 2, .head_size = size, .rope_pairs = rope_pairs, .unrotated = unrotated})) {
    cache_.prepare_writes(pool_, 0, positions);
    const Buffer scratch(cache_.write_scratch_bytes());
    std::normal_distribution<float> normal;
    for (int position = 0; position < positions; ++position) {
      KvFloats row(4 * size);
      for (float& value : row) value = normal(random);
      for (const int head : {0, 1})
        cache_.write(kernels, head, position, &row[head * size], &row[(2 + head) * size], scratch.data());
      keys.insert(keys.end(), row.begin() + size, row.begin() + 2 * size);
      values.insert(values.end(), row.begin() + 3 * size, row.end());
    }
  }

  KvFloats held_keys() const {
    const std::size_t span = round_up(positions_, kPanelWidth);
    KvFloats queries(size_ * size_);
    KvFloats scores(size_ * span);
    for (int i = 0; i < size_; ++i) {
      KvFloats unit(size_);
      unit[i] = 1;
      cache_.to_key_space(unit.data(), &queries[i * size_]);
    }
    cache_.score(kernels_, 1, 0, static_cast<int>(span), {queries.data(), queries.size() / size_, size_},
                 {scores.data(), span, size_});
    KvFloats held(keys.size());
    for (std::size_t i = 0; i < held.size(); ++i) held[i] = scores[i % size_ * span + i / size_];
    return held;
  }

  KvFloats held_values() const {
    const std::size_t width = round_up(size_, kPanelWidth);
    const std::size_t span = positions_;
    KvFloats weights(span * span);
    KvFloats mixed(span * width);
    for (std::size_t i = 0; i < span; ++i) weights[i * span + i] = 1;
    cache_.mix(kernels_, 1, 0, positions_, {weights.data(), span, positions_}, {mixed.data(), width, positions_});
    KvFloats held(values.size());
    for (std::size_t i = 0; i < held.size(); ++i) held[i] = mixed[i / size_ * width + i % size_];
    return held;
  }

  KvFloats keys;  ///< of the second head, as written
  KvFloats values;

 private:
  const cpu::Kernels& kernels_;
  int size_;
  int positions_;
  cpu::HostPages pool_{*shared_pool()};
  cpu::KvCache cache_;
};

class KvCaches : public OnEveryIsa {};
STROP_ON_EVERY_ISA(KvCaches);

// Max (1960) gives the least squared error of a normal variable at 16, 4 and 2 levels. Removing the bias of values
// divides it by the share of their energy that is kept.
TEST_P(KvCaches, ErrAsTheoryPredicts) {
  for (const auto& [format, optimum] : {std::pair{"q4", 0.009497}, {"q2", 0.1175}, {"q1", 0.3634}}) {
    for (const int size : {40, 64, 130}) {
      const FilledCache cache(kernels_, format, size, 0, 140, random_);
      EXPECT_NEAR(kv_error(cache.held_keys(), cache.keys) / std::sqrt(optimum), 1, 0.1) << format << " " << size;
      EXPECT_NEAR(kv_error(cache.held_values(), cache.values) / std::sqrt(optimum / (1 - optimum)), 1, 0.1)
          << format << " " << size;
    }
  }
}

TEST_P(KvCaches, HoldHeadsOfAnySize) {
  for (const auto& [format, limit] : {std::pair{"f32", 0.0}, {"f16", 3e-4}, {"q8", 8e-3}, {"q4", 0.12}, {"q1", 0.8}}) {
    for (const int size : {1, 2, 7, 12, 33, 72}) {
      const FilledCache cache(kernels_, format, size, 0, random_int(random_, 40, 140), random_);
      EXPECT_LE(kv_error(cache.held_keys(), cache.keys), limit) << format << " " << size;
      EXPECT_LE(kv_error(cache.held_values(), cache.values), limit) << format << " " << size;
    }
  }
}

TEST_P(KvCaches, GiveRotatedAndUnrotatedDimensionsTheirOwnFormats) {
  constexpr int kSize = 96;
  constexpr int kPairs = 12;
  for (const bool exact_rope : {true, false}) {
    const FilledCache cache(kernels_, exact_rope ? "q4,keys.rope=f32" : "q4,keys.nope=f32", kSize, kPairs, 70, random_);
    const KvFloats held = cache.held_keys();
    for (std::size_t i = 0; i < held.size(); ++i) {
      ASSERT_EQ(held[i] == cache.keys[i], (i % (kSize / 2) < kPairs) == exact_rope) << i;
    }
    EXPECT_LT(kv_error(held, cache.keys), 0.1);
  }
}

TEST_P(KvCaches, TakeAHeadsFirstDimensionsAsRotatedUnderPartialRope) {
  constexpr int kSize = 96;
  constexpr int kPairs = 12;
  const FilledCache cache(kernels_, "q4,keys.rope=f32", kSize, kPairs, 70, random_, kSize - 2 * kPairs);
  const KvFloats held = cache.held_keys();
  for (std::size_t i = 0; i < held.size(); ++i) ASSERT_EQ(held[i] == cache.keys[i], i % kSize < 2 * kPairs) << i;
  EXPECT_LT(kv_error(held, cache.keys), 0.1);
}

TEST(KvCodes, TheRotationIsOrthogonalAndSpreadsAnOutlier) {
  std::mt19937 random(1);
  for (const int size : {1, 2, 3, 16, 24, 64, 80, 96, 256, 1030}) {
    const KvFloats original = random_floats(random, 2 * size);
    KvFloats rotated = original;
    hadamard_rotate(rotated.data(), size);
    hadamard_rotate(&rotated[size], size);
    EXPECT_TRUE(close_to(product_in_fp64(rotated, rotated, size), product_in_fp64(original, original, size), 1e-5));
    hadamard_rotate_back(rotated.data(), size);
    hadamard_rotate_back(&rotated[size], size);
    EXPECT_TRUE(close_to(rotated, original, 1e-5));

    KvFloats outlier(size);
    outlier[size / 2] = 1;
    hadamard_rotate(outlier.data(), size);
    for (const float value : outlier) ASSERT_LT(std::abs(value), 4 / std::sqrt(size)) << size;
  }
}

TEST(KvCodes, ScalesCoverFloatsRangeAndPassOnNan) {
  for (const KvFormat format : {KvFormat::kQ8, KvFormat::kQ4, KvFormat::kQ2, KvFormat::kQ1}) {
    const auto first_of = [&](float value) {
      const KvFloats values(8, value);
      std::uint32_t words[2] = {};
      const float scale = to_float(encode_kv(format, KvFit::kUnbiased, values.data(), 8, words));
      return scale * kv_level(format, words[0]);
    };
    for (const float value : {1e-20F, -3.0F, 1e30F}) EXPECT_NEAR(first_of(value) / value, 1, 0.01);
    EXPECT_EQ(first_of(0), 0);
    EXPECT_EQ(first_of(1e-44F), 0);
    EXPECT_TRUE(std::isnan(first_of(std::numeric_limits<float>::infinity())));
    EXPECT_TRUE(std::isnan(first_of(std::numeric_limits<float>::quiet_NaN())));
  }
}

TEST(KvMemory, IsWhatInspectReports) {
  const Checkpoint checkpoint(test_data("models/qwen2-layer-types"));
  for (const char* policy : {"f32", "f16", "q8", "q1", "q4,sliding.values=q2,global.keys=f16"}) {
    const ModelGraph model = describe_model(checkpoint, {.kv = policy});
    cpu::HostPages pool(*shared_pool());
    std::vector<cpu::KvCache> caches(model.graph.caches.begin(), model.graph.caches.end());
    for (const int length : {1, 128, 129, 2000}) {
      for (cpu::KvCache& cache : caches) cache.prepare_writes(pool, 0, length);
      EXPECT_EQ(pool.bytes_in_use(), kv_bytes(model, length)) << policy << " " << length;
    }
  }
}

TEST(KvMemory, CountsCodesAndScales) {
  const auto bytes = [](const char* policy) {
    return bytes_per_position(cache_layout(kv_policy(policy), {1, 512, 0, 64}));
  };
  EXPECT_EQ(bytes("f16"), 2 * 1024);
  EXPECT_EQ(bytes("q8"), 2 * (512 + 2));
  EXPECT_EQ(bytes("q1"), 2 * (64 + 2));
  EXPECT_EQ(bytes("q2,keys.rope=q4"), (64 + 2) + (96 + 2) + (128 + 2));
}

TEST(KvDecoding, GivesPrefillsBitsStepByStepAndInACopy) {
  const Checkpoint checkpoint(test_data("models/mistral-long"));
  for (const char* policy : {"q8", "keys=q4,values=q1", "keys=q2,values=f16"}) {
    Loaded whole(checkpoint.folder(), {.kv = policy, .threads = 3});
    Loaded stepwise(checkpoint.folder(), {.kv = policy, .threads = 1});
    const std::size_t vocab_size = whole.vocab_size();
    std::mt19937 random(5);
    std::vector<TokenId> ids(560);
    for (TokenId& id : ids) id = random_int(random, 0, static_cast<int>(vocab_size) - 1);
    const KvFloats all = whole.all_logits(ids);
    for (std::size_t length = 1; length <= ids.size(); length += length % 100 < 30 ? 1 : 23) {
      ASSERT_TRUE(same_bits(stepwise.next_logits(std::span(ids).first(length)),
                            std::span(all).subspan((length - 1) * vocab_size, vocab_size)))
          << policy << " " << length;
    }

    const ModelGraph model = describe_model(checkpoint, {.kv = policy});
    const auto backend = cpu::make_backend(model.graph, model.sources, cpu::kernels(), 2);
    const auto program = backend->prepare(compile(model.graph, {Backend::kMaxRows, {model.logits}}));
    KvFloats logits(vocab_size);
    float* output = logits.data();
    program->run({std::span(ids).first(150), 0, {&output, 1}});
    backend->copy_sequence(0, 1, 150);
    const Segment next{1, 150, 1};
    program->run({.tokens = {&ids[150], 1}, .outputs = {&output, 1}, .segments = {&next, 1}});
    EXPECT_TRUE(same_bits(logits, std::span(all).subspan(150 * vocab_size, vocab_size))) << policy;
  }
}

TEST(KvPolicies, LetLaterSettingsWin) {
  const KvPolicy policy = kv_policy("q8, values=q4,global.keys.nope = q2,sliding=q1,sliding.keys.rope=f32");
  const auto list = [&](bool sliding) {
    const KvFormats formats = policy.formats(sliding);
    return std::vector{kv_bits(formats.rope_keys), kv_bits(formats.nope_keys), kv_bits(formats.values)};
  };
  EXPECT_EQ(list(true), (std::vector{32, 1, 1}));
  EXPECT_EQ(list(false), (std::vector{8, 2, 4}));
  EXPECT_EQ(KvPolicy(policy.name(), KvFormat::kQ8).name(), policy.name());
  EXPECT_EQ(kv_policy("").name(), "f16");
  EXPECT_EQ(kv_policy("values=q4").name(), "keys=f16,values=q4");
  EXPECT_EQ(kv_policy("sliding=q2,global=q2").name(), "q2");
}

TEST(KvPolicies, NameTheKeyAndTheValidValues) {
  EXPECT_TRUE(fails_with([] { kv_policy("q3"); }, {"\"q3\"", "f32, f16, q8, q4, q2, q1"}));
  EXPECT_TRUE(fails_with([] { kv_policy("global.keys=q5"); }, {"\"q5\" for global.keys", "f32, f16, q8, q4, q2, q1"}));
  EXPECT_TRUE(fails_with([] { kv_policy("values.rope=q4"); }, {"\"values.rope\"", "keys.rope", "global.values"}));
  EXPECT_TRUE(fails_with([] { kv_policy("keys=q8,q4"); }, {"\"q4\"", "Put it first"}));
  EXPECT_TRUE(fails_with([] { kv_policy("q8,"); }, {"unknown KV cache format \"\""}));
}

}  // namespace
}  // namespace strop
