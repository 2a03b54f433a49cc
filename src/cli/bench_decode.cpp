#include <limits>
#include <memory>

#include "bench/decode_bench.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_options.h"

namespace strop::cli {
namespace {

struct DecodeArguments {
  ModelArguments model;
  DecodeWorkload workload;
  TimingPlan plan{.rounds = 4, .sample_ms = 100};
};

void run_decode_bench(const DecodeArguments& arguments, bool json) {
  const BenchResult result =
      bench_decode(arguments.model.path_or_name, arguments.model.options, arguments.workload, arguments.plan);
  write_report(result.report, json, result.failure);
}

}  // namespace

void add_bench_decode(Command& parent) {
  constexpr int kMost = std::numeric_limits<int>::max();
  const auto arguments = std::make_shared<DecodeArguments>();
  DecodeWorkload& workload = arguments->workload;
  Command command = parent.command("decode", "Measure prefill and decode speed beside the machine's ceilings",
                                   "strop bench decode openai-community/gpt2 -w q4 --profile",
                                   [arguments](bool json) { run_decode_bench(*arguments, json); });
  add_model_arguments(command, arguments->model);
  command.option("--prompt", workload.prompt, 1, kMost, "Tokens of prefill")
      .option("--tokens", workload.tokens, 1, kMost, "Tokens to decode")
      .option("--depth", workload.depth, 0, kMost, "Tokens in the cache when decoding starts (default: --prompt)")
      .flag("--profile", workload.profile, "Also show the time of each op");
  add_timing_options(command, arguments->plan);
}

}  // namespace strop::cli
