#include <algorithm>
#include <cmath>

#include "base/buffer.h"
#include "cpu/backend.h"
#include "program/builder.h"
#include "support/loaded.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop {
namespace {

// Two layers of SmolLM2-1.7B's shape. Only the plan matters here, so every matrix reads the same zeros.
class WideLayers {
 public:
  static constexpr int kLayers = 2;

  explicit WideLayers(WeightFormat format)
      : format_(format), zeros_(std::make_shared<Buffer>(MatrixLayout{format, 8192, 2048}.bytes())) {
    std::fill_n(zeros_->data(), zeros_->size(), std::byte{});
    ValueId x = b_.embed_tokens("embed", matrix(16, 2048));
    const ValueId angles = b_.rotary_angles("angles", std::vector<float>(32, 1), 1);
    for (int layer = 0; layer < kLayers; ++layer) x = block(x, angles);
    output_ = x;
  }

  Profile decode(int threads, int position) const {
    const auto backend = cpu::make_backend(graph_, sources_, cpu::kernels(), threads);
    const TokenId token = 0;
    std::vector<float> result(2048);
    float* row = result.data();
    Profile profile;
    backend->prepare(compile(graph_, {1, {output_}}))->run({{&token, 1}, position, {&row, 1}, &profile});
    return profile;
  }

 private:
  MatrixId matrix(int columns, int depth) {
    sources_.push_back({.data = zeros_->data(), .owner = zeros_, .packed = true});
    return b_.matrix({format_, columns, depth});
  }
  ValueId linear(const char* name, ValueId x, int columns) {
    return b_.linear(name, x, {matrix(columns, b_.width(x))});
  }
  ValueId norm(ValueId x) { return b_.norm("norm", x, {false, 1e-5F, b_.unit_gain(2048)}); }

  ValueId block(ValueId x, ValueId angles) {
    const ValueId first = norm(x);
    const ValueId queries = linear("q", first, 2048);
    const ValueId keys = linear("k", first, 2048);
    const ValueId values = linear("v", first, 2048);
    const ValueId turned = b_.rotate("q", queries, angles);
    const CacheId cache = b_.cache({{KvFormat::kF16, KvFormat::kF16, KvFormat::kF16}, 32, 64, 0});
    b_.write_cache(cache, b_.rotate("k", keys, angles), values);
    x = b_.add("residual", linear("o", b_.attend("z", turned, cache, 1), 2048), x);
    const ValueId second = norm(x);
    const ValueId gate = linear("gate", second, 8192);
    const ValueId up = linear("up", second, 8192);
    const ValueId gated = b_.multiply("gated", b_.activate("act", gate, Activation::kSilu), up);
    return b_.add("residual", linear("down", gated, 2048), x);
  }

  WeightFormat format_;
  std::shared_ptr<Buffer> zeros_;
  Graph graph_;
  Builder b_{graph_};
  std::vector<MatrixSource> sources_;
  ValueId output_ = kAbsent;
};

class ManyThreads : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Of, ManyThreads, testing::Values(16, 32, 64));

TEST_P(ManyThreads, EachGetsTwoTasksOfEveryMatmulAndOfLongAttention) {
  for (const WeightFormat format : {WeightFormat::kQ4, WeightFormat::kBF16}) {
    int checked = 0;
    for (const Profile::Entry& entry : WideLayers(format).decode(GetParam(), 1023).entries) {
      if (entry.operations == 0) continue;
      EXPECT_GE(entry.tasks, 2 * GetParam()) << entry.label << " in " << info(format).name;
      ++checked;
    }
    EXPECT_EQ(checked, 5);
  }
}

TEST_P(ManyThreads, MeetFiveTimesInALayerAtShortContext) {
  std::size_t barriers = 0;
  for (const Profile::Entry& entry : WideLayers(WeightFormat::kQ4).decode(GetParam(), 200).entries)
    barriers += entry.barriers;
  EXPECT_EQ(barriers, 5U * WideLayers::kLayers);
}

TEST_P(ManyThreads, GiveTheBitsOfOne) {
  for (const auto& [name, weights, kv] :
       {std::tuple{"qwen3", "exact", ""}, {"qwen3-wide-head", "q4", ""}, {"llama-tied", "q8", "q4"}}) {
    Loaded one(test_data("models") / name, {.weights = weights, .kv = kv, .threads = 1});
    Loaded many(test_data("models") / name, {.weights = weights, .kv = kv, .threads = GetParam()});
    std::mt19937 random(GetParam());
    std::vector<TokenId> ids;
    for (const int more : {5, 1, 590, 1, 3, 1}) {
      for (int count = 0; count < more; ++count) ids.push_back(random_int(random, 0, 20));
      EXPECT_TRUE(same_bits(many.next_logits(ids), one.next_logits(ids))) << name << " at " << ids.size();
    }
  }
}

}  // namespace
}  // namespace strop
