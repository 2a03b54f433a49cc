#include "strop/chat.h"

#include <limits>
#include <utility>

#include "base/error.h"
#include "chat/reply_parser.h"
#include "chat/sampling_defaults.h"
#include "generate/model_state.h"
#include "generate/sampler.h"
#include "generate/stop_filter.h"
#include "tokenizer/control_tokens.h"

namespace strop {
namespace {

// Greedy decoding makes small chat models repeat themselves without end.
constexpr double kMildTemperature = 0.8;
constexpr int kAnswerTokens = 1024;

const Tokenizer& chat_tokenizer(const Model& model) {
  require_logits(model.state().graph());
  if (model.is_encoder_decoder()) fail("an encoder-decoder model cannot chat. Translate with it, or send a raw prompt");
  return model.tokenizer();
}

}  // namespace

struct ChatStream::State {
  Stream stream;
  std::shared_ptr<const ReplyMarks> marks{};
  std::unique_ptr<ReplyParser> parser{};         ///< null if all text is the answer
  StopFilter stops{std::vector<std::string>()};  ///< those that the stream was not given
  ChatPiece whole;
};

ChatStream::ChatStream(std::unique_ptr<State> state) : state_(std::move(state)) {}
ChatStream::ChatStream(Stream stream) : state_(std::make_unique<State>(State{.stream = std::move(stream)})) {}
ChatStream::ChatStream(ChatStream&&) noexcept = default;
ChatStream& ChatStream::operator=(ChatStream&&) noexcept = default;
ChatStream::~ChatStream() = default;

std::optional<ChatPiece> ChatStream::next(const Poll& poll) {
  State& state = *state_;
  if (state.stops.stopped()) return std::nullopt;
  const std::size_t known = generated().ids.size();
  const std::optional<std::string> text = state.stream.next(poll);
  if (!text) return std::nullopt;
  ChatPiece piece{.text = *text};
  if (state.parser) {
    const std::vector<TokenId>& ids = generated().ids;
    const bool ended = generated().finish_reason != FinishReason::kNone;
    piece = state.parser->push(ids.size() > known ? state.marks->with_mark(ids.back(), *text) : *text, ended);
    piece.text = state.stops.push(piece.text);
    if (ended || !piece.calls.empty()) piece.text += state.stops.finish();
    if (state.stops.stopped()) piece.calls.clear();
  }
  state.whole.reasoning += piece.reasoning;
  state.whole.text += piece.text;
  return piece;
}

const Generation& ChatStream::generated() const { return state_->stream.result(); }

ChatReply ChatStream::result() const {
  ChatReply reply{generated(), state_->whole.reasoning};
  reply.text = state_->whole.text;
  if (state_->parser && !state_->stops.stopped()) reply.tool_calls = state_->parser->calls();
  if (state_->stops.stopped()) reply.finish_reason = FinishReason::kStop;
  return reply;
}

struct Chat::State {
  State(Model served, ChatTemplate found)
      : model(std::move(served)),
        chat_template(std::move(found)),
        marks(std::make_shared<ReplyMarks>(chat_tokenizer(model))),
        formats{.reasoning = marks->reasoning()},
        end_of_turn(find_named_token(model.tokenizer(), "eos_token")),
        defaults(checkpoint_sampling(model.state().generation_config, kMildTemperature)) {
    if (const ToolFormat* format = chat_template.tool_format()) formats.tools = marks->resolved(*format);
    // Reasoning often takes thousands of tokens, and a limit would end it before any answer.
    defaults.max_tokens = formats.reasoning ? std::numeric_limits<int>::max() : kAnswerTokens;
  }

  ChatTemplate::Screen screen() const {
    return [this](std::string_view text) { refuse_oversized_prompt(model, text); };
  }

  Model model;
  ChatTemplate chat_template;
  std::shared_ptr<const ReplyMarks> marks;
  ReplyPlan::Formats formats;
  std::optional<TokenId> end_of_turn;
  GenerateOptions defaults;
};

Chat::Chat(const Model& model) : Chat(model, ChatTemplate(chat_tokenizer(model))) {}
Chat::Chat(Model model, ChatTemplate chat_template)
    : state_(std::make_shared<State>(std::move(model), std::move(chat_template))) {}

const GenerateOptions& Chat::defaults() const { return state_->defaults; }
const ChatTemplate& Chat::chat_template() const { return state_->chat_template; }

bool Chat::can_call_tools() const { return state_->formats.tools.has_value(); }

std::vector<TokenId> Chat::prompt(std::span<const ChatMessage> messages, const Poll& poll) const {
  return prompt(messages, ToolOptions(), poll);
}

std::vector<TokenId> Chat::prompt_json(std::string_view variables, const Poll& poll) const {
  return prompt_json(variables, ToolOptions(), poll);
}

std::vector<TokenId> Chat::prompt(std::span<const ChatMessage> messages, const ToolOptions& tools,
                                  const Poll& poll) const {
  return state_->chat_template.encode_with(messages, tools, poll, state_->screen());
}

std::vector<TokenId> Chat::prompt_json(std::string_view variables, const ToolOptions& tools, const Poll& poll) const {
  return state_->chat_template.encode_json_with(variables, tools, poll, state_->screen());
}

ChatStream Chat::stream(std::span<const TokenId> prompt, const GenerateOptions& options,
                        const ToolOptions& tools) const {
  check_options(options);
  const Model& model = state_->model;
  GenerateOptions settled = options;
  const auto stop_at = [&](std::optional<TokenId> id) {
    if (id && *id < model.vocab_size()) settled.stop_ids.push_back(*id);
  };
  stop_at(state_->end_of_turn);
  if (state_->formats.tools) stop_at(find_added_token(model.tokenizer(), state_->formats.tools->stop_token));
  auto parser = std::make_unique<ReplyParser>(*state_->marks, state_->formats, prompt, options, tools);
  settled.grammar = parser->grammar();
  if (!state_->formats.reasoning && tools.tools.empty()) parser.reset();
  std::vector<std::string> answer_stops;
  if (parser) answer_stops.swap(settled.stop);
  return ChatStream(
      std::make_unique<ChatStream::State>(ChatStream::State{.stream = model.stream(prompt, settled),
                                                            .marks = state_->marks,
                                                            .parser = std::move(parser),
                                                            .stops = StopFilter(std::move(answer_stops))}));
}

ChatReply Chat::reply(std::span<const TokenId> prompt, const GenerateOptions& options, const Poll& poll) const {
  return reply(prompt, options, ToolOptions(), poll);
}

ChatReply Chat::reply(std::span<const TokenId> prompt, const GenerateOptions& options, const ToolOptions& tools,
                      const Poll& poll) const {
  ChatStream running = stream(prompt, options, tools);
  while (running.next(poll)) {
  }
  return running.result();
}

}  // namespace strop
