#include <fmt/ranges.h>
#include <unistd.h>

#include <filesystem>
#include <limits>
#include <memory>

#include "base/atomic_file.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/shared_options.h"
#include "embed/passes.h"
#include "formats/npy.h"
#include "text/document_reader.h"

namespace strop::cli {
namespace {

struct EmbedArguments {
  ModelArguments model;
  EmbedTask task = EmbedTask::kEmbed;
  std::string query;
  std::optional<std::string> text;
  std::optional<std::string> input;
  TextForm form;
  EmbedOptions options;
  std::optional<int> dimensions;
  std::optional<std::string> output;
};

class EmbedJob {
 public:
  EmbedJob(const EmbedArguments& arguments, const EmbedOptions& options, std::optional<DocumentReader>& reader,
           bool json)
      : arguments_(arguments),
        options_(options),
        reader_(reader),
        json_(json),
        model_(arguments.model.path_or_name, arguments.model.options),
        maker_(model_, arguments.task, options, "--truncate") {
    if (arguments.task == EmbedTask::kRerank) query_ = maker_.query_ids(arguments.query);
  }

  void run() {
    const std::string path = arguments_.input.value_or("-");
    std::error_code ignored;
    // A file is checked whole before any work. Lines from a pipe are answered as they come.
    const bool streams = !arguments_.output && (path == "-" || !std::filesystem::is_regular_file(path, ignored));
    std::vector<PooledInput> inputs;
    if (arguments_.text) inputs.push_back(make({.text = *arguments_.text}, "TEXT"));
    for (Document document; reader_ && reader_->next(document);) {
      inputs.push_back(make(document, reader_->place()));
      if (!streams || (inputs.size() < kBatch && reader_->has_arrived())) continue;
      write_results(inputs, false);
      inputs.clear();
    }
    if (texts_ == 0)
      fail("{}: there is no line to read. Put one text on each line", path == "-" ? "standard input" : path);
    write_results(inputs, !streams);
    if (blank_ != 0) {
      write_note(fmt::format("strop: {} of {} texts {} blank. Each keeps its place, with the result of an empty text",
                             blank_, texts_, blank_ == 1 ? "is" : "are"));
    }
    if (truncated_ != 0) {
      write_note(fmt::format("strop: {} of {} texts {} cut to the model's {} tokens", truncated_, texts_,
                             truncated_ == 1 ? "was" : "were", embedder_info(model_)->max_tokens));
    }
  }

 private:
  static constexpr std::size_t kBatch = 256;

  PooledInput make(const Document& document, const std::string& name) {
    if (arguments_.task == EmbedTask::kRerank && !document.ids.empty())
      fail("{} is token ids, and reranking needs text. To read the numbers as text, give --format text", name);
    PooledInput input = arguments_.task == EmbedTask::kRerank ? maker_.of_pair(query_, document.text, name)
                        : document.ids.empty()                ? maker_.of_text(document.text, name)
                                                              : maker_.of_ids(document.ids, name);
    ++texts_;
    blank_ += document.ids.empty() && is_blank(document.text) ? 1 : 0;
    truncated_ += input.is_truncated ? 1 : 0;
    return input;
  }

  std::string line_for(const PooledInput& input, std::span<const float> row) const {
    if (!json_) return fmt::format("{}\n", fmt::join(row, " "));
    Report record = Report::record();
    arguments_.task == EmbedTask::kRerank ? record.add("score", row[0]) : record.add("embedding", Report::list(row));
    return to_json(record.add("tokens", input.ids.size()).add("truncated", input.is_truncated));
  }

  void write_results(std::span<const PooledInput> inputs, bool shows_progress) const {
    std::optional<OutputFile> file;
    if (arguments_.output) file.emplace(*arguments_.output);
    const bool is_npy = file && arguments_.output->ends_with(".npy");
    ProgressBar bar;
    for (std::size_t done = 0; done < inputs.size(); done += kBatch) {
      if (shows_progress && inputs.size() > kBatch)
        bar.show(static_cast<double>(done) / static_cast<double>(inputs.size()), fmt::format("{} texts", done));
      const auto batch = inputs.subspan(done, std::min(kBatch, inputs.size() - done));
      const Embeddings found = run_pooled(model_, batch, options_.dimensions);
      bar.erase();
      std::string text;
      if (is_npy && done == 0) {
        TensorSpec array{.dtype = "F32", .shape = {std::ssize(inputs)}};
        if (arguments_.task == EmbedTask::kEmbed) array.shape.push_back(static_cast<std::int64_t>(found.width));
        text = npy_header(array, 128);
      }
      if (is_npy) text.append(reinterpret_cast<const char*>(found.values.data()), found.values.size() * sizeof(float));
      for (std::size_t i = 0; !is_npy && i < batch.size(); ++i)
        text += line_for(batch[i], std::span(found.values).subspan(i * found.width, found.width));
      file ? file->append(std::as_bytes(std::span(text))) : write_output(text);
    }
    if (!file) return;
    file->commit();
    if (json_) write_report(Report::record().add("output", *arguments_.output).add("texts", inputs.size()), true);
  }

  const EmbedArguments& arguments_;
  const EmbedOptions& options_;
  std::optional<DocumentReader>& reader_;
  bool json_;
  Model model_;
  InputMaker maker_;
  std::vector<TokenId> query_;
  std::size_t texts_ = 0;
  std::size_t blank_ = 0;
  std::size_t truncated_ = 0;
};

void run_embed(const EmbedArguments& arguments, bool json) {
  if (arguments.text && arguments.input) throw UsageError("give TEXT or --input, not both");
  if (!arguments.text && !arguments.input && ::isatty(STDIN_FILENO) != 0)
    throw UsageError("give TEXT, --input FILE, or text through a pipe");
  EmbedOptions options = arguments.options;
  options.dimensions = arguments.dimensions.value_or(0);
  std::optional<DocumentReader> reader;
  if (!arguments.text) reader.emplace(arguments.input.value_or("-"), arguments.form, Prose::kLines);
  if (arguments.output) {
    if (reader) require_distinct(*arguments.output, arguments.input.value_or("-"));
    require_writable(*arguments.output);
  }
  EmbedJob(arguments, options, reader, json).run();
}

void add_embed_options(Command& command, EmbedArguments& arguments) {
  command.option("TEXT", arguments.text, "One text (default: the lines of standard input)")
      .option("--input", arguments.input, "Each line of a text file, or each record of JSON or CSV")
      .option("-o,--output", arguments.output, "Write to this file; a name that ends in .npy gets a NumPy array")
      .option("--prompt-name", arguments.options.prompt_name, "One of the model's prompts, such as query")
      .option("--prompt", arguments.options.prompt, "Any prompt, in place of the model's default")
      .flag("--truncate", arguments.options.truncate, "Cut texts that are longer than the model reads");
  add_text_form_options(command, arguments.form);
}

}  // namespace

void add_embed(Command& parent) {
  const auto arguments = std::make_shared<EmbedArguments>();
  Command command =
      parent.command("embed", "Print a vector for each text",
                     "strop embed sentence-transformers/all-MiniLM-L6-v2 --input lines.txt -o vectors.npy",
                     [arguments](bool json) { run_embed(*arguments, json); });
  add_model_arguments(command, arguments->model);
  add_embed_options(command, *arguments);
  command.option("--dimensions", arguments->dimensions, 1, std::numeric_limits<int>::max(),
                 "Shorter vectors, from a model that was trained for them");
}

void add_rerank(Command& parent) {
  const auto arguments = std::make_shared<EmbedArguments>();
  arguments->task = EmbedTask::kRerank;
  Command command =
      parent.command("rerank", "Print how well each text answers a query",
                     "strop rerank cross-encoder/ms-marco-MiniLM-L6-v2 \"How do I hone a razor?\" --input lines.txt",
                     [arguments](bool json) { run_embed(*arguments, json); });
  add_model_arguments(command, arguments->model);
  command.required("QUERY", arguments->query, "What the texts are scored against");
  add_embed_options(command, *arguments);
}

}  // namespace strop::cli
