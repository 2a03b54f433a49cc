#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "strop/error.h"
#include "strop/tokenizer.h"

namespace strop {

struct ChatMessage {
  std::string role;  ///< usually system, user or assistant
  std::string content;
};

/// A checkpoint's Jinja chat template, rendered as transformers renders it. Copies share state; all calls are
/// thread-safe. The text already holds its special tokens: encode it with `add_special_tokens = false`.
class ChatTemplate {
 public:
  /// Reads the template that lies beside the tokenizer; nothing if there is none. Throws Error for a damaged one.
  static std::optional<ChatTemplate> find(const Tokenizer& tokenizer);
  /// Throws Error if there is none.
  explicit ChatTemplate(const Tokenizer& tokenizer);

  /// Throws Error if the template refuses the messages, uses what is not supported, or passes a limit.
  std::string render(std::span<const ChatMessage> messages, bool add_generation_prompt = true) const;
  /// `variables` is a JSON object with "messages", and whatever else the template reads, such as
  /// "add_generation_prompt", "tools" or "enable_thinking".
  std::string render_json(std::string_view variables) const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace strop
