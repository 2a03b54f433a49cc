#include <memory>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_options.h"
#include "quantize/inspection.h"

namespace strop::cli {

void add_inspect(Command& parent) {
  const auto model = std::make_shared<ModelArguments>();
  Command command = parent.command(
      "inspect", "Check a checkpoint and show its architecture and sizes", "strop inspect openai-community/gpt2 -w q4",
      [model](bool json) { write_report(inspect_model(model->path_or_name, model->options), json); });
  add_model_arguments(command, *model);
}

}  // namespace strop::cli
