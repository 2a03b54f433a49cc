#include <cmath>

#include "quantize/budget.h"
#include "quantize/divergence.h"
#include "quantize/error_feedback.h"
#include "quantize/packing.h"
#include "support/loaded.h"
#include "support/numeric.h"
#include "support/packed.h"
#include "support/testing.h"

namespace strop::shrink {
namespace {

using Floats = std::vector<float>;

const Poll kNoPoll = [] {};

// Rows that a few shared causes explain for the most part, with one input far stronger than the rest.
Floats correlated_rows(std::mt19937& random, std::size_t rows, std::size_t width) {
  constexpr std::size_t kCauses = 6;
  std::mt19937 fixed(1);
  Floats values =
      product_in_fp64(random_floats(random, rows * kCauses), random_floats(fixed, width * kCauses), kCauses);
  const Floats noise = random_floats(random, values.size(), 0.2F);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = (values[i] + noise[i]) * (i % width == 5 ? 10.0F : 1.0F);
  return values;
}

double output_error(const Floats& inputs, const Floats& weights, const Packed& packed) {
  Floats errors = packed.unpacked();
  for (std::size_t i = 0; i < errors.size(); ++i) errors[i] -= weights[i];
  double sum = 0;
  for (const float error : product_in_fp64(inputs, errors, packed.layout.depth)) sum += error * error;
  return sum;
}

class Feedback : public testing::Test {
 protected:
  static constexpr std::size_t kRows = 600;
  static constexpr std::size_t kDepth = 70;
  static constexpr std::size_t kColumns = 83;

  Packed calibrated(WeightFormat format, const InputFactor& factor, ThreadPool& pool, bool transposed = false) const {
    Floats stored = weights_;
    for (std::size_t i = 0; transposed && i < stored.size(); ++i)
      stored[i % kDepth * kColumns + i / kDepth] = weights_[i];
    Packed packed(Floats(stored.size()), {format, kColumns, kDepth});
    const MatrixSource source{"some weights", reinterpret_cast<const std::byte*>(stored.data()), WeightFormat::kF32,
                              transposed ? 1 : kDepth, transposed ? kColumns : 1};
    pack_with_feedback(source, packed.layout, factor, Effort::kFull, packed.bytes.data(), pool, kNoPoll);
    return packed;
  }
  InputFactor factor(ThreadPool& pool, bool rotated = true) const {
    return factor_inputs({inputs_.data(), kRows, kDepth}, rotated, kDepth, pool, kNoPoll);
  }

  std::mt19937 random_{5};
  ThreadPool pool_{1};
  Floats inputs_ = correlated_rows(random_, kRows, kDepth);
  Floats weights_ = random_floats(random_, kColumns* kDepth, 0.05F);
};

TEST_F(Feedback, TheFactorGivesBackEveryProductOfTwoInputs) {
  const InputFactor found = factor(pool_, false);
  const auto unit = [&](int row, int column) { return row == column ? 1 : *found.at(row, column); };
  std::vector<double> energies(kDepth);
  for (std::size_t i = 0; i < inputs_.size(); ++i) energies[i % kDepth] += inputs_[i] * inputs_[i];
  std::ranges::sort(energies);
  Floats expected;
  Floats rebuilt;
  for (int a = 0; a < found.size(); ++a) {
    for (int b = a + 1; b < found.size(); ++b) {
      const bool is_padding = std::max(found.order[a], found.order[b]) >= static_cast<int>(kDepth);
      double product = 0;
      for (std::size_t row = 0; row < kRows && !is_padding; ++row) {
        product += inputs_[row * kDepth + found.order[a]] * inputs_[row * kDepth + found.order[b]];
      }
      expected.push_back(static_cast<float>(product / energies[kDepth / 2]));
      rebuilt.push_back(0);
      for (int k = 0; k <= a; ++k) rebuilt.back() += found.costs[k] * unit(k, a) * unit(k, b);
    }
  }
  EXPECT_TRUE(close_to(rebuilt, expected, 1e-5));
  EXPECT_EQ(found.order.back(), 5);
}

TEST_F(Feedback, HalvesTheErrorOnInputsThatItNeverSaw) {
  const Floats unseen = correlated_rows(random_, 100, kDepth);
  for (const WeightFormat rotated : kIntegerFormats) {
    for (const WeightFormat format : {rotated, plain_format(rotated)}) {
      EXPECT_LT(output_error(unseen, weights_, calibrated(format, factor(pool_, format == rotated), pool_)),
                0.5 * output_error(unseen, weights_, Packed(weights_, {format, kColumns, kDepth})))
          << info(format).name;
    }
  }
}

TEST_F(Feedback, WorksAcrossSpansInAnyOrderAndWithinSegments) {
  constexpr int kDeep = 3 * kSpanDepth + 100;
  const Floats inputs = correlated_rows(random_, 400, kDeep);
  const Floats unseen = correlated_rows(random_, 20, kDeep);
  const Floats weights = random_floats(random_, std::size_t{20} * kDeep, 0.05F);
  const MatrixSource source{"", reinterpret_cast<const std::byte*>(weights.data()), WeightFormat::kF32, kDeep, 1};
  for (const WeightFormat format : {WeightFormat::kQ4, WeightFormat::kQ4_0}) {
    for (const int segment : {kDeep, 2 * kSpanDepth}) {
      const InputFactor found =
          factor_inputs({inputs.data(), 400, kDeep}, info(format).is_rotated(), segment, pool_, kNoPoll);
      EXPECT_EQ(found.order[2 * kSpanDepth] / kSpanDepth, 0);
      Packed packed(weights, {format, 20, kDeep});
      const double rounded = output_error(unseen, weights, packed);
      pack_with_feedback(source, packed.layout, found, Effort::kFull, packed.bytes.data(), pool_, kNoPoll);
      EXPECT_LT(output_error(unseen, weights, packed), 0.25 * rounded) << info(format).name << " " << segment;
    }
  }
}

TEST_F(Feedback, AHugeFirstRowDoesNotHideWhatNarrowFormatsCostTheOthers) {
  inputs_[9] = 1e5F;
  const MatrixSource source{"", reinterpret_cast<const std::byte*>(weights_.data()), WeightFormat::kF32, kDepth, 1};
  const FormatErrors errors =
      output_errors(source, {kReaderFormat, kColumns, kDepth}, {inputs_.data(), kRows, kDepth}, factor(pool_), pool_);
  const auto of = [&](WeightFormat format) { return errors[static_cast<int>(format)]; };
  EXPECT_GT(of(WeightFormat::kQ2), 6 * of(WeightFormat::kQ4));
  EXPECT_NEAR(of(kTrialFormat), 1, 0.5);
}

TEST_F(Feedback, AFewHugeRowsDoNotSpoilTheOthers) {
  const Floats unseen = correlated_rows(random_, 100, kDepth);
  const double plain = output_error(unseen, weights_, calibrated(WeightFormat::kQ3, factor(pool_), pool_));
  for (std::size_t i = 0; i < 8 * kDepth; ++i) inputs_[i] = 1e4F * random_floats(random_, 1).front() * (i % kDepth < 8);
  EXPECT_LT(output_error(unseen, weights_, calibrated(WeightFormat::kQ3, factor(pool_), pool_)), 2 * plain);
}

TEST_F(Feedback, DependsNeitherOnThreadsNorOnHowTheSourceLies) {
  ThreadPool three(3);
  EXPECT_TRUE(same_bits(calibrated(WeightFormat::kQ3, factor(three), three, true).unpacked(),
                        calibrated(WeightFormat::kQ3, factor(pool_), pool_).unpacked()));
}

TEST_F(Feedback, CopesWithDeadInputsAndTinyWeightsAndRefusesNonFiniteOnes) {
  std::ranges::fill(inputs_, 0);
  const InputFactor dead = factor(pool_);
  EXPECT_TRUE(close_to(calibrated(WeightFormat::kQ8, dead, pool_).unpacked(), weights_, 0.02));
  weights_ = random_floats(random_, weights_.size(), 1e-5F);
  EXPECT_TRUE(close_to(calibrated(WeightFormat::kQ6, dead, pool_).unpacked(), weights_, 0.1));
  for (const float bad : {NAN, INFINITY, 1e30F}) {
    weights_[777] = bad;
    EXPECT_TRUE(fails_with([&] { calibrated(WeightFormat::kQ4, dead, pool_); }, {"some weights", "q4"}));
  }
}

Floats decoder_logits(const Checkpoint& checkpoint, const std::string& weights, const std::vector<TokenId>& tokens) {
  return Loaded(checkpoint.folder(), {.weights = weights, .kv = "f32", .threads = 1}).all_logits(tokens);
}

Windows random_windows(const ModelGraph& model, std::initializer_list<int> lengths) {
  std::mt19937 random(7);
  Windows windows;
  for (const int length : lengths) {
    windows.emplace_back(std::min(length, model.dimensions.context_length));
    for (TokenId& token : windows.back()) token = random_int(random, 0, model.dimensions.vocab_size - 1);
  }
  return windows;
}

TEST(Stages, GivesTheDecodersLogitsForEveryRecordedModel) {
  for (const auto& entry : std::filesystem::directory_iterator(test_data("models"))) {
    const Checkpoint checkpoint(entry.path());
    const ModelGraph model = describe_model(checkpoint, LoadOptions{});
    if (model.encoder) continue;
    const Windows windows = random_windows(model, {9, 270});
    Stages runner(model, nullptr, 1, kNoPoll);
    ASSERT_EQ(runner.count(), model.dimensions.layers + 2) << entry.path();
    Activations state = runner.start(windows);
    for (int stage = 0; stage < runner.count(); ++stage)
      runner.run(stage, windows, state, {&model.logits, 1}, kAbsent, kNoPoll);
    Floats expected = decoder_logits(checkpoint, "exact", windows[0]);
    for (const float logit : decoder_logits(checkpoint, "exact", windows[1])) expected.push_back(logit);
    EXPECT_TRUE(same_bits({state.at(model.logits).get(), expected.size()}, expected)) << entry.path();
  }
}

// Inputs that are nearly random leave calibration little to gain, so each trial should cost about what rounding does.
TEST(Sensitivity, FollowsTheDivergenceOfQuantisingEachMatrixAlone) {
  const Checkpoint checkpoint(test_data("models/llama-tied"));
  const ModelGraph model = describe_model(checkpoint, LoadOptions{});
  const Windows windows = random_windows(model, {128, 512});
  const TempFolder scratch;
  ThreadPool pool(1);
  const ModelGraph reader =
      packed_copy(model, uniform_formats(model, kReaderFormat), nullptr, scratch.path() / "copy", pool, {}, "");
  const std::vector<Sensitivity> measured =
      measure_sensitivity(model, reader, windows, scratch.path() / "copy", pool, {});
  const Floats exact = decoder_logits(checkpoint, "exact", windows[0]);
  for (std::size_t id = 0; id < measured.size(); ++id) {
    const std::string policy = R"({"overrides": [{"format": "q4", "match": ")" + model.roles[id].name + "\"}]}";
    LogitComparison comparison(model.dimensions.vocab_size);
    comparison.add(exact, decoder_logits(checkpoint, policy, windows[0]), windows[0]);
    const double ratio = measured[id].cost(WeightFormat::kQ4) / comparison.result().mean_kl;
    EXPECT_TRUE(ratio > 0.2 && ratio < 3) << model.roles[id].name << ": " << ratio;
  }
  EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
}

// A router that always chooses the first experts leaves the others without a token.
TEST(Calibration, SuitsTheExpertsThatSeeTokensAndRoundsTheRest) {
  const Checkpoint checkpoint(test_data("models/mixtral"));
  ModelGraph model = describe_model(checkpoint, LoadOptions{});
  const int chosen = model.dimensions.experts_per_token;
  const Floats zeros(static_cast<std::size_t>(model.dimensions.experts) * model.dimensions.width);
  for (std::size_t id = 0; id < model.roles.size(); ++id) {
    if (model.roles[id].kind != TensorClass::kGates) continue;
    model.sources[id].data = reinterpret_cast<const std::byte*>(zeros.data());
    model.sources[id].mapped = false;
  }
  const TempFolder scratch;
  ThreadPool pool(1);
  const Windows text = random_windows(model, {40, 50});
  const Calibration calibration{.reader = model, .text = text};
  const Formats formats = uniform_formats(model, WeightFormat::kQ4);
  const ModelGraph rounded = packed_copy(model, formats, nullptr, scratch.path() / "copy", pool, {}, "");
  const ModelGraph calibrated = packed_copy(model, formats, &calibration, scratch.path() / "copy", pool, {}, "");
  int experts = 0;
  for (std::size_t id = 0; id < model.roles.size(); ++id) {
    const MatrixLayout& layout = rounded.graph.matrices[id];
    for (int expert = 0; model.roles[id].kind == TensorClass::kExperts && expert < layout.experts; ++expert) {
      const auto bytes = [&](const ModelGraph& copy) {
        return std::span(copy.sources[id].expert(layout, expert).data, layout.expert_bytes());
      };
      EXPECT_EQ(std::ranges::equal(bytes(rounded), bytes(calibrated)), expert >= chosen) << model.roles[id].name;
      ++experts;
    }
  }
  EXPECT_EQ(experts, 3 * model.dimensions.layers * model.dimensions.experts);
}

TEST(Budget, IsNeverExceededAndGivesMoreBitsToWhatIsMoreSensitive) {
  ModelGraph model;
  std::vector<Sensitivity> sensitivities;
  for (const double rounding : {1.0, 64.0, 1.0, 4.0}) {
    model.graph.matrices.push_back({WeightFormat::kF32, 16, 256});
    model.roles.push_back({"matrix", TensorClass::kMlp});
    FormatErrors errors{};
    for (const WeightFormat format : kIntegerFormats) errors[static_cast<int>(format)] = nominal_error(format);
    sensitivities.emplace_back().add(rounding, errors);
  }
  const auto bytes = [](WeightFormat format) { return 4 * info(format).span_bytes(); };
  for (std::size_t budget = bytes(WeightFormat::kQ2); budget <= bytes(WeightFormat::kQ8); budget += 16) {
    const std::size_t spent = packed_size(model, spend_budget(model, sensitivities, budget)).bytes;
    ASSERT_TRUE(spent <= budget && budget - spent < (bytes(WeightFormat::kQ8) - bytes(WeightFormat::kQ6)) / 4)
        << budget;
  }
  using enum WeightFormat;
  EXPECT_EQ(spend_budget(model, sensitivities, bytes(kQ4)).matrices, (std::vector{kQ3, kQ6, kQ3, kQ4}));
}

}  // namespace
}  // namespace strop::shrink
