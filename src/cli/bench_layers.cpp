#include <limits>
#include <memory>

#include "bench/layer_bench.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/shared_options.h"
#include "program/backend.h"

namespace strop::cli {
namespace {

struct LayerArguments {
  ModelArguments model;
  LayerWorkload workload;
  TimingPlan plan{.rounds = 4, .warmup_ms = 10, .sample_ms = 30};
};

void execute_layers(const LayerArguments& arguments, bool json) {
  const LoadOptions& options = arguments.model.options;
  if (arguments.workload.quantized && options.weights != "exact") throw UsageError("give -w or --quantized, not both");
  const BenchResult result = bench_layers(arguments.model.path_or_name, options, arguments.workload, arguments.plan);
  write_report(result.report, json, result.failure);
  if (!arguments.workload.quantized && options.weights == "exact" && options.kv.empty())
    write_note("Nothing was quantised; give -w, --kv or --quantized");
}

}  // namespace

void add_bench_layers(Command& parent) {
  const auto arguments = std::make_shared<LayerArguments>();
  LayerWorkload& workload = arguments->workload;
  Command command = parent.command("layers", "Measure the error and the time of a sliding and a global layer",
                                   "strop bench layers openai-community/gpt2 -w q4 --text sample.txt",
                                   [arguments](bool json) { execute_layers(*arguments, json); });
  add_model_arguments(command, arguments->model);
  command.option("--quantized", workload.quantized, "A folder that was quantised from MODEL, in place of -w")
      .option("--text", workload.text, "A text file whose start is the input (default: random token ids)")
      .option("--layer", workload.layer, 0, std::numeric_limits<int>::max(),
              "Only this layer (default: the first of each kind)")
      .option("--tokens", workload.tokens, 2, Backend::kMaxRows, "Tokens of input");
  add_text_form_options(command, workload.text_form);
  add_timing_options(command, arguments->plan);
}

}  // namespace strop::cli
