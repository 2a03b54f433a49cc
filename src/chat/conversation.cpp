#include "chat/conversation.h"

namespace strop {

Conversation::Conversation(const std::optional<std::string>& system) {
  if (system) messages_.push_back({"system", *system});
}

std::vector<ChatMessage> Conversation::with(const std::string& message) const {
  std::vector<ChatMessage> messages = messages_;
  messages.push_back({"user", message});
  return messages;
}

void Conversation::add_turn(const std::string& message, const ChatReply& reply) {
  messages_.push_back({"user", message});
  messages_.push_back({"assistant", reply.text, reply.reasoning});
}

void Conversation::clear() {
  std::erase_if(messages_, [](const ChatMessage& message) { return message.role != "system"; });
}

}  // namespace strop
