#pragma once

#include <vector>

#include "strop/chat.h"

namespace strop {

/// The messages of a chat so far. Each prompt is rendered whole, because templates rewrite earlier turns; the
/// decoder finds what it has computed already.
class Conversation {
 public:
  Conversation(Tokenizer tokenizer, ChatTemplate chat_template, const std::optional<std::string>& system);

  /// The ids that ask for the answer to one more message.
  std::vector<TokenId> prompt_for(const std::string& message) const;
  void add_turn(const std::string& message, const std::string& answer);
  /// Keeps the system message.
  void clear();

 private:
  Tokenizer tokenizer_;
  ChatTemplate template_;
  std::vector<ChatMessage> messages_;
};

}  // namespace strop
