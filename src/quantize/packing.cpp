#include "quantize/packing.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "cpu/kernels.h"
#include "quantize/calibration_text.h"

namespace strop::shrink {
namespace {

// The matrices of a stage that multiply the same rows.
struct SharedInput {
  ValueId input;
  ValueId routes;

  bool operator<(const SharedInput& other) const {
    return std::pair(input, routes) < std::pair(other.input, other.routes);
  }
};

class StagePacker {
 public:
  StagePacker(const Calibration& calibration, MatrixWriter& writer, ThreadPool& pool, const Poll& poll)
      : calibration_(calibration),
        graph_(calibration.reader.graph),
        rows_(count_tokens(calibration.text)),
        writer_(writer),
        pool_(pool),
        poll_(poll) {}

  void pack(const SharedInput& shared, std::span<const MatrixId> matrices, const Activations& state) {
    const Value& value = graph_.values[shared.input];
    const float* values = state.at(shared.input).get();
    if (!cpu::kernels().all_finite(values, rows_ * value.width)) {
      fail("{} holds NaN or infinity on the calibration text. The checkpoint is probably damaged; download it again",
           value.name);
    }
    if (shared.routes == kAbsent) return pack_expert({values, rows_, value.width}, matrices, 0);
    // Fewer rows than this say less about an expert's inputs than the guess that they are all alike.
    constexpr std::size_t kLeastRows = 16;
    const MatrixLayout& layout = graph_.matrices[matrices.front()];
    for (int expert = 0; expert < layout.experts; ++expert) {
      const std::vector<float> routed = routed_rows(shared, state, layout.depth, expert);
      const InputSample sample{routed.data(), routed.size() / layout.depth, layout.depth};
      if (sample.rows >= kLeastRows) pack_expert(sample, matrices, expert);
    }
  }

 private:
  // An expert's error counts as much as the router weighs it. The root keeps a few rows from outweighing the rest.
  std::vector<float> routed_rows(const SharedInput& shared, const Activations& state, int depth, int expert) const {
    const std::size_t slots = graph_.values[shared.routes].width / 2;
    const std::size_t width = graph_.values[shared.input].width;
    const float* routes = state.at(shared.routes).get();
    const float* inputs = state.at(shared.input).get();
    std::vector<float> rows;
    for (std::size_t row = 0; row < rows_; ++row, routes += 2 * slots, inputs += width) {
      for (std::size_t slot = 0; slot < slots; ++slot) {
        if (routes[slots + slot] != static_cast<float>(expert)) continue;
        const float* input = inputs + slot * depth % width;
        const float weight = std::sqrt(std::fabs(routes[slot]));
        rows.resize(rows.size() + depth);
        std::transform(input, input + depth, rows.end() - depth, [&](float x) { return weight * x; });
      }
    }
    return rows;
  }

  // An MLP's wide hidden values are sparse, so they gain little from more neighbours.
  int widest_segment() const {
    return calibration_.effort == Effort::kTrial ? 1024 : std::max(calibration_.reader.dimensions.width, 2048);
  }

  void pack_expert(const InputSample& sample, std::span<const MatrixId> matrices, int expert) {
    std::map<bool, InputFactor> factors;
    for (const MatrixId matrix : matrices) {
      writer_.write(matrix, expert, [&](const MatrixSource& source, const MatrixLayout& layout, std::byte* out) {
        const bool rotated = info(layout.format).is_rotated();
        InputFactor& factor = factors[rotated];
        if (factor.order.empty()) factor = factor_inputs(sample, rotated, widest_segment(), pool_, poll_);
        pack_with_feedback(source, layout, factor, calibration_.effort, out, pool_, poll_);
        if (calibration_.observe) calibration_.observe(matrix, expert, sample, factor);
      });
    }
  }

  const Calibration& calibration_;
  const Graph& graph_;
  std::size_t rows_;
  MatrixWriter& writer_;
  ThreadPool& pool_;
  const Poll& poll_;
};

}  // namespace

void write_calibrated(const Calibration& calibration, MatrixWriter& writer, ThreadPool& pool, const Poll& poll) {
  Stages stages(calibration.reader, nullptr, pool.size(), poll);
  StagePacker packer(calibration, writer, pool, poll);
  Activations state = stages.start(calibration.text);
  for (int stage = 0; stage < stages.count(); ++stage) {
    std::map<SharedInput, std::vector<MatrixId>> groups;
    std::vector<ValueId> wanted;
    for (const Stages::Use& use : stages.uses(stage)) {
      if (use.input == kAbsent || !writer.awaits(use.matrix)) continue;
      groups[{use.input, use.routes}].push_back(use.matrix);
      wanted.insert(wanted.end(), {use.input, use.routes});
    }
    stages.run(stage, calibration.text, state, wanted, kAbsent, poll);
    stages.release(stage);
    for (const auto& [shared, matrices] : groups) packer.pack(shared, matrices, state);
  }
}

ModelGraph packed_copy(const ModelGraph& model, const Formats& formats, const Calibration* calibration,
                       const std::filesystem::path& scratch, ThreadPool& pool, const Progress& progress,
                       std::string_view label) {
  const WeightFilePlan plan(model, {.matrices = formats.matrices});
  Phase phase(progress, label, plan.weights());
  const File file = plan.create(scratch, phase.poll());
  MatrixWriter writer(plan, file, phase);
  if (calibration != nullptr) write_calibrated(*calibration, writer, pool, phase.poll());
  writer.round_rest(pool);
  const auto files = std::make_shared<MappedFiles>();
  const MappedFile& map = files->add(scratch);
  std::filesystem::remove(scratch);
  return plan.model_reading(files, map);
}

void pack_table(const RowTable& table, const File& file, std::size_t offset, ThreadPool& pool, Phase& phase) {
  constexpr int kTaskRows = 256;
  const RowFile rows(table);
  const int rows_between_polls = 8 * kTaskRows * pool.size();
  for (int start = 0; start < table.rows; start += rows_between_polls) {
    const int count = std::min(rows_between_polls, table.rows - start);
    pool.for_each(ceil_div(count, kTaskRows), [&](std::size_t task, int /*thread*/) {
      const int first = start + static_cast<int>(task) * kTaskRows;
      const int taken = std::min(kTaskRows, table.rows - first);
      std::vector<std::byte> packed(taken * table.row_bytes());
      rows.read(first, taken, packed.data());
      file.write(offset + first * table.row_bytes(), packed);
    });
    phase.advance(static_cast<double>(count) * table.width);
  }
}

}  // namespace strop::shrink
