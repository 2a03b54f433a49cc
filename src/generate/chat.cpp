#include "strop/chat.h"

#include <limits>
#include <utility>

#include "base/error.h"
#include "chat/reasoning.h"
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
  std::optional<ReasoningSplitter> splitter;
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
  if (state.splitter) {
    const std::vector<TokenId>& ids = generated().ids;
    const bool ended = generated().finish_reason != FinishReason::kNone;
    piece = state.splitter->push(ids.size() > known ? std::optional(ids.back()) : std::nullopt, *text);
    if (ended) state.splitter->finish(piece);
    piece.text = state.stops.push(piece.text);
    if (ended) piece.text += state.stops.finish();
  }
  state.whole.reasoning += piece.reasoning;
  state.whole.text += piece.text;
  return piece;
}

const Generation& ChatStream::generated() const { return state_->stream.result(); }

ChatReply ChatStream::result() const {
  ChatReply reply{generated(), state_->whole.reasoning};
  reply.text = state_->whole.text;
  if (state_->stops.stopped()) reply.finish_reason = FinishReason::kStop;
  return reply;
}

struct Chat::State {
  State(Model served, ChatTemplate found)
      : model(std::move(served)),
        chat_template(std::move(found)),
        splitter(ReasoningSplitter::find(chat_tokenizer(model))),
        end_of_turn(find_named_token(model.tokenizer(), "eos_token")),
        defaults(checkpoint_sampling(model.tokenizer(), kMildTemperature)) {
    // Reasoning often takes thousands of tokens, and a limit would end it before any answer.
    defaults.max_tokens = splitter ? std::numeric_limits<int>::max() : kAnswerTokens;
  }

  ChatTemplate::Screen screen() const {
    return [this](std::string_view text) { refuse_oversized_prompt(model, text); };
  }

  Model model;
  ChatTemplate chat_template;
  std::optional<ReasoningSplitter> splitter;
  std::optional<TokenId> end_of_turn;
  GenerateOptions defaults;
};

Chat::Chat(const Model& model) : Chat(model, ChatTemplate(chat_tokenizer(model))) {}
Chat::Chat(Model model, ChatTemplate chat_template)
    : state_(std::make_shared<State>(std::move(model), std::move(chat_template))) {}

const GenerateOptions& Chat::defaults() const { return state_->defaults; }
const ChatTemplate& Chat::chat_template() const { return state_->chat_template; }

std::vector<TokenId> Chat::prompt(std::span<const ChatMessage> messages, const Poll& poll) const {
  return state_->chat_template.encode(messages, true, poll, state_->screen());
}

std::vector<TokenId> Chat::prompt_json(std::string_view variables, const Poll& poll) const {
  return state_->chat_template.encode_json(variables, poll, state_->screen());
}

ChatStream Chat::stream(std::span<const TokenId> prompt, const GenerateOptions& options) const {
  check_options(options);
  GenerateOptions settled = options;
  if (state_->end_of_turn && *state_->end_of_turn < state_->model.vocab_size()) {
    settled.stop_ids.push_back(*state_->end_of_turn);
  }
  std::vector<std::string> answer_stops;
  if (state_->splitter) answer_stops.swap(settled.stop);
  ChatStream::State state{.stream = state_->model.stream(prompt, settled),
                          .splitter = state_->splitter,
                          .stops = StopFilter(std::move(answer_stops))};
  if (state.splitter) state.splitter->continue_from(prompt);
  return ChatStream(std::make_unique<ChatStream::State>(std::move(state)));
}

ChatReply Chat::reply(std::span<const TokenId> prompt, const GenerateOptions& options, const Poll& poll) const {
  ChatStream running = stream(prompt, options);
  while (running.next(poll)) {
  }
  return running.result();
}

}  // namespace strop
