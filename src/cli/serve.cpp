#include <fmt/ranges.h>

#include <cstdlib>
#include <memory>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/shared_options.h"
#include "cli/signals.h"
#include "cli/translate_options.h"
#include "serve/server.h"

namespace strop::cli {
namespace {

struct ServeArguments {
  ModelArguments model;
  std::vector<std::string> other_models;
  bool is_quiet = false;
  TranslateArguments translation;
  serve::Options server;
};

void announce(const serve::Server& server, const serve::Options& options, bool json) {
  std::vector<std::string> names;
  for (const std::string& model : options.models) names.push_back(serve::served_name(model));
  Report address = Report::record().add("url", server.url()).add("port", server.port());
  if (json) write_report(address.add("model", names.front()).add("models", Report::list(names)), true);
  write_note(fmt::format("serving {} at {}", fmt::join(names, ", "), server.url()));
}

void run_server(const ServeArguments& arguments, bool json) {
  serve::Options options = arguments.server;
  options.translation = arguments.translation.options();
  options.models = arguments.other_models;
  options.models.insert(options.models.begin(), arguments.model.path_or_name);
  options.loading = arguments.model.options;
  if (!arguments.is_quiet) options.log = write_note_without_waiting;
  if (const char* key = std::getenv("STROP_API_KEY"); key != nullptr && !options.api_key) options.api_key = key;
  try {
    serve::check_options(options);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  const CaughtSignals signals{SIGINT, SIGTERM};
  serve::Server server(options);
  if (const auto warning = serve::exposure_warning(server.address(), options))
    write_note("strop: warning: " + *warning);
  try {
    std::optional<Spinner> spinner(std::in_place, "loading");
    server.run(CaughtSignals::poll, [&] {
      spinner.reset();
      announce(server, options, json);
    });
  } catch (const Interrupted&) {
    write_note("stopped");
  }
}

}  // namespace

void add_serve(Command& parent) {
  const auto arguments = std::make_shared<ServeArguments>();
  serve::Options& server = arguments->server;
  Command command = parent.command("serve", "Answer OpenAI, LibreTranslate and Sugoi clients over HTTP",
                                   "strop serve HuggingFaceTB/SmolLM2-135M-Instruct -w q8 --port 8080",
                                   [arguments](bool json) { run_server(*arguments, json); });
  add_model_arguments(command, arguments->model);
  command.files("MORE", arguments->other_models, "Further models, which a request picks by name", "MODEL");
  add_draft_options(command, arguments->model.options);
  add_batching_options(command, arguments->model.options);
  command.option("--host", server.host, "The address to listen on")
      .option("--port", server.port, 0, 65535, "0: any that is free")
      .option("--api-key", server.api_key, "What clients must send (default: STROP_API_KEY, else none)")
      .option("--cors", server.origins, "Let web pages of this origin call, or all with '*'; may be repeated")
      .option("--allow-host", server.allowed_hosts,
              "Answer requests whose Host header has this name, such as a proxy's, or any with '*'; may be repeated")
      .option("--max-body", server.max_body_bytes, 1, 1 << 28, "Most bytes in a request's body")
      .option("--max-queue", server.max_queue, 0, 256, "Most requests that wait for the model")
      .option("--idle-timeout", server.idle_seconds, "Seconds that a silent or slow client is waited for")
      .flag("--quiet", arguments->is_quiet, "Do not log requests");
  arguments->translation.declare(command);
}

}  // namespace strop::cli
