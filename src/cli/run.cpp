#include <algorithm>
#include <limits>
#include <memory>

#include "base/error.h"
#include "base/system.h"
#include "chat/conversation.h"
#include "cli/answer.h"
#include "cli/chat.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/piped_text.h"
#include "cli/shared_options.h"
#include "generate/continuation.h"
#include "generate/in_order.h"
#include "generate/model_state.h"
#include "generate/sampler.h"
#include "grammar/answer_shape.h"
#include "runtime/steering.h"
#include "text/text_file.h"

namespace strop::cli {
namespace {

constexpr int kContinuationTokens = 64;
constexpr int kShapedTokens = 1024;

struct Arguments {
  ModelArguments model;
  TextInput input;
  GenerateOptions generate;
  // What these leave unset depends on the model.
  std::optional<int> max_tokens;
  std::optional<double> temperature;
  std::optional<int> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::optional<std::string> system;
  std::optional<std::string> schema_file;
  std::vector<std::string> steering;
  std::optional<double> steering_scale;
  bool raw = false;
  bool ids = false;
  bool shows_statistics = false;
};

// Nothing if prompts go to the model as they are.
std::optional<Chat> find_chat(const Arguments& arguments, const Model& model) {
  if (arguments.system) return Chat(model);
  if (arguments.raw || arguments.ids || model.is_encoder_decoder()) return std::nullopt;
  const std::optional<ChatTemplate> found = ChatTemplate::find(model.tokenizer());
  if (!found) return std::nullopt;
  return Chat(model, *found);
}

// Fills in what the command line left unset.
void settle_options(Arguments& arguments, const GenerateOptions& defaults) {
  GenerateOptions& generate = arguments.generate;
  generate.max_tokens = arguments.max_tokens.value_or(std::max(defaults.max_tokens, generate.min_tokens));
  generate.temperature = arguments.temperature.value_or(defaults.temperature);
  generate.top_k = arguments.top_k.value_or(defaults.top_k);
  generate.top_p = arguments.top_p.value_or(defaults.top_p);
  generate.min_p = arguments.min_p.value_or(defaults.min_p);
  try {
    check_options(generate);
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
  // Chosen here, so that it can be shown and the run repeated.
  if (!generate.seed) generate.seed = fresh_seed();
}

struct Answer {
  ChatStream stream;
  std::size_t prompt_tokens;
};

// Several prompts are computed side by side, and written in order.
void answer_all(const Arguments& arguments, const Model& model, const std::optional<Chat>& chat,
                std::span<const std::string> prompts, double load_seconds, bool json) {
  GenerateOptions options = arguments.generate;
  options.is_read_later = prompts.size() > 1;
  InOrder<Answer> answers(prompts.size(), [&](std::size_t i) {
    // A template would refuse such a text only for its size.
    if (chat) refuse_oversized_prompt(model, prompts[i]);
    const std::vector<TokenId> ids = arguments.ids ? parse_ids(prompts[i])
                                     : chat        ? chat->prompt(Conversation(arguments.system).with(prompts[i]))
                                                   : encode_prompt(model, prompts[i]);
    return Answer{chat ? chat->stream(ids, options) : ChatStream(model.stream(ids, options)), ids.size()};
  });
  const double start = now_seconds();
  std::size_t tokens = 0;
  std::size_t cut_short = 0;
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    try {
      Answer answer = answers.take();
      Statistics statistics{.load_seconds = load_seconds, .prompt_tokens = answer.prompt_tokens};
      drain(answer.stream,
            json            ? Shown::kNothing
            : arguments.ids ? Shown::kIds
                            : Shown::kText,
            arguments.model.options, statistics);
      // An answer that was computed beside others has no rate of its own.
      if (options.is_read_later && model.parallel() > 1) statistics.step_seconds.clear();
      const AnswerSummary summary =
          summarize(model, arguments.model.options, options, answer.stream.result(), statistics);
      json ? write_report(summary.record, true) : write_output("\n");
      write_note(summary.line);
      tokens += answer.stream.generated().ids.size();
      if (has_shape(options) && answer.stream.generated().finish_reason != FinishReason::kStop) ++cut_short;
    } catch (const Error& error) {
      if (prompts.size() == 1) throw;
      fail("prompt {} of {}: {}", i + 1, prompts.size(), error.what());
    }
  }
  // With --json, each record has its finish reason.
  if (cut_short > 0 && !json) {
    fail("{} cut short by the token limit or the context, before the {} was satisfied. Raise --max-tokens",
         prompts.size() == 1 ? "the output was" : fmt::format("{} of {} outputs were", cut_short, prompts.size()),
         options.schema ? "schema" : "regex");
  }
  if (prompts.size() <= 1) return;
  const double seconds = now_seconds() - start;
  write_note(fmt::format("{} prompts | output {} tokens in {:.2f} s, {:.1f} tokens/s", prompts.size(), tokens, seconds,
                         static_cast<double>(tokens) / seconds));
}

void execute(Arguments& arguments, bool json) {
  if (arguments.system && (arguments.raw || arguments.ids))
    throw UsageError("--system needs the chat template, which --raw and --ids turn off");
  GenerateOptions& generate = arguments.generate;
  if (arguments.steering_scale && arguments.steering.empty()) throw UsageError("--steer-scale needs --steer");
  for (const std::string& source : arguments.steering)
    std::ranges::move(steering_edits(source, arguments.steering_scale.value_or(1)), std::back_inserter(generate.edits));
  if (arguments.schema_file) generate.schema = read_text(*arguments.schema_file);
  settle_options(arguments, {.max_tokens = has_shape(generate) ? kShapedTokens : kContinuationTokens});
  if (has_shape(generate)) answer_grammar(generate);  // a mistake shows before the model is loaded
  const TextInput& input = arguments.input;
  const bool chats = input.is_terminal() && !arguments.raw && !arguments.ids;
  std::optional<PipedText> piped;
  if (input.argument() && input.file().value_or("-") == "-") piped.emplace(input.file().has_value());
  std::vector<std::string> prompts = chats || piped ? std::vector<std::string>() : input.read(arguments.ids);
  arguments.model.options.quick_start = !chats;
  const double start = now_seconds();
  const Model model = load_model(arguments.model);
  const std::optional<Chat> chat = find_chat(arguments, model);
  const double load_seconds = now_seconds() - start;
  if (chat) settle_options(arguments, chat->defaults());
  if (chats) {
    bind_edits(model.state(), std::vector<TokenId>{0}, generate);  // a mistake shows before the first message
    if (!chat) throw UsageError("the model has no chat template, so give PROMPT, --input FILE, or text through a pipe");
    return converse(model, *chat,
                    {.loading = arguments.model.options,
                     .generate = arguments.generate,
                     .system = arguments.system,
                     .shows_statistics = arguments.shows_statistics,
                     .json = json,
                     .load_seconds = load_seconds});
  }
  if (piped) prompts = {piped->before(*input.argument())};
  answer_all(arguments, model, chat, prompts, load_seconds, json);
  if (piped) piped->refuse_late_text();
}

}  // namespace

void add_run(Command& parent) {
  constexpr int kMost = std::numeric_limits<int>::max();
  const auto arguments = std::make_shared<Arguments>();
  GenerateOptions& generate = arguments->generate;
  Command command =
      parent.command("run", "Answer or continue a prompt; on a terminal without one, chat",
                     "strop run HuggingFaceTB/SmolLM2-135M-Instruct \"What is a razor?\" --temperature 0.3",
                     [arguments](bool json) { execute(*arguments, json); });
  add_model_arguments(command, arguments->model);
  add_draft_options(command, arguments->model.options);
  add_batching_options(command, arguments->model.options);
  arguments->input.declare(command, "PROMPT",
                           "The message to answer, or the text to continue; piped text goes before it");
  command
      .option("-n,--max-tokens", arguments->max_tokens, 0, kMost,
              "Most tokens to generate (default: 64; with a chat template, schema or regex 1024, or no limit if the "
              "model reasons)")
      .option("--min-tokens", generate.min_tokens, 0, kMost, "Ban stop tokens until this many are out")
      .option("--temperature", arguments->temperature,
              "0 always takes the likeliest token (default: 0; with a chat template the checkpoint's, or 0.8)")
      .option("--top-k", arguments->top_k, 0, kMost, "Sample from the N likeliest tokens; 0 is off")
      .option("--top-p", arguments->top_p, "Sample from the fewest tokens that reach probability X")
      .option("--min-p", arguments->min_p, "Sample from tokens at least X times as likely as the best")
      .option("--repetition-penalty", generate.repetition_penalty, "Above 1, discourage tokens already seen")
      .option("--seed", generate.seed, "Makes sampling repeatable (default: a fresh one)")
      .option("--stop", generate.stop, "End the output before this text; may be repeated")
      .option("--schema", arguments->schema_file, "A file with a JSON Schema that the output must satisfy")
      .option("--regex", generate.regex, "A regular expression that the whole output must match")
      .option("--steer", arguments->steering,
              "Add a vector to a tap at every token: TAP=FILE, or a FILE that names its taps; may be repeated")
      .option("--steer-scale", arguments->steering_scale, "Multiply the steering vectors by X (default: 1)")
      .option("--system", arguments->system, "A system message for the chat template")
      .flag("--stats", arguments->shows_statistics, "In a chat, show the statistics after each answer")
      .flag("--raw", arguments->raw, "Send the prompt as it is, without the chat template")
      .flag("--ids", arguments->ids, "The prompt and the output are token ids; needs no tokenizer");
}

}  // namespace strop::cli
