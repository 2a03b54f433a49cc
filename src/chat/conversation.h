#pragma once

#include <vector>

#include "strop/chat.h"

namespace strop {

/// The messages of a chat so far. Each prompt is rendered whole, because templates rewrite earlier turns; the
/// model finds what it has computed already.
class Conversation {
 public:
  explicit Conversation(const std::optional<std::string>& system);

  /// The messages so far, and one more of the user's.
  std::vector<ChatMessage> with(const std::string& message) const;
  void add_turn(const std::string& message, const ChatReply& reply);
  /// Keeps the system message.
  void clear();

 private:
  std::vector<ChatMessage> messages_;
};

}  // namespace strop
