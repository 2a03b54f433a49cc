#include <cstdlib>
#include <filesystem>
#include <memory>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_options.h"
#include "cli/signals.h"
#include "cli/translate_options.h"
#include "serve/server.h"

namespace strop::cli {
namespace {

struct ServeArguments {
  ModelArguments model;
  TranslateArguments translation;
  serve::Options server;
};

// A hub name is public, but of a folder's path clients see only the last part.
std::string served_name(const std::string& path_or_name) {
  std::error_code ignored;
  if (!std::filesystem::exists(path_or_name, ignored)) return path_or_name;
  const std::filesystem::path path = std::filesystem::absolute(path_or_name).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename().string();
}

void run_server(const ServeArguments& arguments, bool json) {
  serve::Options options = arguments.server;
  options.translation = arguments.translation.options();
  options.name = served_name(arguments.model.path_or_name);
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
    const Model model(arguments.model.path_or_name, arguments.model.options, CaughtSignals::poll);
    server.run(model, CaughtSignals::poll, [&] {
      if (json)
        write_report(Report::record().add("url", server.url()).add("port", server.port()).add("model", options.name),
                     true);
      write_note("serving " + options.name + " at " + server.url());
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
      .option("--idle-timeout", server.idle_seconds, "Seconds that a silent or slow client is waited for");
  arguments->translation.declare(command);
}

}  // namespace strop::cli
