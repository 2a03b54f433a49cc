#include "gpu/both_backends.h"

#include <cmath>

#include "base/buffer.h"
#include "cpu/backend.h"
#include "support/numeric.h"

namespace strop {

testing::AssertionResult close_or_masked(std::span<const float> actual, std::span<const float> expected,
                                         double tolerance) {
  std::vector given(actual.begin(), actual.end()), wanted(expected.begin(), expected.end());
  for (std::size_t i = 0; i < std::min(given.size(), wanted.size()); ++i) {
    if (given[i] == -INFINITY && wanted[i] == -INFINITY) given[i] = wanted[i] = 0;
  }
  return close_to(given, wanted, tolerance);
}

BothBackends::BothBackends(const Graph& graph, std::span<const MatrixSource> sources, gpu::BackendOptions options)
    : graph_(graph), float_graph_(graph) {
  std::vector<MatrixSource> float_sources(sources.begin(), sources.end());
  ThreadPool pool(1);
  for (std::size_t id = 0; id < sources.size(); ++id) {
    MatrixLayout& layout = float_graph_.matrices[id];
    if (info(layout.format).is_float()) continue;
    const Buffer packed(layout.bytes());
    pack_matrix(sources[id], layout, packed.data(), pool);
    const std::size_t depth = layout.depth;
    Floats& weights = float_weights_.emplace_back(layout.weights());
    const auto source_at = [&](const float* data) {
      return MatrixSource{sources[id].name, reinterpret_cast<const std::byte*>(data), WeightFormat::kF32, depth, 1};
    };
    float_sources[id] = source_at(weights.data());
    for (int expert = 0; expert < layout.experts; ++expert) {
      float* own = &weights[expert * layout.one_expert().weights()];
      for (int column = 0; column < layout.columns; ++column)
        read_column(layout.one_expert(), packed.data() + expert * layout.expert_bytes(), column, own + column * depth);
      if (layout.experts > 1) float_sources[id].experts.push_back(source_at(own));
    }
    layout.format = WeightFormat::kF32;
  }
  options.threads = 1;
  backends_[0] = gpu::make_backend(tested_driver(), graph, sources, options);
  backends_[1] = cpu::make_backend(float_graph_, float_sources, cpu::kernels(), 1);
  backends_[1]->settle({});
}

BothBackends::Pair BothBackends::prepare(const ProgramRequest& request) {
  Pair pair;
  for (const ValueId output : request.outputs)
    pair.outputs_.push_back({graph_.values[output].name, width_of(graph_, output, request.keys)});
  pair.all_rows_ = request.output_rows == Rows::kAll;
  pair.executables_[0] = backends_[0]->prepare(compile(graph_, request));
  pair.executables_[1] = backends_[1]->prepare(compile(float_graph_, request));
  return pair;
}

void BothBackends::copy_sequence(int from, int to, int length) {
  for (const auto& backend : backends_) {
    backend->copy_sequence(from, to, length);
    backend->copy_states(from, to);
  }
}

void BothBackends::Pair::run(const RunArguments& arguments) {
  for (int side = 0; side < 2; ++side) {
    results_[side].clear();
    std::vector<float*> pointers;
    std::size_t rows = arguments.segments.empty() ? 1 : 0;
    for (const Segment& segment : arguments.segments) rows += segment.last_rows;
    if (all_rows_) rows = arguments.tokens.size();
    for (const Value& value : outputs_) pointers.push_back(results_[side].emplace_back(rows * value.width, NAN).data());
    RunArguments with_outputs = arguments;
    with_outputs.outputs = pointers;
    executables_[side]->run(with_outputs);
  }
}

testing::AssertionResult BothBackends::Pair::agree(const RunArguments& arguments, double tolerance) {
  run(arguments);
  if (outputs_.empty()) return testing::AssertionFailure() << "the program has no output to compare";
  for (std::size_t i = 0; i < outputs_.size(); ++i) {
    const std::size_t width = outputs_[i].width;
    for (std::size_t first = 0; first < on_cpu(i).size(); first += width) {
      testing::AssertionResult result =
          close_or_masked({&on_gpu(i)[first], width}, {&on_cpu(i)[first], width}, tolerance);
      if (!result) return result << " in row " << first / width << " of " << outputs_[i].name;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace strop
