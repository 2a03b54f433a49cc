#include "quantize/trials.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "cpu/kernels.h"
#include "quantize/divergence.h"
#include "quantize/stages.h"

// Running the rest of the model for each matrix is dear, so a trial has two parts. Its own stage runs on all the text,
// which gives the size of the change that it makes there. A *probe* then carries that change to the logits for a few
// tokens, which gives the divergence for each unit of change. That is much the same for the matrices of one layer, and
// for those of one kind, so the probes are pooled.
namespace strop::shrink {
namespace {

constexpr std::size_t kStageTokens = 160;
constexpr std::size_t kProbeTokens = 64;

struct Probe {
  std::size_t trial;
  int window;
  double change;  ///< that it carries
  Activations state;
  double divergence = 0;
};

struct StageTrial {
  Trial trial;
  int stage;
  double change;  ///< the squared change of a row over the row's own square, as a mean over the text
  bool is_pooled;
};

// "layers.3.mlp.up_proj" and "layers.4.mlp.up_proj" are of one kind.
std::string kind_of(std::string name) {
  std::erase_if(name, [](char c) { return c >= '0' && c <= '9'; });
  return name;
}

// A value that is taken for a sum of one effect from each of its groups, of which the last is its window.
struct Observation {
  double value;
  std::array<std::string, 3> groups;
};

// Gives each value without its window's effect, and nearer to what its other groups suggest. A value that lies far from
// that is no noise, but a matrix that is special, so it neither moves much nor moves the others.
std::vector<double> pool_observations(std::span<const Observation> observations) {
  constexpr int kRounds = 20;
  constexpr double kNoise = 0.8;
  constexpr double kShrinkage = 0.7;
  double mean = 0;
  for (const Observation& seen : observations) mean += seen.value / static_cast<double>(observations.size());
  std::array<std::map<std::string, double>, 3> effects;
  const auto noise_in = [&](const Observation& seen) {
    double residual = seen.value - mean;
    for (std::size_t i = 0; i < effects.size(); ++i) residual -= effects[i][seen.groups[i]];
    return std::clamp(residual, -kNoise, kNoise);
  };
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < effects.size(); ++i) {
      std::map<std::string, std::pair<double, double>> sums;
      for (const Observation& seen : observations) {
        sums[seen.groups[i]].first += noise_in(seen);
        sums[seen.groups[i]].second += 1;
      }
      constexpr double kPriorCount = 0.3;  // keeps the effects of small groups near zero
      for (const auto& [group, sum] : sums)
        effects[i][group] += (sum.first - kPriorCount * effects[i][group]) / (sum.second + kPriorCount);
    }
  }
  std::vector<double> pooled;
  pooled.reserve(observations.size());
  for (const Observation& seen : observations)
    pooled.push_back(seen.value - effects.back()[seen.groups.back()] - kShrinkage * noise_in(seen));
  return pooled;
}

// All probes go through a stage before any goes through the next, so the weights are read once.
class TrialRun {
 public:
  TrialRun(const ModelGraph& model, const ModelGraph& substitutes, Windows text, int threads)
      : model_(model), substitutes_(substitutes), stages_(model, &substitutes, threads, {}), text_(std::move(text)) {
    for (auto& window : text_) {
      window.resize(std::min(window.size(), kStageTokens));
      openings_.push_back(window);
      openings_.back().resize(std::min(window.size(), kProbeTokens));
    }
  }

  std::vector<Trial> run(const Progress& progress) {
    Phase phase(progress, "Measuring each matrix's sensitivity", total_work());
    Activations state = stages_.start(text_);
    for (int stage = 0; stage + 1 < stages_.count(); ++stage) {
      for (Probe& probe : probes_) {
        stages_.run(stage, opening(probe.window), probe.state, {}, kAbsent, phase.poll());
        phase.advance(1);
      }
      try_stage(stage, state, phase.poll());
      stages_.release(stage);
    }
    finish_probes(state, phase);
    return estimates();
  }

 private:
  Stages::Text opening(int window) const { return {&openings_[window], 1}; }
  std::size_t first_row(int window) const { return count_tokens(std::span(text_).first(window)); }
  std::size_t width(ValueId value) const { return model_.graph.values[value].width; }
  bool is_in_layer(const Stages::Use& use) const { return model_.roles[use.matrix].layer >= 0; }

  std::vector<Stages::Use> tried_in(int stage) const {
    std::vector<Stages::Use> tried;
    std::ranges::copy_if(stages_.uses(stage), std::back_inserter(tried),
                         [&](const Stages::Use& use) { return substitutes_.sources[use.matrix].packed; });
    return tried;
  }

  double total_work() const {
    std::size_t runs = 0;
    for (int stage = 0; stage < stages_.count(); ++stage) {
      for (const Stages::Use& use : tried_in(stage))
        runs += (is_in_layer(use) ? 1 : text_.size()) * std::max(stages_.count() - 1 - stage, 1);
    }
    return static_cast<double>(runs);
  }

  // Takes `state` through the stage, and launches a probe for each of its matrices.
  void try_stage(int stage, Activations& state, const Poll& poll) {
    const Activations before = state;
    std::vector<ValueId> reusable;
    for (const Stages::Use& use : tried_in(stage))
      std::ranges::copy(stages_.untouched_by(stage, use.matrix), std::back_inserter(reusable));
    stages_.run(stage, text_, state, reusable, kAbsent, poll);
    const Activations inner = state;
    stages_.forget_after(stage, state);
    for (const Stages::Use& use : tried_in(stage)) {
      Activations changed = before;
      for (const ValueId value : stages_.untouched_by(stage, use.matrix)) changed.emplace(value, inner.at(value));
      stages_.run(stage, text_, changed, {}, use.matrix, poll);
      launch_probes(stage, use, state, changed);
    }
  }

  Activations opening_rows(Activations state, int window) const {
    for (auto& [value, rows] : state) rows = {rows, rows.get() + first_row(window) * width(value)};
    return state;
  }

  std::vector<double> row_changes(const Activations& state, const Activations& changed) const {
    std::vector<double> changes(count_tokens(text_));
    for (const auto& [value, rows] : state) {
      const float* was = rows.get();
      const float* now = changed.at(value).get();
      const std::size_t count = width(value);
      for (std::size_t row = 0; was != now && row < changes.size(); ++row) {
        double difference = 0;
        double energy = 0;
        for (std::size_t k = row * count; k < (row + 1) * count; ++k) {
          difference += static_cast<double>(now[k] - was[k]) * (now[k] - was[k]);
          energy += static_cast<double>(was[k]) * was[k];
        }
        if (energy > 0) changes[row] += difference / energy;
      }
    }
    return changes;
  }

  void launch_probes(int stage, const Stages::Use& use, const Activations& state, const Activations& changed) {
    // Any change makes the later stages round their inputs differently. A probe is amplified to stand out from that,
    // but not so far that some row is mostly error.
    constexpr double kProbeChange = 0.03;
    constexpr double kMostRowChange = 0.3;
    const std::vector<double> changes = row_changes(state, changed);
    const auto mean = [](std::span<const double> values) {
      return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
    };
    const int windows = static_cast<int>(text_.size());
    const auto place = std::ranges::count(trials_, stage, &StageTrial::stage);
    for (int window = 0; window < windows; ++window) {
      if (is_in_layer(use) && window != (stage + place) % windows) continue;
      const auto rows = std::span(changes).subspan(first_row(window), openings_[window].size());
      if (!(mean(rows) > 0)) continue;
      const double gain = std::min(kProbeChange / mean(rows), kMostRowChange / std::ranges::max(rows));
      probes_.push_back({trials_.size(), window, gain * mean(rows),
                         amplified(opening_rows(state, window), opening_rows(changed, window), rows.size(),
                                   static_cast<float>(std::sqrt(gain)))});
    }
    trials_.push_back({{use.matrix, use.input == kAbsent, 0}, stage, mean(changes), is_in_layer(use)});
  }

  Activations amplified(const Activations& state, Activations changed, std::size_t rows, float factor) const {
    for (auto& [value, values] : changed) {
      const float* was = state.at(value).get();
      const float* now = values.get();
      if (was == now) continue;
      const std::size_t count = rows * width(value);
      const std::shared_ptr<float> result = allocate_floats(count);
      std::transform(was, was + count, now, result.get(), [&](float a, float b) { return a + factor * (b - a); });
      values = result;
    }
    return changed;
  }

  std::shared_ptr<const float> logits(int window, Activations state, MatrixId substituted, const Poll& poll) {
    stages_.run(stages_.count() - 1, opening(window), state, {&model_.logits, 1}, substituted, poll);
    if (!cpu::kernels().all_finite(state[model_.logits].get(), openings_[window].size() * width(model_.logits))) {
      fail(
          "the logits hold NaN or infinity on the calibration text. The checkpoint is probably damaged; download it "
          "again");
    }
    return state[model_.logits];
  }

  // The last stage gives the logits, so its own trials need no second part.
  void finish_probes(const Activations& state, Phase& phase) {
    const int last = stages_.count() - 1;
    for (const Stages::Use& use : tried_in(last)) {
      for (int window = 0; window < std::ssize(text_); ++window)
        probes_.push_back({trials_.size(), window, 1, opening_rows(state, window)});
      trials_.push_back({{use.matrix, use.input == kAbsent, 0}, last, 1, false});
    }
    for (int window = 0; window < std::ssize(text_); ++window) {
      const auto expected = logits(window, opening_rows(state, window), kAbsent, phase.poll());
      const std::size_t count = openings_[window].size() * width(model_.logits);
      for (Probe& probe : probes_) {
        if (probe.window != window) continue;
        const StageTrial& own = trials_[probe.trial];
        const auto found =
            logits(window, std::move(probe.state), own.stage == last ? own.trial.matrix : kAbsent, phase.poll());
        LogitComparison comparison(model_.dimensions.vocab_size);
        comparison.add({expected.get(), count}, {found.get(), count}, openings_[window]);
        probe.divergence = comparison.result().mean_kl;
        phase.advance(1);
      }
    }
  }

  std::vector<Trial> estimates() const {
    std::vector<double> divergences(trials_.size());
    std::vector<double> changes(trials_.size());
    std::vector<Observation> observations;
    std::vector<std::size_t> observed;
    for (const Probe& probe : probes_) {
      divergences[probe.trial] += probe.divergence;
      changes[probe.trial] += probe.change;
      const StageTrial& own = trials_[probe.trial];
      if (!own.is_pooled || probe.divergence == 0) continue;
      observed.push_back(probe.trial);
      observations.push_back(
          {std::log(probe.divergence / probe.change),
           {std::to_string(own.stage), kind_of(model_.roles[own.trial.matrix].name), std::to_string(probe.window)}});
    }
    const std::vector<double> pooled = pool_observations(observations);
    for (std::size_t i = 0; i < pooled.size(); ++i)
      divergences[observed[i]] = std::exp(pooled[i]) * changes[observed[i]];
    std::vector<Trial> trials;
    for (std::size_t i = 0; i < trials_.size(); ++i) {
      trials.push_back(trials_[i].trial);
      if (changes[i] > 0) trials.back().divergence = trials_[i].change * divergences[i] / changes[i];
    }
    return trials;
  }

  const ModelGraph& model_;
  const ModelGraph& substitutes_;
  Stages stages_;
  Windows text_;
  Windows openings_;
  std::vector<StageTrial> trials_;
  std::vector<Probe> probes_;
};

}  // namespace

std::vector<Trial> run_trials(const ModelGraph& model, const ModelGraph& substitutes, const Windows& text, int threads,
                              const Progress& progress) {
  return TrialRun(model, substitutes, text, threads).run(progress);
}

}  // namespace strop::shrink
