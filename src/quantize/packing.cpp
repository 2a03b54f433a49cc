#include "quantize/packing.h"

#include <algorithm>

#include "base/error.h"
#include "cpu/kernels.h"
#include "quantize/calibration_text.h"
#include "quantize/error_feedback.h"

namespace strop::shrink {
namespace {

class MatrixPacker {
 public:
  MatrixPacker(const ModelGraph& model, std::span<const PackingJob> jobs, const File& file, int threads, Phase& phase)
      : model_(model), pending_(jobs.begin(), jobs.end()), file_(file), pool_(threads), phase_(phase) {}

  void pack_calibrated(Stages::Text text) {
    Stages stages(model_, text, {}, pool_.size(), phase_.poll());
    Activations state = stages.start();
    for (int stage = 0; stage < stages.count(); ++stage) {
      std::map<ValueId, std::vector<PackingJob>> by_input;
      for (const Stages::Use& use : stages.uses(stage)) {
        if (use.input == kAbsent) continue;
        const auto taken = std::stable_partition(pending_.begin(), pending_.end(),
                                                 [&](const PackingJob& job) { return job.matrix != use.matrix; });
        for (const PackingJob& job : std::span(taken, pending_.end())) by_input[use.input].push_back(job);
        pending_.erase(taken, pending_.end());
      }
      std::vector<ValueId> inputs(by_input.size());
      std::ranges::transform(by_input, inputs.begin(), [](const auto& entry) { return entry.first; });
      stages.run(stage, state, inputs, kAbsent, phase_.poll());
      stages.release(stage);
      for (const auto& [input, jobs] : by_input)
        pack_sharing(input, state[input]->as<float>(), count_tokens(text), jobs);
    }
  }

  void pack_rest() {
    for (const PackingJob& job : pending_) {
      const Buffer packed(job.layout.bytes());
      pack_matrix(model_.sources[job.matrix], job.layout, packed.data(), pool_);
      finish(job, packed);
    }
  }

 private:
  void pack_sharing(ValueId input, const float* values, std::size_t rows, std::span<const PackingJob> jobs) {
    const Value& value = model_.graph.values[input];
    if (!cpu::kernels().all_finite(values, rows * value.width)) {
      fail("{} holds NaN or infinity on the calibration text. The checkpoint is probably damaged; download it again",
           value.name);
    }
    const bool tied = !model_.roles[jobs.front().matrix].tied_name.empty();
    std::map<bool, InputFactor> factors;
    for (const PackingJob& job : jobs) {
      const bool rotated = info(job.layout.format).is_rotated();
      if (!factors.contains(rotated))
        factors[rotated] = factor_inputs({values, rows, value.width, tied, rotated}, pool_, phase_.poll());
      const Buffer packed(job.layout.bytes());
      pack_with_feedback(model_.sources[job.matrix], job.layout, factors[rotated], packed.data(), pool_, phase_.poll());
      finish(job, packed);
    }
  }

  void finish(const PackingJob& job, const Buffer& packed) {
    file_.write(job.offset, {packed.data(), packed.size()});
    phase_.advance(count_weights(job.layout));
  }

  const ModelGraph& model_;
  std::vector<PackingJob> pending_;
  const File& file_;
  ThreadPool pool_;
  Phase& phase_;
};

}  // namespace

void pack_matrices(const ModelGraph& model, std::span<const PackingJob> jobs, Stages::Text text, const File& file,
                   int threads, Phase& phase) {
  MatrixPacker packer(model, jobs, file, threads, phase);
  if (!text.empty()) packer.pack_calibrated(text);
  packer.pack_rest();
}

void pack_table(const RowTable& table, const File& file, std::size_t offset, int threads, Phase& phase) {
  constexpr int kTaskRows = 256;
  ThreadPool pool(threads);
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
