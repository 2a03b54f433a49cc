#include "bench/capture_bench.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>

#include "base/error.h"
#include "base/scratch_folder.h"
#include "capture/row_pipeline.h"
#include "measure/machine.h"
#include "models/tap_names.h"

namespace strop {
namespace {

std::vector<Window> random_windows(const Dimensions& dimensions, const CaptureWorkload& workload) {
  if (workload.tokens > dimensions.context_length) {
    fail("the benchmark needs {} positions and the model's context has {}. Lower --tokens", workload.tokens,
         dimensions.context_length);
  }
  std::mt19937 random(0);
  std::vector<Window> windows;
  for (int number = 0; number < workload.sequences; ++number) {
    windows.push_back({number, 0, std::vector<TokenId>(workload.tokens)});
    for (TokenId& id : windows.back().ids) id = static_cast<TokenId>(random() % dimensions.vocab_size);
  }
  return windows;
}

WindowSource each_of(const std::vector<Window>& windows) {
  return [&windows, next = std::size_t{0}](Window& window) mutable {
    if (next == windows.size()) return false;
    window = windows[next++];
    return true;
  };
}

// Computes a program's outputs for all the windows into one block of memory each.
class RetainedRows {
 public:
  RetainedRows(TapRunner& program, std::size_t rows) : program_(program) {
    for (const std::size_t width : program.widths()) blocks_.emplace_back(rows * width * sizeof(float));
  }

  void compute(const std::vector<Window>& windows, const Poll& poll) {
    std::vector<float*> outputs(blocks_.size());
    Batcher batcher(each_of(windows), program_.max_rows());
    std::size_t row = 0;
    for (WindowBatch batch; batcher.next(batch); row += batch.tokens.size()) {
      for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = blocks_[i].as<float>() + row * program_.widths()[i];
      program_.run(batch.tokens, batch.segments, outputs, poll);
    }
  }

  const float* values(std::size_t tap) const { return blocks_[program_.output_of()[tap]].as<float>(); }

 private:
  TapRunner& program_;
  std::vector<Buffer> blocks_;
};

// Every stored element must be the retained one, to the precision of the coarsest type.
void require_stored(const std::filesystem::path& folder, const RetainedRows& retained, std::int64_t rows) {
  const store::Reader reader(folder);
  for (std::size_t tap = 0; tap < reader.layout().taps.size(); ++tap) {
    std::vector<float> stored(reader.layout().taps[tap].width);
    for (std::int64_t row = 0; row < rows; ++row) {
      reader.read(tap, {&row, 1}, store::Dtype::kF32, std::as_writable_bytes(std::span(stored)));
      const std::span<const float> wanted(retained.values(tap) + row * stored.size(), stored.size());
      const auto [lowest, highest] = std::ranges::minmax(wanted);
      const float allowed = std::max(-lowest, highest) / 100;
      if (std::ranges::equal(stored, wanted, [&](float a, float b) { return std::abs(a - b) <= allowed; })) continue;
      fail("row {} of {} was stored wrongly", row, reader.layout().taps[tap].name);
    }
  }
}

Report describe_passes(const Timings& timings, double tokens) {
  Report passes = Report::list();
  for (std::size_t pass = 0; pass < timings.names.size(); ++pass) {
    std::optional<Spread> cost = timings.speedup(0, pass);
    if (cost) *cost = {cost->median - 1, cost->min - 1, cost->max - 1};
    passes.push(Report::record()
                    .add("pass", "pass", timings.names[pass])
                    .add("seconds", "time", {timings.seconds(pass), Unit::kSeconds})
                    .add("tokens_per_second", "tokens per second", timings.rate(pass, tokens))
                    .add("overhead", "over plain", pass == 0 ? Report() : Report(cost, Unit::kShare)));
  }
  return passes;
}

}  // namespace

BenchResult bench_capture(const std::string& path_or_name, const LoadOptions& options, const CaptureWorkload& workload,
                          const TimingPlan& plan, const Poll& poll) {
  store::Layout layout{.dtype = store::parse_dtype(workload.dtype)};
  Session session(open_model(path_or_name, options, poll), options, poll);
  const ModelGraph& model = session.model();
  const std::vector<std::string> residuals{model.encoder ? "encoder.blocks.*.hook_resid_post"
                                                         : "blocks.*.hook_resid_post"};
  const std::vector<Tap> taps = resolve_taps(model, workload.taps.empty() ? residuals : workload.taps);
  require_fixed_widths(model, taps);
  for (const Tap& tap : taps) {
    if (tap.stack == Stack::kDecoder) fail("{} is in the decoder. Name the encoder's taps", tap.name);
    layout.taps.push_back({tap.name, static_cast<std::size_t>(model.graph.values[tap.value].width)});
  }
  const std::int64_t rows = std::int64_t{workload.sequences} * workload.tokens;
  const std::uint64_t bytes = store::estimate_bytes(layout, rows);
  const ScratchFolder scratch(workload.folder.empty() ? "." : workload.folder, "--folder");
  const std::filesystem::path folder = scratch.path() / "store";
  store::require_free_space(folder, bytes);
  const std::vector<Window> windows =
      random_windows(model.encoder ? model.encoder->dimensions : model.dimensions, workload);

  // Values are numbered in the order in which they are computed.
  const int max_rows = rows_of_a_run(model, taps[0].stack, workload.tokens);
  const auto place_in_pass = [](const Tap& tap) { return tap.replaced != kAbsent ? tap.replaced : tap.value; };
  TapRunner last_only(session, std::array{std::ranges::max(taps, {}, place_in_pass)}, max_rows);
  TapRunner every_tap(session, taps, max_rows);
  RowPipeline discarding(last_only);
  RowPipeline storing(every_tap);
  RetainedRows retained(every_tap, rows);
  const auto write = [&] {
    store::Writer writer(folder, layout);
    storing.run(
        each_of(windows), {}, [&](store::Rows batch) { writer.lend(std::move(batch)); }, poll);
    writer.finish();
  };
  const std::array contenders{Contender{"plain",
                                        [&] {
                                          discarding.run(
                                              each_of(windows), {}, [](const store::Rows&) {}, poll);
                                        }},
                              Contender{"retained", [&] { retained.compute(windows, poll); }},
                              Contender{"written", write, [&] { std::filesystem::remove_all(folder); }}};

  // The check is also the warm-up.
  retained.compute(windows, poll);
  write();
  require_stored(folder, retained, rows);
  const Timings timings = time_contenders(contenders, plan);

  const std::optional<std::string> failure = timings.failure();
  return {Report::record()
              .add("model", "model", path_or_name)
              .add("architecture", "architecture", model.architecture)
              .add("weights", "weights", model.weights_name)
              .add("sequences", "sequences", workload.sequences)
              .add("tokens", "tokens in each", workload.tokens)
              .add("taps", "taps", taps.size())
              .add("dtype", "type", workload.dtype)
              .add("bytes", "store", {bytes, Unit::kBytes})
              .add("rounds", "rounds", plan.rounds)
              .add("status", "status", failure ? "INCOMPLETE" : "complete")
              .add("machine", "Machine", describe_machine(session.threads(), parse_device(options.device)))
              .add("passes", "Passes, median [min, max]", describe_passes(timings, static_cast<double>(rows)))
              .add("timings", timings.raw()),
          failure};
}

}  // namespace strop
