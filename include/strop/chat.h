#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strop/error.h"
#include "strop/model.h"
#include "strop/tokenizer.h"

namespace strop {

/// A function that a model may call.
struct Tool {
  std::string name;  ///< at most 128 of the characters A-Z, a-z, 0-9, "_", "-", "." and ":"
  std::string description{};
  std::string parameters{};  ///< a JSON Schema of an object, as JSON text; empty if it takes none
  bool is_strict = true;     ///< false leaves to the model a keyword that cannot be enforced, instead of refusing it
};

enum class ToolChoice {
  kAuto,      ///< the model decides
  kNone,      ///< it sees the tools, but must answer in text
  kRequired,  ///< it must call one
};

/// The tools of one reply, and how they may be used.
struct ToolOptions {
  std::vector<Tool> tools;
  ToolChoice choice = ToolChoice::kAuto;
  std::string only{};       ///< if not empty, the model must make one call, of the tool that has this name
  bool is_parallel = true;  ///< whether a reply may hold several calls
};

/// Reads a JSON list of tools in OpenAI's form, with or without the wrapping "function", or in Anthropic's. The
/// properties of their schemas keep their order. Throws Error for anything else.
std::vector<Tool> tools_from_json(std::string_view list);

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  ///< a JSON object, as text
};

struct ChatMessage {
  std::string role;  ///< usually system, user, assistant or tool
  std::string content;
  std::string reasoning{};  ///< what an assistant thought before this answer; the template decides whether it is kept
  std::vector<ToolCall> tool_calls{};  ///< an assistant's
  std::string tool_call_id{};          ///< of the call whose result a tool's message holds
};

struct ToolFormat;

/// A checkpoint's Jinja chat template, rendered as transformers renders it. Copies share state; all calls are
/// thread-safe. Each throws Error if the template refuses the messages, uses what is not supported, or passes a limit.
class ChatTemplate {
 public:
  /// Sees a prompt's text before it is tokenised, and may throw to refuse it.
  using Screen = std::function<void(std::string_view text)>;

  /// Reads the template that lies beside the tokenizer; nothing if there is none. Throws Error for a damaged one.
  static std::optional<ChatTemplate> find(const Tokenizer& tokenizer);
  /// Throws Error if there is none.
  explicit ChatTemplate(const Tokenizer& tokenizer);

  /// The prompt's ids. Only the template can write a control token: one that a message spells out stays text.
  std::vector<TokenId> encode(std::span<const ChatMessage> messages, bool add_generation_prompt = true,
                              const Poll& poll = {}, const Screen& screen = {}) const;
  /// `variables` is a JSON object with "messages", and whatever else the template reads, such as
  /// "add_generation_prompt", "tools" or "enable_thinking". All of its strings stay text. With
  /// "continue_final_message" the prompt ends inside the last message.
  std::vector<TokenId> encode_json(std::string_view variables, const Poll& poll = {}, const Screen& screen = {}) const;

  /// The same prompts as text, in which the template's tokens can no longer be told from a message's.
  std::string render(std::span<const ChatMessage> messages, bool add_generation_prompt = true) const;
  std::string render_json(std::string_view variables) const;

 private:
  friend class Chat;
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  const ToolFormat* tool_format() const;
  std::vector<TokenId> encode_with(std::span<const ChatMessage> messages, const ToolOptions& tools, const Poll& poll,
                                   const Screen& screen) const;
  std::vector<TokenId> encode_json_with(std::string_view variables, const ToolOptions& tools, const Poll& poll,
                                        const Screen& screen) const;

  std::shared_ptr<const State> state_;
};

/// What one token adds to a call. A call's first piece has its id and whole name, and the later ones have neither.
struct ToolCallPiece {
  int index = 0;  ///< calls are counted from 0, and one ends before the next begins
  std::string id{};
  std::string name{};
  std::string arguments{};  ///< the next part of their JSON text
};

/// What one token adds to a reply, in this order. Any part may be empty.
struct ChatPiece {
  std::string reasoning;
  std::string text;
  std::vector<ToolCallPiece> calls{};
};

/// Here `text` is the answer alone. `ids` and `logprobs` cover the reasoning, the calls and their marks too.
struct ChatReply : Generation {
  std::string reasoning;
  std::vector<ToolCall> tool_calls{};  ///< without one that the token limit or the context cut short
};

/// A reply in progress, for one thread at a time.
class ChatStream {
 public:
  struct State;
  explicit ChatStream(std::unique_ptr<State> state);
  /// Passes all of a plain stream's text on as the answer.
  explicit ChatStream(Stream stream);
  ChatStream(ChatStream&&) noexcept;
  ChatStream& operator=(ChatStream&&) noexcept;
  ~ChatStream();

  /// Takes one token. Returns nothing once the reply has ended.
  std::optional<ChatPiece> next(const Poll& poll = {});
  /// The tokens so far, with their text unsplit.
  const Generation& generated() const;
  /// A copy of everything so far.
  ChatReply result() const;

 private:
  std::unique_ptr<State> state_;
};

/// Answers messages with a model. It keeps no history. Copies share state; all calls are thread-safe.
class Chat {
 public:
  /// Throws Error if the model has no chat template.
  explicit Chat(const Model& model);
  Chat(Model model, ChatTemplate chat_template);

  /// The options to start from: the checkpoint's way of sampling or else a temperature of 0.8, and room for an answer.
  const GenerateOptions& defaults() const;
  const ChatTemplate& chat_template() const;

  /// As ChatTemplate's encode and encode_json, but a text far past the context is refused before it is tokenised whole.
  std::vector<TokenId> prompt(std::span<const ChatMessage> messages, const Poll& poll = {}) const;
  std::vector<TokenId> prompt_json(std::string_view variables, const Poll& poll = {}) const;
  /// The same, with tools for the model to see. Throws Error if it has no known format for calling them.
  std::vector<TokenId> prompt(std::span<const ChatMessage> messages, const ToolOptions& tools,
                              const Poll& poll = {}) const;
  /// The messages may be as OpenAI's protocol has them: a call's arguments as JSON text, and a null content.
  std::vector<TokenId> prompt_json(std::string_view variables, const ToolOptions& tools, const Poll& poll = {}) const;
  bool can_call_tools() const;

  /// The reply also ends at the tokenizer's eos_token. Stop strings, or a schema or a regex, apply to the answer, not
  /// to the reasoning or the calls. `tools` are those that the prompt was made with. Bad ones are an Error, before any
  /// work.
  ChatStream stream(std::span<const TokenId> prompt, const GenerateOptions& options,
                    const ToolOptions& tools = {}) const;
  ChatReply reply(std::span<const TokenId> prompt, const GenerateOptions& options, const Poll& poll = {}) const;
  ChatReply reply(std::span<const TokenId> prompt, const GenerateOptions& options, const ToolOptions& tools,
                  const Poll& poll = {}) const;
  ChatReply reply(std::span<const ChatMessage> messages) const { return reply(prompt(messages), defaults()); }

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace strop
