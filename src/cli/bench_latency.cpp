#include <memory>

#include "base/atomic_file.h"
#include "bench/latency_bench.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/line_batches.h"
#include "cli/output.h"
#include "cli/shared_options.h"
#include "cli/translate_options.h"

namespace strop::cli {
namespace {

struct LatencyArguments {
  ModelArguments model;
  TranslateArguments translate;
  LatencyWorkload workload;
  std::string input;
  TextForm form;
  std::optional<std::string> output;
};

void require_latency_output(const std::string& output, const std::string& input) {
  require_distinct(output, input);
  require_own_or_absent(output, "bench latency", [](std::string_view start) {
    return start.starts_with(R"({"id":0,"output":)") && start.find(R"(,"tokens_in":)") != std::string_view::npos;
  });
  require_writable(output);
}

void time_lines(LatencyArguments& arguments, bool json) {
  arguments.workload.options = arguments.translate.options();
  if (arguments.output) require_latency_output(*arguments.output, arguments.input);
  std::string records;
  const auto on_line = [&](const Report& line) {
    if (arguments.output) {
      records += to_json(line);
    } else {
      write_report(line, true);
    }
  };
  const Report summary = bench_latency(arguments.model.path_or_name, arguments.model.options,
                                       read_all_lines(arguments.input, arguments.form), arguments.workload, on_line);
  if (arguments.output) {
    require_latency_output(*arguments.output, arguments.input);
    write_atomically(*arguments.output, records);
  }
  if (json || arguments.output) {
    write_report(summary, json);
  } else {
    static_cast<void>(std::fputs(to_text(summary).c_str(), stderr));
  }
}

}  // namespace

void add_bench_latency(Command& parent) {
  constexpr int kMostWarmLines = 1'000'000;
  const auto arguments = std::make_shared<LatencyArguments>();
  Command command =
      parent.command("latency", "Time the translation of single lines, from text to text",
                     "strop bench latency google-t5/t5-small -w q8 --from en --to de --input lines.txt --warm 20",
                     [arguments](bool json) { time_lines(*arguments, json); });
  add_model_arguments(command, arguments->model);
  arguments->model.options.draft = "none";
  add_draft_options(command, arguments->model.options);
  command.required("--input", arguments->input, "A file with a text on each line, or JSON or CSV")
      .option("--warm", arguments->workload.warm, 0, kMostWarmLines, "Lines to translate first, untimed")
      .option("-o,--output", arguments->output, "Write the JSON Lines here, and only the summary to standard output")
      .flag("--profile", arguments->workload.profile, "Also show the time of each op");
  add_text_form_options(command, arguments->form);
  arguments->translate.declare(command);
}

}  // namespace strop::cli
