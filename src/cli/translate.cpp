#include <fmt/ranges.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "base/atomic_file.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/line_batches.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/shared_options.h"
#include "cli/translate_options.h"
#include "strop/translate_document.h"

namespace strop::cli {
namespace {

struct TranslateCommand {
  ModelArguments model;
  TranslateArguments translate;
  std::optional<std::string> text;
  std::optional<std::string> input;
  TextForm form;
  std::string output = "-";
};

// Standard output, or a file that gets its name only at commit().
class TranslationOutput {
 public:
  explicit TranslationOutput(const TranslateCommand& arguments) {
    if (arguments.output == "-") return;
    if (!arguments.text) require_distinct(arguments.output, arguments.input.value_or("-"));
    if (const auto& glossary = arguments.translate.glossary_path()) require_distinct(arguments.output, *glossary);
    require_writable(arguments.output);
    file_.emplace(arguments.output);
  }

  bool is_file() const { return file_.has_value(); }
  void write(std::string_view text) { file_ ? file_->append(std::as_bytes(std::span(text))) : write_output(text); }
  void commit() {
    if (file_) file_->commit();
  }

 private:
  std::optional<OutputFile> file_;
};

void note_losses(std::size_t line, const DocumentLoss& loss) {
  if (loss.untranslated) {
    write_note(fmt::format("strop: line {} is left untranslated: the model gave nothing that fits its markup", line));
  }
  if (loss.incomplete_sentences > 0) {
    write_note(fmt::format("strop: line {} has {} that the model cut off, repeated or left untranslated", line,
                           loss.incomplete_sentences == 1 ? "a sentence" : "sentences"));
  }
  if (loss.unknown_characters > 0) {
    write_note(fmt::format("strop: line {} has U+FFFD for {} that the model cannot write", line,
                           loss.unknown_characters == 1 ? "a character" : "characters"));
  }
}

void write_translation(TranslationOutput& output, const Translation& result, std::size_t line, bool json) {
  if (json) {
    output.write(to_json(Report::record()
                             .add("text", result.text)
                             .add("finish_reason", to_string(result.finish_reason))
                             .add("source_tokens", result.source_tokens)
                             .add("output_tokens", result.output_tokens)
                             .add("incomplete_sentences", result.incomplete_sentences)
                             .add("unknown_characters", result.unknown_characters)));
    return;
  }
  output.write(result.text + "\n");
  const bool is_cut = result.finish_reason != FinishReason::kStop;
  if (is_cut) {
    write_note(fmt::format("strop: line {} was cut off (finish: {}){}", line, to_string(result.finish_reason),
                           result.finish_reason == FinishReason::kLength ? "; --max-tokens sets the limit" : ""));
  }
  note_losses(line, {.incomplete_sentences = is_cut ? 0 : result.incomplete_sentences,
                     .unknown_characters = result.unknown_characters});
}

// A record of JSON or CSV may hold line ends, which would shift every later line of plain output.
bool spell_line_ends(std::string& text) {
  std::string spelled;
  for (const char c : text) spelled += c == '\n' ? "\\n" : c == '\r' ? "\\r" : std::string(1, c);
  return std::exchange(text, spelled).size() < spelled.size();
}

void translate_lines(const TranslateCommand& arguments, const TranslateOptions& options, bool json) {
  std::optional<LineBatches> batches;
  if (!arguments.text) batches.emplace(arguments.input.value_or("-"), arguments.form);
  TranslationOutput output(arguments);
  const Model model = load_model(arguments.model);
  if (arguments.text) {
    write_translation(output, translate(model, {&*arguments.text, 1}, options).front(), 1, json);
    return output.commit();
  }

  // A wrong model or language is reported before anyone types a line.
  translate(model, {}, options);
  ProgressBar bar;
  std::size_t line = 0;
  bool has_noted_line_ends = false;
  while (true) {
    if (const std::optional<double> done = batches->progress()) bar.show(*done, fmt::format("{} lines", line));
    const std::span<const std::string> lines = batches->next();
    if (lines.empty()) return output.commit();
    std::vector<Translation> results = translate(model, lines, options);
    bar.erase();
    for (Translation& result : results) {
      ++line;
      if (!json && spell_line_ends(result.text) && !std::exchange(has_noted_line_ends, true)) {
        write_note(
            fmt::format("strop: line ends within a record, as in line {}, are written as \\n and \\r. --json "
                        "gives the exact text",
                        line));
      }
      write_translation(output, result, line, json);
    }
  }
}

Report document_report(const DocumentTranslation& result, const TranslateCommand& arguments, bool is_in_file) {
  Report losses = Report::list();
  for (const DocumentLoss& loss : result.losses) {
    losses.push(Report::record()
                    .add("line", loss.line)
                    .add("incomplete_sentences", loss.incomplete_sentences)
                    .add("unknown_characters", loss.unknown_characters)
                    .add("untranslated", loss.untranslated));
  }
  return Report::record()
      .add(is_in_file ? "output" : "text", is_in_file ? arguments.output : result.text)
      .add("source_tokens", result.source_tokens)
      .add("output_tokens", result.output_tokens)
      .add("losses", std::move(losses));
}

void translate_whole_document(const TranslateCommand& arguments, DocumentFormat format, const TranslateOptions& options,
                              bool json) {
  if (!arguments.form.field.empty()) throw UsageError("--field is for JSON and tables, not for a document");
  const TranslatableDocument document = arguments.text
                                            ? TranslatableDocument(*arguments.text + "\n", format, "TEXT")
                                            : TranslatableDocument::read(arguments.input.value_or("-"), format);
  TranslationOutput output(arguments);
  const Model model = load_model(arguments.model);
  ProgressBar bar;
  const DocumentTranslation result =
      document.translate(model, options, {}, [&](double done) { bar.show(done, "translating"); });
  bar.erase();
  if (output.is_file() || !json) output.write(result.text);
  output.commit();
  if (json) return write_report(document_report(result, arguments, output.is_file()), true);
  for (const DocumentLoss& loss : result.losses) note_losses(loss.line, loss);
}

void run_translate(TranslateCommand arguments, bool json) {
  if (arguments.text && arguments.input) throw UsageError("give TEXT or --input, not both");
  const TranslateOptions options = arguments.translate.options();
  std::string& named = arguments.form.format;
  const std::optional<DocumentFormat> format =
      named == "auto" ? document_format_of(arguments.input.value_or("")) : document_format_named(named);
  if (format && format != DocumentFormat::kText) return translate_whole_document(arguments, *format, options, json);
  if (format && named != "auto") named = "text";
  if (const std::string_view others[] = {"auto", "text", "jsonl", "json", "csv", "tsv"};
      std::ranges::count(others, named) == 0) {
    throw UsageError(fmt::format("--format must be one of srt, vtt, ass, markdown, html, {}; found \"{}\"",
                                 fmt::join(others, ", "), named));
  }
  translate_lines(arguments, options, json);
}

}  // namespace

void add_translate(Command& parent) {
  const auto arguments = std::make_shared<TranslateCommand>();
  Command command =
      parent.command("translate", "Translate lines, subtitles, Markdown or HTML with an encoder-decoder model",
                     "strop translate google-t5/t5-small --from en --to de \"The house is small.\"",
                     [arguments](bool json) { run_translate(*arguments, json); });
  add_model_arguments(command, arguments->model);
  add_draft_options(command, arguments->model.options);
  command.option("TEXT", arguments->text, "The text to translate (default: the lines of standard input)")
      .option("--input", arguments->input,
              "Translate a document, each line of a text file, or each record of JSON or CSV")
      .option("--format", arguments->form.format,
              "srt, vtt, ass, markdown, html, text, jsonl, json, csv, tsv, or auto: by the file's name and content")
      .option("--field", arguments->form.field,
              "The JSON key or the table's column that holds the text (default: text)")
      .option("-o,--output", arguments->output, "Write to this file, which appears only when it is whole");
  arguments->translate.declare(command);
}

}  // namespace strop::cli
