#include "bench/latency_bench.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/system.h"
#include "bench/profile_report.h"
#include "formats/model_location.h"
#include "generate/model_state.h"
#include "measure/machine.h"

namespace strop {
namespace {

// Interpolates between neighbours, as NumPy does.
double percentile_of_sorted(std::span<const double> sorted, double share) {
  const double place = share * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  const double next = sorted[std::min(below + 1, sorted.size() - 1)];
  return sorted[below] + (next - sorted[below]) * (place - static_cast<double>(below));
}

Report profile_lines(const Model& model, std::span<const std::string> lines, const TranslateOptions& options) {
  Profile profile;
  model.state().session.set_profile(&profile);
  for (const std::string& line : lines) translate(model, {&line, 1}, options);
  model.state().session.set_profile(nullptr);
  return describe_profile(profile);
}

}  // namespace

Report bench_latency(const std::string& path_or_name, const LoadOptions& options, std::span<const std::string> lines,
                     const LatencyWorkload& workload, const std::function<void(const Report&)>& on_line) {
  if (lines.empty()) fail("there is no line to time. Put one text on each line of the input");
  locate_model(path_or_name, {options.revision, options.adapter});  // A download is not timed.
  const double loading = now_seconds();
  const Model model(path_or_name, options);
  const double load_seconds = now_seconds() - loading;
  for (int i = 0; i < workload.warm; ++i) translate(model, lines.subspan(i % lines.size(), 1), workload.options);

  DraftCounts& drafts = model.state().drafting.totals;
  drafts = {};
  std::vector<double> times;
  std::int64_t tokens_in = 0;
  std::int64_t tokens_out = 0;
  int cut_off = 0;
  for (const std::string& line : lines) {
    const double start = now_seconds();
    const Translation result = translate(model, {&line, 1}, workload.options).front();
    times.push_back((now_seconds() - start) * 1e3);
    tokens_in += result.source_tokens;
    tokens_out += result.output_tokens;
    cut_off += result.finish_reason == FinishReason::kStop ? 0 : 1;
    on_line(Report::record()
                .add("id", times.size() - 1)
                .add("output", result.text)
                .add("ms", times.back())
                .add("tokens_in", result.source_tokens)
                .add("tokens_out", result.output_tokens)
                .add("finish_reason", to_string(result.finish_reason)));
  }

  std::ranges::sort(times);
  const double total = std::accumulate(times.begin(), times.end(), 0.0);
  const ModelGraph& graph = model.state().encoder_decoder();
  Report summary =
      Report::record()
          .add("model", "model", path_or_name)
          .add("weights", "weights", graph.weights_name)
          .add("beams", "beams", workload.options.beams != 0 ? workload.options.beams : graph.search.beams)
          .add("draft", "draft", options.draft)
          .add("lines", "lines", lines.size())
          .add("warm", "warm-up lines", workload.warm)
          .add("cut_off", "lines cut off", cut_off)
          .add("tokens_in", "tokens in", tokens_in)
          .add("tokens_out", "tokens out", tokens_out)
          .add("drafted_tokens", "tokens drafted", drafts.drafted)
          .add("accepted_tokens", "and accepted", drafts.accepted)
          .add("p50_ms", "p50, ms", percentile_of_sorted(times, 0.5))
          .add("p90_ms", "p90, ms", percentile_of_sorted(times, 0.9))
          .add("mean_ms", "mean, ms", total / static_cast<double>(times.size()))
          .add("total_seconds", "total", {total / 1e3, Unit::kSeconds})
          .add("load_seconds", "load", {load_seconds, Unit::kSeconds})
          .add("build_seconds", "building programs", {model.state().session.build_seconds(), Unit::kSeconds})
          .add("peak_bytes", "peak resident", {peak_resident_bytes(), Unit::kBytes})
          .add("machine", "Machine", describe_machine(model.state().session.threads(), parse_device(options.device)));
  if (workload.profile) summary.add("profile", "By op", profile_lines(model, lines, workload.options));
  return summary;
}

}  // namespace strop
