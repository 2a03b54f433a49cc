#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace strop {

/// How to find the documents in a file: the values of --format and --field.
struct TextForm {
  std::string format = "auto";  ///< text, json, jsonl, csv, tsv, or auto: by the name and the content
  /// A JSON key, a column's name, or its number in a table with no header. Empty: "text", else "input_ids".
  std::string field;
  /// A list of messages is a document too, and "messages" is the last field to be tried.
  bool takes_chats = false;
};

/// Text, token ids or a conversation.
struct Document {
  std::string text;
  std::vector<std::int32_t> ids;
  bool continues = false;   ///< this is a part of a long text, and the next part follows
  std::string chat_json{};  ///< an object with "messages", and with "tools" if the record has any

  bool operator==(const Document&) const = default;
};

}  // namespace strop
