#include <algorithm>
#include <limits>
#include <memory>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/thread_pool.h"
#include "chat/conversation.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/piped_text.h"
#include "cli/shared_options.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "generate/in_order.h"
#include "generate/model_state.h"
#include "generate/sampler.h"
#include "program/device_row.h"
#include "strop/device.h"
#include "strop/runtime.h"

namespace strop::cli {
namespace {

constexpr int kContinuationTokens = 64;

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
  bool raw = false;
  bool ids = false;
};

struct Statistics {
  double load_seconds = 0;
  std::size_t prompt_tokens = 0;
  double first_token_seconds = 0;
  std::vector<double> step_seconds;  ///< without the time spent writing, which a slow reader decides
};

// Runs the stream to its end, and writes text or ids as they come unless `quiet`.
void drain(ChatStream& stream, bool as_ids, bool quiet, Statistics& statistics) {
  std::size_t written = 0;
  bool is_reasoning = false;
  for (int step = 0;; ++step) {
    const double start = now_seconds();
    const std::optional<ChatPiece> piece = stream.next(CaughtSignals::poll);
    if (!piece) return;
    (step == 0 ? statistics.first_token_seconds : statistics.step_seconds.emplace_back()) = now_seconds() - start;
    if (quiet) continue;
    const std::vector<TokenId>& ids = stream.generated().ids;
    if (as_ids) {
      if (written < ids.size()) write_output(fmt::format("{}{}", written++ == 0 ? "" : " ", ids.back()));
      continue;
    }
    if (!piece->reasoning.empty()) write_reasoning(piece->reasoning);
    is_reasoning = is_reasoning || !piece->reasoning.empty();
    const bool reasoning_is_over = !piece->text.empty() || stream.generated().finish_reason != FinishReason::kNone;
    if (reasoning_is_over && std::exchange(is_reasoning, false)) write_reasoning("\n\n");
    write_output(piece->text);
  }
}

void report(const Arguments& arguments, const Model& model, const ChatReply& result, const Statistics& statistics,
            bool json) {
  const int threads = arguments.model.options.threads != 0 ? arguments.model.options.threads : default_threads();
  const DeviceRow& device = device_row(arguments.model.options.device);
  std::optional<double> rate;
  // Without the first step, which also packs exact weights, unless it is the only one. On CUDA that step packs
  // nothing, and computes several of the tokens after it.
  const auto steps =
      std::span(statistics.step_seconds).subspan(device.packs_late && statistics.step_seconds.size() > 1 ? 1 : 0);
  if (!steps.empty()) rate = static_cast<double>(steps.size()) / std::accumulate(steps.begin(), steps.end(), 0.0);
  const std::string drafts = result.drafted_tokens > 0 ? fmt::format(" | drafts: {} of {} accepted",
                                                                     result.accepted_tokens, result.drafted_tokens)
                                                       : "";
  // As text, because a 64-bit seed does not survive readers that hold JSON numbers as doubles.
  std::optional<std::string> seed;
  if (arguments.generate.temperature > 0 && arguments.generate.seed) seed = std::to_string(*arguments.generate.seed);
  if (json) {
    write_report(Report::record()
                     .add("text", result.text)
                     .add("reasoning", result.reasoning)
                     .add("ids", Report::list(result.ids))
                     .add("finish_reason", to_string(result.finish_reason))
                     .add("seed", seed)
                     .add("prompt_tokens", statistics.prompt_tokens)
                     .add("cached_tokens", result.cached_tokens)
                     .add("drafted_tokens", result.drafted_tokens)
                     .add("accepted_tokens", result.accepted_tokens)
                     .add("load_seconds", statistics.load_seconds)
                     .add("first_token_seconds", statistics.first_token_seconds)
                     .add("decode_tokens_per_second", rate)
                     .add("device", device.name)
                     .add("isa", isa())
                     .add("threads", threads),
                 true);
  } else {
    write_output("\n");
  }
  const std::string runner = device.label(threads);
  write_note(fmt::format(
      "{}, {} weights | load {:.2f} s | prompt {} tokens{}, {:.2f} s | output {} tokens{}"
      "{} | finish: {}{}",
      runner, model.state().graph().weights_name, statistics.load_seconds, statistics.prompt_tokens,
      result.cached_tokens > 0 ? fmt::format(" ({} cached)", result.cached_tokens) : "", statistics.first_token_seconds,
      result.ids.size(), rate ? fmt::format(", {:.1f} tokens/s", *rate) : "", drafts, to_string(result.finish_reason),
      seed ? " | seed " + *seed : ""));
}

void take_chat_turn(const Arguments& arguments, const Model& model, const Chat& chat, Conversation& conversation,
                    const std::string& message, Statistics statistics, bool json) {
  const std::vector<TokenId> ids = chat.prompt(conversation.with(message));
  if (std::ssize(ids) > model.context_length()) {
    fail("the chat has {} tokens, but the model's context holds {}. Type /clear to start again", ids.size(),
         model.context_length());
  }
  statistics.prompt_tokens = ids.size();
  ChatStream stream = chat.stream(ids, arguments.generate);
  try {
    drain(stream, false, json, statistics);
    report(arguments, model, stream.result(), statistics, json);
  } catch (const Interrupted&) {
    write_note("");
    if (stream.result().text.empty()) return;
  }
  conversation.add_turn(message, stream.result());
}

void converse(const Arguments& arguments, const Model& model, const Chat& chat, double load_seconds, bool json) {
  Conversation conversation(arguments.system);
  const CaughtSignals signals{SIGINT};
  write_note("Ctrl-C stops an answer, /clear forgets the chat, and Ctrl-D ends it.");
  for (;;) {
    try {
      const std::optional<std::string> message = read_message();
      if (!message) return write_note("");
      if (*message == "/clear") {
        conversation.clear();
      } else if (!message->empty()) {
        take_chat_turn(arguments, model, chat, conversation, *message, {.load_seconds = load_seconds}, json);
      }
    } catch (const Interrupted&) {
      write_note(" (Ctrl-D ends the chat)");
    } catch (const Error& error) {
      write_note(std::string("strop: ") + error.what());
    }
  }
}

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
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    try {
      Answer answer = answers.take();
      Statistics statistics{.load_seconds = load_seconds, .prompt_tokens = answer.prompt_tokens};
      drain(answer.stream, arguments.ids, json, statistics);
      // An answer that was computed beside others has no rate of its own.
      if (options.is_read_later && model.parallel() > 1) statistics.step_seconds.clear();
      report(arguments, model, answer.stream.result(), statistics, json);
      tokens += answer.stream.generated().ids.size();
    } catch (const Error& error) {
      if (prompts.size() == 1) throw;
      fail("prompt {} of {}: {}", i + 1, prompts.size(), error.what());
    }
  }
  if (prompts.size() <= 1) return;
  const double seconds = now_seconds() - start;
  write_note(fmt::format("{} prompts | output {} tokens in {:.2f} s, {:.1f} tokens/s", prompts.size(), tokens, seconds,
                         static_cast<double>(tokens) / seconds));
}

void execute(Arguments& arguments, bool json) {
  if (arguments.system && (arguments.raw || arguments.ids))
    throw UsageError("--system needs the chat template, which --raw and --ids turn off");
  settle_options(arguments, {.max_tokens = kContinuationTokens});
  const TextInput& input = arguments.input;
  const bool chats = input.is_terminal() && !arguments.raw && !arguments.ids;
  std::optional<PipedText> piped;
  if (input.argument() && input.file().value_or("-") == "-") piped.emplace(input.file().has_value());
  std::vector<std::string> prompts = chats || piped ? std::vector<std::string>() : input.read(arguments.ids);
  arguments.model.options.quick_start = !chats;
  const double start = now_seconds();
  const Model model(arguments.model.path_or_name, arguments.model.options);
  const std::optional<Chat> chat = find_chat(arguments, model);
  const double load_seconds = now_seconds() - start;
  if (chat) settle_options(arguments, chat->defaults());
  if (chats) {
    if (!chat) throw UsageError("the model has no chat template, so give PROMPT, --input FILE, or text through a pipe");
    return converse(arguments, model, *chat, load_seconds, json);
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
              "Most tokens to generate (default: 64; with a chat template 1024, or no limit if the model reasons)")
      .option("--min-tokens", generate.min_tokens, 0, kMost, "Ban stop tokens until this many are out")
      .option("--temperature", arguments->temperature,
              "0 always takes the likeliest token (default: 0; with a chat template the checkpoint's, or 0.8)")
      .option("--top-k", arguments->top_k, 0, kMost, "Sample from the N likeliest tokens; 0 is off")
      .option("--top-p", arguments->top_p, "Sample from the fewest tokens that reach probability X")
      .option("--min-p", arguments->min_p, "Sample from tokens at least X times as likely as the best")
      .option("--repetition-penalty", generate.repetition_penalty, "Above 1, discourage tokens already seen")
      .option("--seed", generate.seed, "Makes sampling repeatable (default: a fresh one)")
      .option("--stop", generate.stop, "End the output before this text; may be repeated")
      .option("--system", arguments->system, "A system message for the chat template")
      .flag("--raw", arguments->raw, "Send the prompt as it is, without the chat template")
      .flag("--ids", arguments->ids, "The prompt and the output are token ids; needs no tokenizer");
}

}  // namespace strop::cli
