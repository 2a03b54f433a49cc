#include <memory>

#include "bench/capture_bench.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_options.h"
#include "cli/signals.h"

namespace strop::cli {

void add_bench_capture(Command& parent) {
  constexpr int kMost = 1 << 20;
  struct Given {
    ModelArguments model;
    CaptureWorkload workload;
    TimingPlan plan{.rounds = 3};
  };
  const auto given = std::make_shared<Given>();
  const auto measure = [given](bool json) {
    BenchResult result;
    clean_up_before_signals([&](const Poll& poll) {
      result = bench_capture(given->model.path_or_name, given->model.options, given->workload, given->plan, poll);
    });
    write_report(result.report, json, result.failure);
  };
  Command command = parent.command("capture", "Measure what retaining and writing activations add to a plain pass",
                                   "strop bench capture openai-community/gpt2", measure);
  add_model_arguments(command, given->model);
  CaptureWorkload& workload = given->workload;
  command.files("--tap", workload.taps, "Values to keep (default: every block's hook_resid_post)", "NAME")
      .option("--dtype", workload.dtype, "f32, f16, bf16 or q8")
      .option("--sequences", workload.sequences, 1, kMost, "Sequences in a pass")
      .option("--tokens", workload.tokens, 1, kMost, "Tokens in each")
      .option("--folder", workload.folder, "Where to write, and then remove, the store (default: the current folder)");
  add_timing_options(command, given->plan);
}

}  // namespace strop::cli
