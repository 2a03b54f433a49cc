#include "gpu/start_check.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/float16.h"
#include "cpu/backend.h"
#include "gpu/backend.h"
#include "program/builder.h"

namespace strop::gpu {
namespace {

// Its kernels decode integer weights, sum across threads, and read subnormal f16, which Vulkan allows a GPU to take for
// 0 although other programs' scales often are that small. It has few kernels, since a driver may have to compile each.
class CheckedModel {
 public:
  static constexpr int kWidth = 96;
  static constexpr int kColumns = 20;
  static constexpr std::array<TokenId, 2> kTokens{17, 2};

  CheckedModel() {
    constexpr float kLeastNormal = 0x1p-14F;
    for (int i = 0; i < kColumns * kWidth; ++i) {
      table_.push_back(to_f16(std::sin(static_cast<float>(i * i % 1009))));
      subnormals_.push_back(to_f16(to_float(table_.back()) * kLeastNormal));
    }
    for (const std::vector<F16>* weights : {&table_, &subnormals_}) {
      sources.push_back({.name = "the check's weights",
                         .data = reinterpret_cast<const std::byte*>(weights->data()),
                         .format = WeightFormat::kF16,
                         .column_stride = kWidth,
                         .depth_stride = 1});
    }
    Builder builder(graph);
    const auto matrix = [&](WeightFormat format) {
      return builder.matrix({.format = format, .columns = kColumns, .depth = kWidth});
    };
    const ValueId embedded = builder.embed_tokens("an embedding", matrix(WeightFormat::kQ4));
    const NormParameters norm{
        .centered = true, .epsilon = 1e-5F, .gain = builder.vector(std::vector<float>(kWidth, 1 / kLeastNormal))};
    const ValueId product =
        builder.linear("a product", builder.norm("a norm", embedded, norm), {matrix(WeightFormat::kF16)});
    outputs = {embedded, product};
  }

  /// By output.
  std::array<std::vector<float>, 2> run_on(Backend& backend) const {
    std::array results{std::vector<float>(kTokens.size() * kWidth), std::vector<float>(kTokens.size() * kColumns)};
    const std::array pointers{results[0].data(), results[1].data()};
    const ProgramRequest request{.max_rows = kTokens.size(), .outputs = outputs, .output_rows = Rows::kAll};
    backend.prepare(compile(graph, request))->run({.tokens = kTokens, .outputs = pointers});
    return results;
  }

  Graph graph;
  std::vector<MatrixSource> sources;
  std::vector<ValueId> outputs;

 private:
  std::vector<F16> table_;
  std::vector<F16> subnormals_;
};

}  // namespace

void check_against_cpu(Driver& driver) {
  constexpr float kTolerance = 1e-3F;
  const CheckedModel model;
  const auto expected = model.run_on(*cpu::make_backend(model.graph, model.sources, cpu::kernels(), 1));
  const auto actual = model.run_on(*make_backend(driver, model.graph, model.sources, {.threads = 1}));
  for (std::size_t output = 0; output < expected.size(); ++output) {
    const auto [given, wanted] = std::ranges::mismatch(actual[output], expected[output], [](float a, float b) {
      return std::abs(a - b) <= kTolerance * (1 + std::abs(b));
    });
    if (given == actual[output].end()) continue;
    fail("the {} computed {} wrongly: it gave {} where the CPU gives {}. Update its driver, which is {}",
         driver.info().name, model.graph.values[model.outputs[output]].name, *given, *wanted, driver.info().driver);
  }
}

}  // namespace strop::gpu
