#include <memory>

#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/shared_options.h"
#include "formats/model_location.h"

namespace strop::cli {
namespace {

struct TokenizeArguments {
  std::string model;
  ModelChoice choice;
  TextInput input;
  bool no_special_tokens = false;
};

Report describe(const Tokenizer& tokenizer, const std::vector<TokenId>& ids) {
  Report tokens = Report::list();
  for (const TokenId id : ids) tokens.push(tokenizer.token(id));
  return Report::record().add("ids", Report::list(ids)).add("tokens", std::move(tokens));
}

void run_tokenize(const TokenizeArguments& arguments, bool json) {
  const std::vector<std::string> documents = arguments.input.read();
  const Tokenizer tokenizer(locate_tokenizer(arguments.model, arguments.choice));
  for (const std::string& document : documents) {
    const std::vector<TokenId> ids = tokenizer.encode(document, !arguments.no_special_tokens);
    write_output(json ? to_json(describe(tokenizer, ids)) : join_ids(ids) + "\n");
  }
}

}  // namespace

void add_tokenize(Command& parent) {
  const auto arguments = std::make_shared<TokenizeArguments>();
  Command command = parent.command("tokenize", "Print the token ids of a text",
                                   "strop tokenize openai-community/gpt2 \"Hello world\"",
                                   [arguments](bool json) { run_tokenize(*arguments, json); });
  command.required("MODEL", arguments->model, "A checkpoint folder, a tokenizer's or GGUF file, or a hub name");
  arguments->input.declare(command, "TEXT", "The text to encode");
  command.flag("--no-special-tokens", arguments->no_special_tokens, "Leave out tokens that the tokenizer adds, as BOS");
  add_choice_options(command, arguments->choice.revision, arguments->choice.adapter);
}

}  // namespace strop::cli
