#include "strop/lens.h"

#include <memory>

#include "base/atomic_file.h"
#include "base/error.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/shared_options.h"
#include "generate/model_state.h"
#include "lens/page.h"

namespace strop::cli {
namespace {

struct LensArguments {
  ModelArguments model;
  TextInput input;
  bool ids = false;
  std::string output;
  std::optional<std::string> title;
};

// Pages get passed on, so a path gives only its last part.
std::string title_of(const std::string& path_or_name) {
  std::error_code error;
  if (!std::filesystem::exists(path_or_name, error)) return path_or_name;
  const std::filesystem::path path = std::filesystem::absolute(path_or_name).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

void run_lens(const LensArguments& arguments, bool json) {
  if (arguments.output.empty()) throw UsageError("-o needs a file's name");
  const std::vector<std::string> texts = arguments.input.read(arguments.ids);
  if (texts.size() != 1) fail("the input has {} documents, and a page shows one. Give only that one", texts.size());
  if (const auto& file = arguments.input.file()) require_distinct(arguments.output, *file);
  require_lens_output(arguments.output);
  const Model model = load_model(arguments.model);
  const std::vector<TokenId> ids = arguments.ids ? parse_ids(texts[0]) : encode_prompt(model, texts[0]);
  const std::string title = arguments.title.value_or(title_of(arguments.model.path_or_name));
  const std::size_t bytes = lens_page(model, ids, {.title = title, .output = arguments.output}).size();
  write_report(Report::record()
                   .add("output", "page", arguments.output)
                   .add("tokens", "tokens", ids.size())
                   .add("bytes", "size", {bytes, Unit::kBytes}),
               json);
}

}  // namespace

void add_lens(Command& parent) {
  const auto arguments = std::make_shared<LensArguments>();
  Command command = parent.command("lens", "Write a page with a text's logit lens and each head's attention",
                                   "strop lens openai-community/gpt2 \"The Eiffel Tower is in\" -o page.html",
                                   [arguments](bool json) { run_lens(*arguments, json); });
  add_model_arguments(command, arguments->model);
  arguments->input.declare(command, "TEXT", "The text to look at");
  command.required("-o,--output", arguments->output, "The page to write; only an earlier page is replaced")
      .flag("--ids", arguments->ids, "TEXT is token ids, such as 15,7,42")
      .option("--title", arguments->title, "The page's heading (default: the model's name)");
}

}  // namespace strop::cli
