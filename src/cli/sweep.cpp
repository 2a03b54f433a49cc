#include "quantize/sweep.h"

#include <fmt/format.h>

#include <memory>

#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/shared_options.h"
#include "quantize/sweep_report.h"

namespace strop::cli {
namespace {

struct SweepArguments {
  SweepRequest request;
  std::string output;
};

void execute_sweep(const SweepArguments& arguments, bool json) {
  if (arguments.output.empty()) throw UsageError("--output must name a folder");
  SweepRequest request = arguments.request;
  request.folder = arguments.output;
  require_sweep_folder(request.folder, request.text);
  ProgressBar bar;
  request.progress = [&](double done, std::string_view policy) { bar.show(done, policy); };
  request.on_row = [&](const SweepRow& row) {
    bar.erase();
    write_note(fmt::format("{}: {}: {}", row.name, to_string(row.verdict), describe_row(row)));
  };
  const SweepResult result = run_sweep(request);
  write_sweep(result, request.folder);
  write_note("The plots are in " + (request.folder / "report.html").string());
  std::optional<std::string> failure;
  for (const SweepRow& row : result.rows) {
    if (row.verdict == Verdict::kFailed && !failure) failure = row.name + " could not be measured: " + row.error;
  }
  write_report(sweep_report(result), json, failure);
}

}  // namespace

void add_sweep(Command& parent) {
  constexpr int kMostTokens = 1 << 24;
  const auto arguments = std::make_shared<SweepArguments>();
  SweepRequest& request = arguments->request;
  Command command = parent.command("sweep", "Measure what each way of quantising a model costs, on your text",
                                   "strop sweep openai-community/gpt2 --text sample.txt -o sweep",
                                   [arguments](bool json) { execute_sweep(*arguments, json); });
  command.required("MODEL", request.model, "An unquantised checkpoint folder or hub name")
      .required("--text", request.text, "A text, JSON or CSV file like what the model will read")
      .required("-o,--output", arguments->output, "The folder for results.json, results.md and report.html")
      .option("-w,--weights", request.weights, "A format, policy or policy file to measure. May be repeated")
      .option("--quantized", request.quantized,
              "A quantised copy of MODEL to measure: a folder, a GGUF file or a hub name. May be repeated")
      .option("--kv", request.kv,
              "A KV cache setting to try with each of those, or with exact weights. May be repeated")
      .flag("--defaults", request.defaults, "Measure the default policies besides those")
      .option("--tokens", request.tokens, 2, kMostTokens, "Tokens to score, from the start of the text")
      .option("--context", request.context, 2, kMostTokens, "Tokens in a window, at most the model's context")
      .flag("--long-context", request.options.long_context, "With LongRoPE: use the frequencies for long texts")
      .option("--tuning", request.options.tuning, "A replayed tuning.json, or none (default: the installed one)");
  add_text_form_options(command, request.text_form);
  add_choice_options(command, request.options.revision, request.options.adapter);
  add_backend_options(command, request.options);
  add_threads_option(command, request.options.threads);
  add_timing_options(command, request.plan);
}

}  // namespace strop::cli
