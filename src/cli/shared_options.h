#pragma once

#include "cli/command.h"
#include "measure/timing.h"
#include "strop/model.h"

namespace strop::cli {

struct ModelArguments {
  std::string path_or_name;
  LoadOptions options;
};

/// Shows on a terminal that it is at work.
Model load_model(const ModelArguments& model);

/// MODEL, and the options of every command that loads one.
void add_model_arguments(Command& command, ModelArguments& model);
/// --device and --no-graphs.
void add_backend_options(Command& command, LoadOptions& options);
/// --revision and --adapter.
void add_choice_options(Command& command, std::string& revision, std::string& adapter);
void add_device_option(Command& command, std::string& device);
/// For the commands that generate.
void add_draft_options(Command& command, LoadOptions& options);
void add_batching_options(Command& command, LoadOptions& options);
void add_threads_option(Command& command, int& threads);
void add_timing_options(Command& command, TimingPlan& plan);

}  // namespace strop::cli
