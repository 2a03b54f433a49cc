#pragma once

#include "strop/chat.h"

namespace strop::cli {

/// What the command line chose. `/set` changes it during the chat.
struct ChatSettings {
  LoadOptions loading;
  GenerateOptions generate;
  std::optional<std::string> system;
  bool shows_statistics = false;
  bool json = false;
  double load_seconds = 0;
};

/// Chats on the terminal until the user ends it.
void converse(const Model& model, const Chat& chat, ChatSettings settings);

}  // namespace strop::cli
