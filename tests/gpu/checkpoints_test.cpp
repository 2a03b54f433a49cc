#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <sstream>

#include "gpu/tested_device.h"
#include "strop/model.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop {
namespace {

// The steps are judged by the CPU's logits and not by its choices, because random weights give near ties.
void expect_parity(const std::string& folder) {
  constexpr double kTolerance = 1e-4;
  const Model on_cpu(folder, {.device = "cpu"}), on_gpu(folder, {.device = tested_device().name});
  std::mt19937 random(1);
  std::vector<TokenId> prompt(36);
  for (TokenId& id : prompt) id = random_int(random, 4, 50);
  const std::vector<TokenId> steps = on_gpu.generate(prompt, {.max_tokens = 10}).ids;
  ASSERT_FALSE(steps.empty());

  // A translator's decoder is taken to start with token 1, as the ModernBERT translator's does.
  std::vector<TokenId> fed = on_cpu.is_encoder_decoder() ? std::vector<TokenId>{1} : prompt;
  fed.insert(fed.end(), steps.begin(), steps.end() - 1);
  const std::size_t width = on_cpu.vocab_size();
  const auto logits_of = [&](const Model& model) {
    std::vector<float> logits(fed.size() * width);
    model.is_encoder_decoder() ? model.logits(prompt, fed, logits) : model.logits(fed, logits);
    return logits;
  };
  const std::vector<float> expected = logits_of(on_cpu);
  const std::vector<float> actual = logits_of(on_gpu);
  EXPECT_TRUE(close_to(actual, expected, kTolerance));
  float largest = 0, distance = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    largest = std::max(largest, std::abs(expected[i]));
    distance = std::max(distance, std::abs(actual[i] - expected[i]));
  }
  std::cout << "distance from the CPU: " << distance / largest << '\n';
  for (std::size_t step = 0; step < steps.size(); ++step) {
    const auto row = std::span(expected).subspan((fed.size() - steps.size() + step) * width, width);
    const float best = std::ranges::max(row);
    EXPECT_NEAR(row[steps[step]], best, kTolerance * std::abs(best)) << "step " << step;
  }
}

// scripts/gpu-check names checkpoints of real shapes, separated by colons.
TEST(GpuCheckpoints, LogitsAndGreedyStepsMatchTheCpu) {
  const char* named = std::getenv("STROP_CHECKPOINTS");
  std::istringstream folders(named != nullptr ? named : test_data("models/llama-tied").string());
  for (std::string folder; std::getline(folders, folder, ':');) {
    SCOPED_TRACE(folder);
    expect_parity(folder);
  }
}

}  // namespace
}  // namespace strop
