#include "chat/conversation.h"

namespace strop {

Conversation::Conversation(Tokenizer tokenizer, ChatTemplate chat_template, const std::optional<std::string>& system)
    : tokenizer_(std::move(tokenizer)), template_(std::move(chat_template)) {
  if (system) messages_.push_back({"system", *system});
}

std::vector<TokenId> Conversation::prompt_for(const std::string& message) const {
  std::vector<ChatMessage> messages = messages_;
  messages.push_back({"user", message});
  // The template writes the BOS token, if the model wants one.
  return tokenizer_.encode(template_.render(messages), false);
}

void Conversation::add_turn(const std::string& message, const std::string& answer) {
  messages_.push_back({"user", message});
  messages_.push_back({"assistant", answer});
}

void Conversation::clear() {
  std::erase_if(messages_, [](const ChatMessage& message) { return message.role != "system"; });
}

}  // namespace strop
