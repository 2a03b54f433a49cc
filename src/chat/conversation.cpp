#include "chat/conversation.h"

namespace strop {

Conversation::Conversation(const std::optional<std::string>& system) : system_(system) {}

std::vector<ChatMessage> Conversation::with(const std::string& message) const {
  std::vector<ChatMessage> messages = messages_;
  if (system_) messages.insert(messages.begin(), {"system", *system_});
  messages.push_back({"user", message});
  return messages;
}

void Conversation::add_turn(const std::string& message, const ChatReply& reply) {
  messages_.push_back({"user", message});
  messages_.push_back({"assistant", reply.text, reply.reasoning});
}

void Conversation::drop_oldest(std::size_t turns) {
  messages_.erase(messages_.begin(), messages_.begin() + 2 * static_cast<std::ptrdiff_t>(turns));
}

void Conversation::clear() { messages_.clear(); }

}  // namespace strop
