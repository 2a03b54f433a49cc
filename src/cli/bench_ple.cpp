#include <memory>

#include "bench/ple_bench.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/shared_options.h"

namespace strop::cli {

void add_bench_ple(Command& parent) {
  constexpr int kMostLookups = 100'000'000;
  constexpr int kLargestBatch = 4096;
  struct PleArguments {
    ModelArguments model;
    PleWorkload workload;
    TimingPlan plan{.rounds = 3};
  };
  const auto arguments = std::make_shared<PleArguments>();
  PleWorkload& workload = arguments->workload;
  Command command = parent.command(
      "ple", "Measure lookups in Gemma 4's per-layer embeddings",
      "strop bench ple google/gemma-4-E2B-it -w q4 --text book.txt --ple-hot 4096", [arguments](bool json) {
        const ModelArguments& model = arguments->model;
        write_report(bench_ple(model.path_or_name, model.options, arguments->workload, arguments->plan), json);
      });
  add_model_arguments(command, arguments->model);
  command.option("--text", workload.text, "Real text to look up; without --ple-text, its first half is only counted")
      .option("--hot-share", workload.hot_share, "Share of the synthetic lookups that go to the hot tokens")
      .option("--lookups", workload.lookups, 1, kMostLookups, "Lookups of each workload, at most")
      .option("--batch", workload.batch, 1, kLargestBatch, "Tokens at a time: 256 in a prompt, 1 in decoding")
      .flag("--cold", workload.cold, "Drop the table from the system's file cache before each pass");
  add_text_form_options(command, workload.text_form);
  add_timing_options(command, arguments->plan);
}

}  // namespace strop::cli
