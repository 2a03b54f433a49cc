#include "strop/capture.h"

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>
#include <limits>
#include <memory>

#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/shared_options.h"

namespace strop::cli {
namespace {

struct CaptureArguments {
  ModelArguments model;
  CaptureOptions options;
  TextForm form;
  std::vector<std::string> inputs;
  std::vector<std::string> further_inputs;
  std::optional<std::string> shard;
  std::optional<int> context;
  std::optional<int> shard_rows;
  std::string output;
};

void parse_shard(const std::string& text, CaptureOptions& options) {
  const char* end = text.data() + text.size();
  const auto first = std::from_chars(text.data(), end, options.part);
  if (first.ec == std::errc() && *first.ptr == '/') {
    const auto second = std::from_chars(first.ptr + 1, end, options.parts);
    if (second.ec == std::errc() && second.ptr == end && options.part >= 0 && options.part < options.parts) return;
  }
  throw UsageError(fmt::format("--shard must be I/N with I from 0 to N-1, such as 0/4; found \"{}\"", text));
}

std::string size_text(std::uint64_t bytes) {
  std::string text = to_text({bytes, Unit::kBytes});
  text.pop_back();
  return text;
}

// A bar on a terminal, and otherwise a line now and then, for a job's log.
class CaptureDisplay {
 public:
  void show(const CaptureStatus& status) {
    constexpr double kSecondsBetweenBars = 0.1;
    constexpr double kSecondsBetweenLines = 30;
    if (!status.counting && !announced_) return announce(status);
    if (now_seconds() - shown_ < (on_terminal_ ? kSecondsBetweenBars : kSecondsBetweenLines)) return;
    shown_ = now_seconds();
    const double done = status.counting ? 0 : static_cast<double>(status.done_rows) / static_cast<double>(status.rows);
    const std::string label = status.counting ? fmt::format("reading: {} rows", status.rows) : describe(status, done);
    if (on_terminal_) return bar_.show(done, label);
    write_note(fmt::format("{:.0f}% {}", 100 * done, label));
  }

 private:
  void announce(const CaptureStatus& status) {
    announced_ = true;
    bar_.erase();
    const std::string resumed =
        status.resumed_rows == 0 ? "" : fmt::format("; {} rows are there already", status.resumed_rows);
    write_note(fmt::format("the store takes {} for {} rows{}", size_text(status.bytes), status.rows, resumed));
  }

  static std::string describe(const CaptureStatus& status, double done) {
    const double rate = static_cast<double>(status.done_rows - status.resumed_rows) / status.seconds;
    const auto left = static_cast<std::int64_t>(static_cast<double>(status.rows - status.done_rows) / rate);
    return fmt::format("{:.0f} rows/s, {}:{:02}:{:02} left, {} of {}", rate, left / 3600, left / 60 % 60, left % 60,
                       size_text(static_cast<std::uint64_t>(done * static_cast<double>(status.bytes))),
                       size_text(status.bytes));
  }

  ProgressBar bar_;
  bool on_terminal_ = ::isatty(STDERR_FILENO) != 0;
  bool announced_ = false;
  double shown_ = now_seconds();
};

CaptureOptions capture_options(const CaptureArguments& arguments) {
  CaptureOptions options = arguments.options;
  if (options.taps.empty()) throw UsageError("give --tap NAME; `strop inspect MODEL` lists the names");
  if (arguments.inputs.size() > 1 && !arguments.further_inputs.empty()) {
    throw UsageError("the order of the inputs is unclear. Put --input before each of them, or only before the first");
  }
  std::vector<std::string>& inputs = options.more_inputs = arguments.inputs;
  inputs.insert(inputs.end(), arguments.further_inputs.begin(), arguments.further_inputs.end());
  if (inputs.empty() && ::isatty(STDIN_FILENO) != 0) throw UsageError("give --input FILE, or text through a pipe");
  if (arguments.shard) parse_shard(*arguments.shard, options);
  if (inputs.empty()) options.input = "-";
  options.format = arguments.form.format;
  options.field = arguments.form.field;
  options.output = arguments.output;
  options.context = arguments.context.value_or(0);
  options.shard_rows = arguments.shard_rows.value_or(0);
  return options;
}

CaptureStatus capture_with_display(const ModelArguments& model, const CaptureOptions& options) {
  CaptureDisplay display;
  return capture(model.path_or_name, options, model.options, [&](const CaptureStatus& now) { display.show(now); });
}

void execute_capture(const CaptureArguments& arguments, bool json) {
  const CaptureOptions options = capture_options(arguments);
  const CaptureStatus status = capture_with_display(arguments.model, options);
  const auto computed = static_cast<double>(status.done_rows - status.resumed_rows);
  Report report = Report::record()
                      .add("store", "store", arguments.output)
                      .add("taps", Report::list(status.taps))
                      .add("tap_count", "taps", status.taps.size())
                      .add("dtype", "type", options.dtype)
                      .add("documents", "documents", status.documents)
                      .add("rows", "rows", status.rows)
                      .add("bytes", "size", {status.bytes, Unit::kBytes});
  if (!options.dry_run) {
    report.add("resumed_rows", "rows there already", status.resumed_rows)
        .add("seconds", "time", {status.seconds, Unit::kSeconds})
        .add("rows_per_second", "rows per second", computed > 0 ? Report(computed / status.seconds) : Report());
  }
  write_report(report, json);
}

}  // namespace

void add_capture(Command& parent) {
  constexpr int kMost = std::numeric_limits<int>::max();
  const auto arguments = std::make_shared<CaptureArguments>();
  CaptureOptions& options = arguments->options;
  Command command = parent.command(
      "capture", "Run a corpus through a model and store its activations; the same command again resumes",
      "strop capture openai-community/gpt2 --input corpus.jsonl --tap 'blocks.*.hook_resid_post' -o acts",
      [arguments](bool json) { execute_capture(*arguments, json); });
  add_model_arguments(command, arguments->model);
  command.required("-o,--output", arguments->output, "The store's folder")
      .option("--input", arguments->inputs,
              "Text with a document on each line, JSON, CSV, or a folder of those; may be repeated (default: standard "
              "input)")
      .files("FILES", arguments->further_inputs, "Further inputs, as from --input *.jsonl")
      .files("--tap", options.taps, "Values to keep, as `strop inspect` names them; * stands for every layer", "NAME")
      .option("--dtype", options.dtype, "f32, f16, bf16 or q8")
      .option("--context", arguments->context, 1, kMost,
              "Tokens in a window (default: the model's context, up to 1024)")
      .flag("--skip-special", options.skip_special, "Do not store the rows of special tokens, such as BOS")
      .flag("--prepend-bos", options.prepend_bos, "Begin every window with BOS, even if the tokenizer adds none")
      .option("--shard", arguments->shard, "I/N: only part I of N, from 0/N; `strop store merge` joins them")
      .option("--from", options.from, "The source language, if an encoder's input names it")
      .option("--to", options.to, "Likewise, the target language")
      .option("--shard-rows", arguments->shard_rows, 1, kMost, "Rows in each file of the store (default: about 32 MiB)")
      .flag("--dry-run", options.dry_run, "Only state the rows and the size");
  add_text_form_options(command, arguments->form);
}

}  // namespace strop::cli
