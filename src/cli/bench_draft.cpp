#include <limits>
#include <memory>

#include "bench/draft_bench.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_options.h"

namespace strop::cli {
namespace {

struct DraftArguments {
  ModelArguments model;
  DraftWorkload workload;
  TimingPlan plan{.rounds = 4};
};

void run_draft_bench(const DraftArguments& arguments, bool json) {
  const BenchResult result =
      bench_draft(arguments.model.path_or_name, arguments.model.options, arguments.workload, arguments.plan);
  write_report(result.report, json, result.failure);
}

}  // namespace

void add_bench_draft(Command& parent) {
  const auto arguments = std::make_shared<DraftArguments>();
  Command command = parent.command("draft", "Time answers with and without drafting, and check that they are the same",
                                   "strop bench draft HuggingFaceTB/SmolLM2-135M-Instruct -w q8",
                                   [arguments](bool json) { run_draft_bench(*arguments, json); });
  add_model_arguments(command, arguments->model);
  arguments->model.options.draft = "lookup";
  add_draft_options(command, arguments->model.options);
  command
      .option("--prompt", arguments->workload.prompts,
              "A prompt, sent as by strop run; may be repeated (default: one to copy, one to edit, one to answer)")
      .option("-n,--max-tokens", arguments->workload.tokens, 2, std::numeric_limits<int>::max(),
              "Most tokens in an answer");
  add_timing_options(command, arguments->plan);
}

}  // namespace strop::cli
