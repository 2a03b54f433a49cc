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
  /// Each is a message and its answer.
  std::size_t turns() const { return messages_.size() / 2; }
  void set_system(const std::optional<std::string>& system) { system_ = system; }
  /// These two keep the system message.
  void drop_oldest(std::size_t turns);
  void clear();

 private:
  std::optional<std::string> system_;
  std::vector<ChatMessage> messages_;
};

}  // namespace strop
