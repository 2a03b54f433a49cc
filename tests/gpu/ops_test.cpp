#include <algorithm>
#include <cmath>
#include <numeric>

#include "gpu/both_backends.h"
#include "program/builder.h"
#include "program/cache_size.h"
#include "support/numeric.h"
#include "support/packed.h"
#include "support/testing.h"

namespace strop {
namespace {

// Small graphs of single ops, with random weights and inputs, on both back ends.
class GpuOps : public testing::Test {
 protected:
  using Floats = std::vector<float>;
  using Kind = AttentionPart::Kind;

  MatrixSource source(WeightFormat format, int columns, int depth) {
    if (format > WeightFormat::kTernary) {
      const Packed& packed = packed_.emplace_back(random_, MatrixLayout{format, columns, depth});
      return {.name = "weights", .data = packed.bytes.data(), .format = WeightFormat::kF32, .packed = true};
    }
    const Floats values = random_floats(random_, columns * depth, 2 / std::sqrt(static_cast<float>(depth)));
    Floats& stored = weights_.emplace_back(values);
    const bool half = format == WeightFormat::kF16;
    auto* bytes = reinterpret_cast<std::byte*>(stored.data());
    for (std::size_t i = 0; half && i < values.size(); ++i) {
      const F16 value = to_f16(values[i]);
      std::copy_n(reinterpret_cast<const std::byte*>(&value), sizeof value, bytes + i * sizeof value);
    }
    return {"weights", bytes, half ? format : WeightFormat::kF32, static_cast<std::size_t>(depth), 1};
  }
  MatrixId matrix(WeightFormat format, int columns, int depth, int experts = 1) {
    MatrixSource& whole = sources_.emplace_back(source(format, columns, depth));
    for (int i = 0; experts > 1 && i < experts; ++i) whole.experts.push_back(source(format, columns, depth));
    return b_.matrix({.format = format, .columns = columns, .depth = depth, .experts = experts});
  }
  VectorId vector(int size) { return b_.vector(random_floats(random_, size)); }
  ValueId input(int width) { return inputs_.emplace_back(b_.input("input", width)); }
  ValueId project(ValueId from, WeightFormat format, int columns, bool biased = true) {
    const Affine weights{matrix(format, columns, b_.width(from)), biased ? vector(columns) : kAbsent};
    return b_.linear(info(format).name, from, weights);
  }
  // Its queries have twice the heads of its keys.
  Attention attention_op(const CacheLayout& layout, Attention op = {}) {
    const CacheId cache = b_.cache(layout);
    const int width = layout.heads * layout.head_size;
    const ValueId keys = input(width);
    b_.write_cache(cache, keys, input(width));
    op.queries = input(2 * width);
    op.cache = cache;
    op.scale = 4 / std::sqrt(static_cast<float>(layout.head_size));
    return op;
  }
  ValueId attention(const CacheLayout& layout, const Attention& options = {}) {
    const Attention op = attention_op(layout, options);
    return b_.attend("attention to cache " + std::to_string(op.cache), op);
  }
  // Adds the scores, the pattern and the mix.
  void add_parts(std::vector<ValueId>& outputs, const CacheLayout& layout, const Attention& options = {}) {
    const Attention whole = attention_op(layout, options);
    ValueId value = whole.queries;
    for (const Kind kind : {Kind::kScores, Kind::kPattern, Kind::kMix})
      value =
          outputs.emplace_back(b_.attention_part("a part of cache " + std::to_string(whole.cache), kind, whole, value));
  }

  BothBackends& both(const gpu::BackendOptions& options = {}) {
    if (!both_) both_.emplace(graph_, sources_, options);
    return *both_;
  }
  BothBackends::Pair prepare(int max_rows, const std::vector<ValueId>& outputs, Rows rows = Rows::kAll,
                             Fill fill = Fill::kCausal) {
    return both().prepare({.max_rows = max_rows,
                           .outputs = outputs,
                           .output_rows = rows,
                           .fill = fill,
                           .inputs = inputs_,
                           .max_last_rows = std::min(max_rows, 4),
                           .keys = keys_});
  }
  // With fresh tokens and inputs. They last until the next call.
  RunArguments draw(const std::vector<Segment>& segments) {
    segments_ = segments;
    tokens_.clear();
    for (const Segment& segment : segments) {
      for (int row = 0; row < segment.rows; ++row) tokens_.push_back(random_int(random_, 0, kVocabulary - 1));
    }
    values_.clear();
    pointers_.clear();
    for (const ValueId id : inputs_)
      pointers_.push_back(values_.emplace_back(random_floats(random_, tokens_.size() * b_.width(id))).data());
    return {.tokens = tokens_, .segments = segments_, .inputs = pointers_};
  }

  static constexpr int kVocabulary = 37;
  // A whole span, a piece of each shorter length that a rotation has, and part of a block.
  static constexpr int kRaggedDepth = 256 + 128 + 64 + 32 + 11;
  static constexpr KvFormats kExactKv{KvFormat::kF32, KvFormat::kF32, KvFormat::kF32};
  static constexpr KvFormats kHalfKv{KvFormat::kF16, KvFormat::kF16, KvFormat::kF16};

  std::mt19937 random_{9};
  int keys_ = 0;
  Graph graph_;
  Builder b_{graph_};
  std::deque<Floats> weights_;
  std::deque<Packed> packed_;
  std::vector<MatrixSource> sources_;
  std::vector<ValueId> inputs_;
  std::optional<BothBackends> both_;
  std::vector<TokenId> tokens_;
  std::vector<Segment> segments_;
  std::vector<Floats> values_;
  std::vector<const float*> pointers_;
};

TEST_F(GpuOps, EmbedReadsEveryFormat) {
  std::vector<ValueId> outputs{b_.embed_positions("by position", matrix(WeightFormat::kBF16, 40, 1100), 2)};
  for (int i = 0; i < kWeightFormats; ++i) {
    const auto format = static_cast<WeightFormat>(i);
    outputs.push_back(b_.embed_tokens(info(format).name, matrix(format, kVocabulary, kRaggedDepth)));
  }
  EXPECT_TRUE(prepare(32, outputs).agree(draw({{9, 0}, {3, 35, 1}}), 0));
}

TEST_F(GpuOps, ProductsReadEveryFormat) {
  const ValueId x = input(kRaggedDepth);
  std::vector<ValueId> outputs;
  // Every seventh of the affine formats has each of their widths, groups, scales and offsets.
  for (int i = 0; i < kWeightFormats; i += i < static_cast<int>(WeightFormat::kFirstAffine) ? 1 : 7)
    outputs.push_back(project(x, static_cast<WeightFormat>(i), 16));
  BothBackends::Pair program = prepare(33, outputs);
  for (const int rows : {2, 33}) EXPECT_TRUE(program.agree(draw({{rows, 0}}))) << rows << " rows";
}

TEST_F(GpuOps, RowOpsMatch) {
  const ValueId x = b_.scale("large", input(600), 1e5F);
  const ValueId y = b_.scale("moderate", input(600), 6);
  std::vector<ValueId> outputs{
      x,
      b_.norm("rms", x, {false, 1e-6F, vector(600)}),
      b_.norm("layer", b_.activate("relu", x, Activation::kRelu), {true, 1e-5F, vector(600), vector(600)}),
      b_.norm("by head", y, {false, 0.5F, vector(100)}),
      b_.multiply("product", x, y),
      b_.add("sum", y, input(600)),
      b_.scale_columns("gain", y, vector(600)),
      b_.slice("slice", y, 7, 301),
      b_.join("joined", {{kAbsent, 0, 3}, {y, 7, 301}, {kAbsent, 0, 140}, {y, 0, 1}}),
      b_.join("zeros", {{kAbsent, 0, 5}}),
      b_.reorder("reordered", input(5), b_.vector({3, 0, 4, 2, 1})),
      b_.slice_heads("slices", y, 6, 30, 41),
      b_.rotate("partly rotated", y, b_.rotary_angles("few angles", random_floats(random_, 4), 1), 22),
      b_.rotate("rotated", y, b_.rotary_angles("angles", random_floats(random_, 15), 1.25F))};
  for (const Activation activation : {Activation::kSilu, Activation::kGelu, Activation::kGeluTanh, Activation::kTanh})
    outputs.push_back(b_.activate("activated", y, activation));
  for (const Rows rows : {Rows::kAll, Rows::kLast}) {
    EXPECT_TRUE(prepare(4, outputs, rows).agree(draw({{2, 0}, {1, 100'000, 1}})));
  }
}

class GpuFormats : public GpuOps, public testing::WithParamInterface<WeightFormat> {};
INSTANTIATE_TEST_SUITE_P(Gpu, GpuFormats,
                         testing::Values(WeightFormat::kF32, WeightFormat::kF16, WeightFormat::kBF16, WeightFormat::kQ8,
                                         WeightFormat::kQ4, WeightFormat::kQ5_0),
                         [](const auto& format) { return strop::info(format.param).name; });

TEST_P(GpuFormats, ProductsMatchWithAllThatIsFused) {
  const WeightFormat format = GetParam();
  std::vector<ValueId> outputs;
  // Few warps and many, and a depth that several blocks share.
  for (const int depth : {45, 290, 2100}) {
    const ValueId x = b_.norm("norm", input(depth), {depth == 290, 1e-5F, vector(depth), vector(depth)});
    const ValueId gate = b_.activate("gate", project(x, format, 21), Activation::kSilu);
    const ValueId gated = b_.multiply("gated", gate, project(x, format, 21));
    outputs.push_back(b_.add("residual", gated, input(21)));
    outputs.push_back(project(outputs.back(), format, 35, false));
  }
  // The deepest matrices then take two slices.
  both({.expansion_bytes = 200'000});
  BothBackends::Pair program = prepare(40, outputs);
  for (const int rows : {1, 6, 37}) EXPECT_TRUE(program.agree(draw({{rows, 0}}))) << rows << " rows";
}

TEST_F(GpuOps, OneProductTakesMixedFormatsManyProjectionsAndAGroupedNorm) {
  const ValueId x = b_.norm("by head", input(96), {false, 1e-6F, vector(24)});
  const ValueId gate = project(x, WeightFormat::kQ4_0, 19);
  std::vector<ValueId> outputs{b_.multiply("gated", gate, project(x, WeightFormat::kQ6_0, 19))};
  for (int i = 1; i < 6; ++i) outputs.push_back(project(x, kPlainFormats[i], 9 * i));
  ASSERT_EQ(compile(graph_, {64, outputs, Rows::kAll, true, Fill::kNone, inputs_}).nodes.size(), 1);
  for (const Rows rows : {Rows::kAll, Rows::kLast}) {
    BothBackends::Pair program = prepare(64, outputs, rows);
    for (const int count : {3, 33}) EXPECT_TRUE(program.agree(draw({{count, 0}})));
  }
}

// The gate and its factor have pieces of different widths.
TEST_F(GpuOps, MatricesThatPassTheLargestAllocationAreCutIntoPieces) {
  const ValueId embedded = b_.embed_tokens("embedded", matrix(WeightFormat::kF32, kVocabulary, 64));
  const ValueId x = b_.norm("norm", embedded, {false, 1e-5F, vector(64)});
  const ValueId gate = b_.activate("gate", project(x, WeightFormat::kBF16, 150), Activation::kSilu);
  const ValueId gated = b_.multiply("gated", gate, project(x, WeightFormat::kQ8, 150));
  const ValueId output = b_.add("residual", gated, input(150));
  both({.largest_allocation = 7000});
  BothBackends::Pair program = prepare(64, {embedded, output});
  for (const int rows : {3, 40}) EXPECT_TRUE(program.agree(draw({{rows, 0}}))) << rows << " rows";
}

// Several tiles each way, whose depth is shared out or is not, and a depth that the stand-in's shared memory cannot
// hold at once.
TEST_F(GpuOps, LargeProductsMatch) {
  const ValueId deep = b_.norm("norm", input(4500), {false, 1e-5F, vector(4500)});
  const ValueId narrow = project(deep, WeightFormat::kBF16, 16);
  const ValueId wide = project(input(40), WeightFormat::kBF16, 270);
  const ValueId gate = b_.activate("gate", project(wide, WeightFormat::kBF16, 140), Activation::kGelu);
  const ValueId gated = b_.multiply("gated", gate, project(wide, WeightFormat::kBF16, 140));
  for (const int rows : {13, 70}) EXPECT_TRUE(prepare(128, {narrow}).agree(draw({{rows, 0}}))) << rows << " rows";
  for (const int rows : {19, 200}) EXPECT_TRUE(prepare(256, {gated}).agree(draw({{rows, 0}}))) << rows << " rows";
}

// f16 has neither their range nor, in one part, their precision.
TEST_F(GpuOps, ProductsKeepTheirPrecisionAtAnyMagnitude) {
  std::vector<ValueId> outputs;
  for (const float magnitude : {1e-20F, 1e12F}) {
    const ValueId x = b_.scale("scaled", input(40), magnitude);
    for (const WeightFormat format : {WeightFormat::kBF16, WeightFormat::kF32, WeightFormat::kQ8}) {
      outputs.push_back(project(x, format, 16, false));
      for (float& weight : weights_.back()) weight *= magnitude < 1 ? 0x1p19F : 0x1p-40F;
    }
    outputs.push_back(project(b_.norm("norm", x, {false, 1e-5F, vector(40)}), WeightFormat::kBF16, 16, false));
  }
  outputs.push_back(project(input(4200), WeightFormat::kF16, 16));
  BothBackends::Pair program = prepare(33, outputs);
  for (const int rows : {2, 33}) {
    const RunArguments arguments = draw({{rows, 0}});
    values_[2][4199] = 1e6F;
    EXPECT_TRUE(program.agree(arguments)) << rows << " rows";
  }
}

TEST_F(GpuOps, ExpertsMatch) {
  constexpr int kExperts = 35;
  const ValueId x = input(70);
  std::vector<ValueId> outputs;
  for (const bool sigmoid : {false, true}) {
    const auto format = sigmoid ? WeightFormat::kQ4 : WeightFormat::kBF16;
    const ValueId routes = outputs.emplace_back(b_.route("routes", input(kExperts),
                                                         {.slots = 3,
                                                          .sigmoid = sigmoid,
                                                          .renormalize = sigmoid,
                                                          .epsilon = 0.25F,
                                                          .selection_bias = sigmoid ? vector(kExperts) : kAbsent,
                                                          .scale = 2,
                                                          .expert_scales = sigmoid ? kAbsent : vector(kExperts)}));
    const auto routed = [&](ValueId from, int columns, int depth) {
      return b_.routed_linear("experts", from, {matrix(format, columns, depth, kExperts), vector(kExperts * columns)},
                              routes);
    };
    const ValueId gate = b_.activate("gate", routed(x, 20, 70), Activation::kSilu);
    outputs.push_back(b_.mix_slots("mixed", routed(b_.multiply("gated", gate, routed(x, 20, 70)), 9, 20), routes));
  }
  BothBackends::Pair program = prepare(64, outputs);
  for (const int rows : {1, 7, 40}) {
    const RunArguments arguments = draw({{rows, 0}});
    // One expert then has more slots than a tile.
    for (int row = 0; row < rows; ++row) values_[1][row * kExperts + 33] += 1;
    EXPECT_TRUE(program.agree(arguments)) << rows << " rows";
  }
}

// A back end may then take the tiles of its large product.
TEST_F(GpuOps, AFewExpertsWithManySlotsMatch) {
  const ValueId x = b_.norm("norm", input(70), {false, 1e-5F, vector(70)});
  const ValueId routes = b_.route("routes", input(3), {.slots = 2});
  const auto routed = [&](ValueId from, int columns, int depth) {
    return b_.routed_linear("experts", from, {matrix(WeightFormat::kQ4, columns, depth, 3), vector(3 * columns)},
                            routes);
  };
  const ValueId gated =
      b_.multiply("gated", b_.activate("gate", routed(x, 37, 70), Activation::kSilu), routed(x, 37, 70));
  EXPECT_TRUE(prepare(64, {b_.mix_slots("mixed", routed(gated, 9, 37), routes)}).agree(draw({{57, 0}})));
}

// So wide that a small GPU's blocks take several panels each.
TEST_F(GpuOps, WideProductsOfAFewRowsMatch) {
  std::vector<ValueId> outputs;
  for (const int columns : {300, 530, 1050}) {
    const ValueId x = input(40);
    outputs.push_back(project(input(40), WeightFormat::kQ4, columns));
    outputs.push_back(
        b_.multiply("gated", project(x, WeightFormat::kBF16, columns), project(x, WeightFormat::kBF16, columns)));
  }
  EXPECT_TRUE(prepare(4, outputs).agree(draw({{3, 0}})));
}

TEST_F(GpuOps, RecurrentStatesGoOnStepBackAndAreCopied) {
  const auto scan = [&](int key_size, int value_size, bool corrects) {
    const auto keys = [&] { return b_.scale("keys", input(key_size), 1 / std::sqrt(static_cast<float>(key_size))); };
    return b_.scan("scan", {.queries = keys(),
                            .keys = keys(),
                            .values = input(2 * value_size),
                            .steps = input(2),
                            .rates = corrects ? input(2) : kAbsent,
                            .step_bias = vector(2),
                            .log_decay = b_.vector({-0.05F, -0.5F}),
                            .key_size = key_size});
  };
  const std::vector<ValueId> outputs{
      b_.convolve("convolved", {input(40), vector(4 * 40), vector(40), Activation::kSilu}), scan(140, 5, false),
      scan(20, 35, true)};
  BothBackends::Pair program = prepare(32, outputs, Rows::kLast);
  EXPECT_TRUE(program.agree(draw({{17, 0}, {2, 0, 1}})));
  EXPECT_TRUE(program.agree(draw({{1, 2, 1}, {5, 16}})));
  both().copy_sequence(0, 2, 21);
  EXPECT_TRUE(program.agree(draw({{1, 18}, {2, 21, 2}, {1, 0, 1}})));

  graph_.nodes.push_back({Scan{.values = outputs[1], .key_size = 257, .state = 1}});
  EXPECT_TRUE(
      fails_with([&] { gpu::make_backend(tested_driver(), graph_, {}, {}); }, {"257 dimensions", "device cpu"}));
}

TEST_F(GpuOps, AFewRowsGetTheBitsThatEachGetsAlone) {
  const ValueId x = b_.norm("norm", input(2100), {true, 1e-5F, vector(2100)});
  BothBackends::Pair program = prepare(8, {project(x, WeightFormat::kBF16, 16)});
  ASSERT_TRUE(program.agree(draw({{6, 0}})));
  const Floats last(program.on_gpu().end() - 16, program.on_gpu().end());
  const float* row = pointers_[0] + 5 * 2100;
  program.run({.tokens = {tokens_.data(), 1}, .inputs = {&row, 1}});
  EXPECT_TRUE(same_bits(program.on_gpu(), last));
}

TEST_F(GpuOps, AttentionMatchesInEveryKvFormat) {
  std::vector<ValueId> outputs;
  for (int i = 0; i < kKvFormats; ++i) {
    const auto format = static_cast<KvFormat>(i);
    const auto other = static_cast<KvFormat>((i + 2) % kKvFormats);
    outputs.push_back(attention({{format, format, format}, 1, 64, 0}));
    outputs.push_back(attention({{format, other, other}, 3, 22, 0, CacheKind::kCausal, 5}));
  }
  BothBackends::Pair program = prepare(8, outputs);
  EXPECT_TRUE(program.agree(draw({{5, 0}})));
  EXPECT_TRUE(program.agree(draw({{1, 5}})));
}

TEST_F(GpuOps, AttentionMatchesWithSinksAndSoftCapsAtEachHeadSize) {
  std::vector<ValueId> outputs;
  for (const KvFormats formats : {kExactKv, kHalfKv}) {
    outputs.push_back(attention({formats, 2, 24, 7}, {.softcap = 1.5F}));
    outputs.push_back(attention({formats, 1, 128, 0}, {.sinks = vector(2)}));
  }
  outputs.push_back(attention({kExactKv, 1, 72, 0}));
  outputs.push_back(attention({{KvFormat::kQ8, KvFormat::kQ4, KvFormat::kQ8}, 1, 22, 0, CacheKind::kCausal, 3, 10},
                              {.softcap = 2, .sinks = vector(2)}));
  EXPECT_TRUE(prepare(64, outputs).agree(draw({{37, 0}, {1, 0, 1}, {3, 0, 2}})));
  EXPECT_TRUE(prepare(2, outputs).agree(draw({{1, 37}, {1, 3, 2}})));
}

// More heads share a key than a tile holds.
TEST_F(GpuOps, ACacheWriteRotatesQueriesAndKeys) {
  const CacheId cache = b_.cache({kExactKv, 1, 16, 0, CacheKind::kCausal, 3, 10});
  const ValueId angles = b_.rotary_angles("angles", random_floats(random_, 3), 1);
  const ValueId queries = b_.rotate("queries", input(18 * 16), angles, 10);
  const ValueId keys = b_.rotate("keys", input(16), angles, 10);
  b_.write_cache(cache, keys, input(16));
  const ValueId output = b_.attend("attention", queries, cache, 1);
  EXPECT_TRUE(prepare(8, {output}).agree(draw({{5, 0}})));
  EXPECT_TRUE(prepare(8, {output, keys}).agree(draw({{2, 5}})));
}

TEST_F(GpuOps, AttentionTakesZerosAndTheWidestHeads) {
  BothBackends::Pair program =
      prepare(2, {attention({{KvFormat::kQ8, KvFormat::kQ4, KvFormat::kQ2}, 1, 1024, 0, CacheKind::kCausal, 3}),
                  attention({kExactKv, 1, 200, 0})});
  const RunArguments arguments = draw({{2, 0}});
  for (const int input : {0, 1}) std::fill_n(values_[input].begin() + 1024, 1024, 0);
  EXPECT_TRUE(program.agree(arguments));

  Graph wider{.caches = {{kExactKv, 1, 1026, 0}}};
  EXPECT_TRUE(
      fails_with([&] { gpu::make_backend(tested_driver(), wider, {}, {}); }, {"1026 dimensions", "device cpu"}));
}

// The step's graph is captured while the caches are small, and replayed after they have grown and wrapped around.
TEST_F(GpuOps, AStepFollowsCachesThatGrowSlideAndAreCopied) {
  const std::vector<ValueId> outputs{attention({kExactKv, 1, 6, 0}, {.relative_bias = vector(2 * 9)}),
                                     attention({kExactKv, 1, 8, 0}, {.sinks = vector(2)}),
                                     attention({kHalfKv, 1, 8, 20}), attention({kExactKv, 1, 6, 20}),
                                     attention({{KvFormat::kF16, KvFormat::kF16, KvFormat::kQ8}, 1, 4, 300})};
  BothBackends::Pair fill = prepare(Backend::kMaxRows, {});
  BothBackends::Pair step = prepare(2, outputs);
  int length = 0;
  for (const int rows : {1, 200, 53, 1, 200, 250}) {
    fill.run(draw({{rows, length}}));
    length += rows;
    EXPECT_TRUE(step.agree(draw({{1, length}}))) << length;
    ++length;
  }
  both().copy_sequence(0, 2, length);
  EXPECT_TRUE(step.agree(draw({{1, 0, 1}, {1, length, 2}})));
}

TEST_F(GpuOps, AForkSharesItsPagesUntilItWritesToOne) {
  const std::vector<ValueId> outputs{attention({kExactKv, 1, 8, 0})};
  prepare(300, {}).run(draw({{300, 0}}));
  BothBackends::Pair step = prepare(2, outputs);
  constexpr std::size_t kPage = kPagePositions * 2 * 8 * sizeof(float);
  both().copy_sequence(0, 1, 200);
  EXPECT_EQ(both().gpu().cache_bytes(), 3 * kPage);
  EXPECT_TRUE(step.agree(draw({{1, 200, 1}})));
  EXPECT_EQ(both().gpu().cache_bytes(), 4 * kPage);
  EXPECT_TRUE(step.agree(draw({{1, 300}, {1, 201, 1}})));
  both().gpu().truncate_sequence(0, 0);
  EXPECT_EQ(both().gpu().cache_bytes(), 2 * kPage);
  // A new sequence takes the pages that the first one left.
  prepare(300, {}).run(draw({{250, 0, 2}}));
  EXPECT_TRUE(step.agree(draw({{1, 202, 1}, {1, 250, 2}})));
}

TEST_F(GpuOps, AttentionSharesOutAVeryLongMemory) {
  BothBackends::Pair query = prepare(1, {attention({kExactKv, 1, 2, 0, CacheKind::kMemory})});
  prepare(4200, {}, Rows::kAll, Fill::kMemory).run(draw({{4200, 0, 1}}));
  for (const int length : {3, 4200}) EXPECT_TRUE(query.agree(draw({{1, 7, 0, 1, length}})));
}

TEST_F(GpuOps, AnEncodersAttentionKeepsToItsSegmentAndItsReach) {
  std::vector<ValueId> outputs;
  for (const int head_size : {10, 16}) {
    const CacheLayout layout{kExactKv, 1, head_size, 0, CacheKind::kBidirectional};
    outputs.push_back(attention(layout, {.relative_bias = vector(2 * 7)}));
    outputs.push_back(attention(layout, {.reach = 3}));
  }
  EXPECT_TRUE(prepare(64, outputs).agree(draw({{35, 0, 1}, {1, 0, 0}, {5, 0, 2}})));
}

TEST_F(GpuOps, AttentionsPartsMatchInEveryKvFormat) {
  std::vector<ValueId> outputs;
  for (int i = 0; i < kKvFormats; ++i) {
    const auto format = static_cast<KvFormat>(i);
    const auto other = static_cast<KvFormat>((i + 2) % kKvFormats);
    add_parts(outputs, {{format, other, other}, 3, 22, 0, CacheKind::kCausal, 5});
  }
  keys_ = 7;
  BothBackends::Pair program = prepare(8, outputs);
  EXPECT_TRUE(program.agree(draw({{4, 0}, {1, 0, 1}})));
  EXPECT_TRUE(program.agree(draw({{3, 4}})));
}

// There are more keys than threads, and the sliding cache has started over.
TEST_F(GpuOps, AttentionsPartsKeepToWindowsAndTakeBiasesCapsAndSinks) {
  std::vector<ValueId> outputs;
  add_parts(outputs, {kExactKv, 1, 8, 0}, {.relative_bias = vector(2 * 9), .softcap = 2, .sinks = vector(2)});
  add_parts(outputs, {kHalfKv, 1, 8, 20});
  keys_ = 704;
  for (const int position : {0, 230, 460}) prepare(Backend::kMaxRows, {}).run(draw({{230, position}}));
  for (const Rows rows : {Rows::kAll, Rows::kLast}) {
    EXPECT_TRUE(prepare(4, outputs, rows).agree(draw({{3, 690}, {1, 0, 1}})));
  }
}

TEST_F(GpuOps, AttentionsPartsServeEncodersAndMemories) {
  std::vector<ValueId> outputs;
  add_parts(outputs, {kExactKv, 1, 200, 0, CacheKind::kBidirectional}, {.reach = 2});
  add_parts(outputs, {kExactKv, 1, 6, 0, CacheKind::kMemory});
  keys_ = 40;
  prepare(16, {}, Rows::kAll, Fill::kMemory).run(draw({{9, 0, 2}}));
  EXPECT_TRUE(prepare(64, outputs).agree(draw({{33, 0, 0, 2, 9}, {2, 0, 1, 2, 5}})));
}

// An edit may have left anything there.
TEST_F(GpuOps, AttentionsPartsDoNotReadTheKeysThatAreNotSeen) {
  keys_ = 6;
  const ValueId given = input(2 * keys_);
  const Attention whole = attention_op({kExactKv, 1, 8, 3});
  const ValueId pattern = b_.attention_part("pattern", Kind::kPattern, whole, given);
  const ValueId mix = b_.attention_part("mix", Kind::kMix, whole, given);
  const RunArguments arguments = draw({{5, 0}});
  for (int i = 0; i < 5 * 2 * keys_; ++i) {
    const int back = i / (2 * keys_) - i % keys_;
    if (back < 0 || back >= 3) values_[0][i] = NAN;
  }
  EXPECT_TRUE(prepare(8, {pattern, mix}).agree(arguments));
  const int masked = 4 * 2 * keys_ + 3;
  values_[0][masked] = -INFINITY;
  BothBackends::Pair program = prepare(8, {pattern});
  EXPECT_TRUE(program.agree(arguments));
  EXPECT_EQ(program.on_gpu()[masked], 0);
}

TEST_F(GpuOps, ChooseAppliesEachRowsRule) {
  constexpr int kSize = 9000;
  BothBackends::Pair program = prepare(8, {b_.choose("choices", input(kSize))});
  std::vector<TokenId> all(kSize);
  std::iota(all.begin(), all.end(), 0);
  const std::span<const TokenId> ids = all;
  const std::vector<ChoiceRule> rules{{},
                                      {.count = 5},
                                      {true, ids.first(5000), 1.5F, ids.subspan(4000, 3000), false, 6},
                                      {true, ids, 0.5F, ids.first(8000), true, 3},
                                      {.banned = ids.subspan(2), .count = 4},
                                      {.log_softmax = true, .banned = ids, .renormalize = true},
                                      {.banned = ids.first(1)}};
  // The lists outgrow the first run's memory, at which a graph of this bucket points.
  RunArguments arguments = draw({{7, 0}});
  const std::vector<ChoiceRule> plain(7);
  arguments.rules = plain;
  program.run(arguments);
  arguments = draw({{7, 0}});
  arguments.rules = rules;
  for (const int tie : {8000, 1029, 5}) values_[0][kSize + tie] = 2;
  values_[0][6 * kSize] = -INFINITY;
  program.run(arguments);

  for (int row = 0; row < 6; ++row) {
    for (int i = 0; i < rules[row].count; ++i) {
      const float* actual = &program.on_gpu()[row * Choose::kWidth + 2 * i];
      const float* expected = &program.on_cpu()[row * Choose::kWidth + 2 * i];
      EXPECT_TRUE(actual[0] == expected[0] || std::abs(actual[0] - expected[0]) < 1e-5) << row << ", " << i;
      EXPECT_EQ(actual[1], expected[1]) << row << ", " << i;
    }
  }
  EXPECT_EQ(program.on_gpu()[Choose::kWidth + 1], 5);
  EXPECT_TRUE(std::isnan(program.on_gpu()[6 * Choose::kWidth]));
}

TEST_F(GpuOps, FindsTheFirstValueThatIsNotFinite) {
  const ValueId large = b_.scale("large", input(40), 1e30F);
  const ValueId overflow = b_.multiply("overflow", large, large);
  const ValueId later = project(overflow, WeightFormat::kF32, 5);
  EXPECT_EQ(prepare(4, {later}).gpu().find_non_finite(draw({{3, 0}})), overflow);
  EXPECT_EQ(prepare(4, {large}).gpu().find_non_finite(draw({{3, 0}})), kAbsent);
}

TEST_F(GpuOps, AProfileCountsWhatTheCpusDoes) {
  const ValueId output = project(attention({kExactKv, 1, 8, 0}), WeightFormat::kBF16, 5);
  BothBackends::Pair program = prepare(4, {output});
  Profile profiles[2];
  Floats results[2] = {Floats(15), Floats(15)};
  RunArguments arguments = draw({{2, 0}, {1, 0, 1}});
  for (int side = 0; side < 2; ++side) {
    float* result = results[side].data();
    arguments.outputs = {&result, 1};
    arguments.profile = &profiles[side];
    (side == 0 ? program.gpu() : program.cpu()).run(arguments);
  }
  EXPECT_TRUE(close_to(results[0], results[1], 2e-5));
  ASSERT_EQ(profiles[0].entries.size(), 3);
  for (int i = 0; i < 3; ++i) {
    const Profile::Entry& actual = profiles[0].entries[i];
    const Profile::Entry& expected = profiles[1].entries[i];
    EXPECT_EQ(std::tie(actual.label, actual.calls, actual.bytes, actual.operations),
              std::tie(expected.label, expected.calls, expected.bytes, expected.operations));
    EXPECT_GT(actual.seconds, 0);
  }
}

TEST_F(GpuOps, WeightsThatDoNotFitSayHowMuchTheyNeed) {
  b_.matrix({WeightFormat::kF32, 1 << 20, 1 << 20});
  EXPECT_TRUE(fails_with([&] { gpu::make_backend(tested_driver(), graph_, {}, {}); },
                         {"4194304.0 MiB needed for the weights"}));
}

}  // namespace
}  // namespace strop
