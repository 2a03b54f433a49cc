#include <memory>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/line_batches.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/shared_options.h"
#include "cli/translate_options.h"

namespace strop::cli {
namespace {

struct TranslateCommand {
  ModelArguments model;
  TranslateArguments translate;
  std::optional<std::string> text;
  std::optional<std::string> input;
  TextForm form;
};

void write_translation(const Translation& result, std::size_t line, bool json) {
  if (json) {
    write_report(Report::record()
                     .add("text", result.text)
                     .add("finish_reason", to_string(result.finish_reason))
                     .add("source_tokens", result.source_tokens)
                     .add("output_tokens", result.output_tokens),
                 true);
    return;
  }
  write_output(result.text + "\n");
  if (result.finish_reason == FinishReason::kStop) return;
  write_note(fmt::format("strop: line {} was cut off (finish: {}){}", line, to_string(result.finish_reason),
                         result.finish_reason == FinishReason::kLength ? "; --max-tokens sets the limit" : ""));
}

void run_translate(const TranslateCommand& arguments, bool json) {
  if (arguments.text && arguments.input) throw UsageError("give TEXT or --input, not both");
  const TranslateOptions options = arguments.translate.options();
  std::optional<LineBatches> batches;
  if (!arguments.text) batches.emplace(arguments.input.value_or("-"), arguments.form);
  const Model model(arguments.model.path_or_name, arguments.model.options);
  if (arguments.text) return write_translation(translate(model, {&*arguments.text, 1}, options).front(), 1, json);

  // A wrong model or language is reported before anyone types a line.
  translate(model, {}, options);
  ProgressBar bar;
  std::size_t line = 0;
  while (true) {
    if (const std::optional<double> done = batches->progress()) bar.show(*done, fmt::format("{} lines", line));
    const std::span<const std::string> lines = batches->next();
    if (lines.empty()) return;
    const std::vector<Translation> results = translate(model, lines, options);
    bar.erase();
    for (const Translation& result : results) write_translation(result, ++line, json);
  }
}

}  // namespace

void add_translate(Command& parent) {
  const auto arguments = std::make_shared<TranslateCommand>();
  Command command = parent.command("translate", "Translate text with an encoder-decoder model, one line for each line",
                                   "strop translate google-t5/t5-small --from en --to de \"The house is small.\"",
                                   [arguments](bool json) { run_translate(*arguments, json); });
  add_model_arguments(command, arguments->model);
  add_draft_options(command, arguments->model.options);
  command.option("TEXT", arguments->text, "The text to translate (default: the lines of standard input)")
      .option("--input", arguments->input, "Translate each line of a text file or each record of JSON or CSV");
  add_text_form_options(command, arguments->form);
  arguments->translate.declare(command);
}

}  // namespace strop::cli
