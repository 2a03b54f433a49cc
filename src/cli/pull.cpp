#include <memory>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_options.h"
#include "runtime/open_model.h"

namespace strop::cli {
namespace {

// Opening it fetches exactly the files that running it would, and finds out whether it can run.
void pull(const ModelArguments& model, bool json) {
  const OpenedModel opened = open_model(model.path_or_name, model.options);
  const std::string path = opened.checkpoint.folder().string();
  if (!json) return write_output(path + "\n");
  write_report(
      Report::record().add("name", model.path_or_name).add("architecture", opened.graph.architecture).add("path", path),
      true);
}

}  // namespace

void add_pull(Command& parent) {
  const auto model = std::make_shared<ModelArguments>();
  Command command =
      parent.command("pull", "Download a model, check it, and print where it is",
                     "strop pull HuggingFaceTB/SmolLM2-135M-Instruct", [model](bool json) { pull(*model, json); });
  command.required("MODEL", model->path_or_name, "A hub name, such as owner/repo or owner/repo:Q4_K_M");
  add_choice_options(command, model->options.revision, model->options.adapter);
}

}  // namespace strop::cli
