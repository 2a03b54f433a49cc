#include "quantize/sensitivity.h"

#include <algorithm>
#include <map>

#include "quantize/budget.h"
#include "quantize/packing.h"
#include "quantize/trials.h"

namespace strop::shrink {
namespace {

double weights_in(const ModelGraph& model, MatrixId id) {
  return static_cast<double>(model.graph.matrices[id].weights());
}

// A matrix may matter only to text that the short trial lacked, so none counts as far cheaper than the typical one.
void raise_lowest(const ModelGraph& model, std::vector<Trial>& trials) {
  std::vector<double> per_weight(trials.size());
  std::ranges::transform(trials, per_weight.begin(),
                         [&](const Trial& trial) { return trial.divergence / weights_in(model, trial.matrix); });
  std::ranges::sort(per_weight);
  const double least = std::max(0.1 * per_weight[per_weight.size() / 2], 1e-30);
  for (Trial& trial : trials) trial.divergence = std::max(trial.divergence, least * weights_in(model, trial.matrix));
}

MatrixSource expert_of(const ModelGraph& model, MatrixId id, int expert) {
  return model.sources[id].expert(model.graph.matrices[id], expert);
}

}  // namespace

void Sensitivity::add(double trial_divergence, const FormatErrors& errors) {
  for (std::size_t format = 0; format < costs.size(); ++format) costs[format] += trial_divergence * errors[format];
}

std::vector<Sensitivity> measure_sensitivity(const ModelGraph& model, const ModelGraph& reader, const Windows& text,
                                             const std::filesystem::path& scratch, ThreadPool& pool,
                                             const Progress& progress) {
  constexpr std::size_t kTriedWindows = 4;
  Windows tried;
  Windows sample;
  const std::size_t step = ceil_div(text.size(), kTriedWindows);
  for (std::size_t index = 0; index < text.size(); index += step) tried.push_back(text[index]);
  for (std::size_t index = text.size() > 1 ? 1 : 0; index < text.size(); index += 6) sample.push_back(text[index]);

  std::map<MatrixId, FormatErrors> errors;
  const auto observe = [&](MatrixId id, int expert, const InputSample& inputs, const InputFactor& factor) {
    if (!errors.contains(id))
      errors[id] = output_errors(expert_of(model, id, expert), reader.graph.matrices[id], inputs, factor, pool);
  };
  const Calibration calibration{.reader = reader, .text = sample, .effort = Effort::kTrial, .observe = observe};
  const ModelGraph substitutes = packed_copy(model, uniform_formats(model, kTrialFormat), &calibration, scratch, pool,
                                             progress, "Making trial matrices");
  std::vector<Trial> trials = run_trials(reader, substitutes, tried, pool.size(), progress);
  raise_lowest(model, trials);

  std::vector<Sensitivity> sensitivities(model.roles.size());
  for (const auto& [id, is_lookup, divergence] : trials) {
    const bool has_inputs = !is_lookup && errors.contains(id);
    sensitivities[id].add(
        divergence, has_inputs ? errors[id] : weight_errors(expert_of(model, id, 0), reader.graph.matrices[id], pool));
  }
  return sensitivities;
}

std::vector<Sensitivity> assume_sensitivity(const ModelGraph& model, ThreadPool& pool) {
  std::vector<Sensitivity> sensitivities(model.roles.size());
  for (MatrixId id = 0; id < std::ssize(model.roles); ++id) {
    const TensorClass kind = model.roles[id].kind;
    const MatrixLayout& layout = model.graph.matrices[id];
    // A token meets only a few of the experts.
    const double factor = kind == TensorClass::kPleProjections ? 256
                          : kind == TensorClass::kHead         ? 4
                          : kind == TensorClass::kExperts      ? 0.25
                                                               : 1;
    sensitivities[id].add(factor * weights_in(model, id),
                          weight_errors(expert_of(model, id, 0), layout.in_format(kReaderFormat), pool));
  }
  return sensitivities;
}

}  // namespace strop::shrink
