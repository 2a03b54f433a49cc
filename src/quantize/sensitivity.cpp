#include "quantize/sensitivity.h"

#include <algorithm>

#include "base/error.h"
#include "cpu/kernels.h"
#include "quantize/divergence.h"
#include "quantize/packing.h"

namespace strop::shrink {
namespace {

// The trials cost a forward pass for every two matrices, so they are short. One step in format changes a matrix's
// cost fourfold, which forgives a rough measurement.
constexpr std::size_t kTrialTokens = 128;

// Each format's error over q4's. A bit quarters it; q2's is large enough to do more harm than its size says.
double relative_error(WeightFormat format) {
  constexpr double kErrors[] = {0.008, 0.08, 0.275, 1, 4.1, 24};
  static_assert(std::size(kErrors) == std::size(kIntegerFormats));
  return kErrors[std::ranges::find(kIntegerFormats, format) - kIntegerFormats];
}

// The head's inputs can have outliers that int8 serves badly. A second format tells that cost from its weights'.
std::vector<PackingJob> plan_trials(const ModelGraph& model) {
  std::vector<PackingJob> trials;
  std::size_t offset = 0;
  for (MatrixId id = 0; id < std::ssize(model.roles); ++id) {
    const auto add = [&](WeightFormat format) {
      trials.push_back({id, {format, model.graph.matrices[id].columns, model.graph.matrices[id].depth}, offset});
      offset += trials.back().layout.bytes();
    };
    if (!is_never_quantized(model.roles[id].kind)) add(WeightFormat::kQ4);
    if (model.roles[id].kind == TensorClass::kHead) add(WeightFormat::kQ6);
  }
  return trials;
}

void write_trials(const ModelGraph& model, std::span<const PackingJob> trials, Stages::Text text,
                  const std::filesystem::path& path, int threads, const Progress& progress) {
  double weights = 0;
  for (const PackingJob& trial : trials) weights += count_weights(trial.layout);
  Phase phase(progress, "Making trial matrices", weights);
  const File file = File::create(path, trials.back().offset + trials.back().layout.bytes());
  pack_matrices(model, trials, text, file, threads, phase);
}

double divergence_of(const ModelGraph& model, Activations& exact, Activations& trial, std::span<const TokenId> tokens) {
  const std::size_t count = tokens.size() * model.dimensions.vocab_size;
  const auto logits = [&](Activations& state) {
    const float* values = state[model.logits]->as<float>();
    if (!cpu::kernels().all_finite(values, count)) {
      fail(
          "the logits hold NaN or infinity on the calibration text. The checkpoint is probably damaged; download it "
          "again");
    }
    return std::span(values, count);
  };
  LogitComparison comparison(model.dimensions.vocab_size);
  comparison.add(logits(exact), logits(trial), tokens);
  return comparison.result().mean_kl;
}

// All trials go through a layer before any goes through the next, so the weights are read once. A trial leaves the
// exact model's activations at the first stage that uses its matrix.
std::vector<double> run_trials(const ModelGraph& model, std::span<const Substitute> trials,
                               const std::vector<TokenId>& tokens, int threads, const Progress& progress) {
  Stages stages(model, {&tokens, 1}, trials, threads, {});
  std::vector<int> first_stage(model.roles.size(), stages.count());
  for (int stage = stages.count() - 1; stage >= 0; --stage) {
    for (const Stages::Use& use : stages.uses(stage)) first_stage[use.matrix] = stage;
  }
  double runs = 0;
  for (const Substitute& trial : trials) runs += stages.count() - first_stage[trial.original];
  Phase phase(progress, "Measuring each matrix's sensitivity", runs);

  Activations exact = stages.start();
  std::vector<Activations> states(trials.size());
  std::vector<double> divergences(trials.size());
  for (int stage = 0; stage < stages.count(); ++stage) {
    const bool is_last = stage + 1 == stages.count();
    const std::span<const ValueId> wanted(&model.logits, is_last ? 1 : 0);
    const Activations before = exact;
    stages.run(stage, exact, wanted, kAbsent, phase.poll());
    for (int index = 0; index < std::ssize(trials); ++index) {
      if (stage < first_stage[trials[index].original]) continue;
      if (stage == first_stage[trials[index].original]) states[index] = before;
      stages.run(stage, states[index], wanted, index, phase.poll());
      phase.advance(1);
      if (!is_last) continue;
      divergences[index] = divergence_of(model, exact, states[index], tokens);
      states[index].clear();
    }
    stages.release(stage);
  }
  return divergences;
}

// A matrix may matter only to text that the short trial lacked, so none counts as far cheaper than the typical one.
void raise_lowest(const ModelGraph& model, std::vector<Sensitivity>& sensitivities) {
  std::vector<double> per_weight(sensitivities.size());
  for (std::size_t id = 0; id < per_weight.size(); ++id)
    per_weight[id] = sensitivities[id].rounding / count_weights(model.graph.matrices[id]);
  std::ranges::sort(per_weight);
  const double least = std::max(0.1 * per_weight[per_weight.size() / 2], 1e-30);
  for (std::size_t id = 0; id < per_weight.size(); ++id) {
    sensitivities[id].rounding = std::max(sensitivities[id].rounding, least * count_weights(model.graph.matrices[id]));
  }
}

}  // namespace

double Sensitivity::cost(WeightFormat format) const { return rounding * relative_error(format) + inputs; }

std::vector<Sensitivity> measure_sensitivity(const ModelGraph& model, const Windows& text,
                                             const std::filesystem::path& scratch, int threads,
                                             const Progress& progress) {
  const std::vector<PackingJob> jobs = plan_trials(model);
  Windows sample;
  for (std::size_t index = text.size() > 1 ? 1 : 0; index < text.size(); index += 4) sample.push_back(text[index]);
  write_trials(model, jobs, sample, scratch, threads, progress);
  const auto file = std::make_shared<const MappedFile>(scratch);
  std::filesystem::remove(scratch);

  std::vector<Substitute> trials;
  for (const PackingJob& job : jobs) {
    MatrixSource source = model.sources[job.matrix];
    source.data = file->bytes().data() + job.offset;
    source.mapped = source.packed = true;
    source.owner = file;
    trials.push_back({job.matrix, job.layout, std::move(source)});
  }
  std::vector<TokenId> tokens = text.front();
  tokens.resize(std::min(tokens.size(), kTrialTokens));
  const std::vector<double> divergences = run_trials(model, trials, tokens, threads, progress);

  std::vector<Sensitivity> sensitivities(model.roles.size());
  for (std::size_t index = 0; index < jobs.size(); ++index) {
    Sensitivity& own = sensitivities[jobs[index].matrix];
    if (jobs[index].layout.format == WeightFormat::kQ4) {
      own.rounding = divergences[index];
    } else {
      const double share = relative_error(jobs[index].layout.format);
      own.inputs = std::clamp((divergences[index] - share * own.rounding) / (1 - share), 0.0, own.rounding);
      own.rounding -= own.inputs;
    }
  }
  raise_lowest(model, sensitivities);
  return sensitivities;
}

std::vector<Sensitivity> assume_sensitivity(const ModelGraph& model) {
  std::vector<Sensitivity> sensitivities;
  for (std::size_t id = 0; id < model.roles.size(); ++id) {
    const TensorClass kind = model.roles[id].kind;
    const double factor = kind == TensorClass::kPleProjections ? 256 : kind == TensorClass::kHead ? 4 : 1;
    sensitivities.push_back({factor * count_weights(model.graph.matrices[id])});
  }
  return sensitivities;
}

}  // namespace strop::shrink
