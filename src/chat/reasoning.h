#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "strop/chat.h"

namespace strop {

/// How a family of models marks its reasoning. Both marks are added tokens, special or not.
struct ReasoningFormat {
  std::string_view open;
  std::string_view label;  ///< text that follows the opening mark and is no part of the reasoning
  std::string_view close;
};

inline constexpr ReasoningFormat kReasoningFormats[] = {
    {.open = "<|channel>", .label = "thought\n", .close = "<channel|>"},  // Gemma 4
    {.open = "<think>", .close = "</think>"},                             // Qwen3, SmolLM3, DeepSeek-R1
    {.open = "[THINK]", .close = "[/THINK]"},                             // Magistral
};

/// Sorts a reply's text into reasoning and answer as its tokens come. It has state: copy a fresh one for each reply.
class ReasoningSplitter {
 public:
  /// Nothing if the tokenizer has the marks of no format.
  static std::optional<ReasoningSplitter> find(const Tokenizer& tokenizer);

  /// A template or a message to be continued may have opened the reasoning already.
  void continue_from(std::span<const TokenId> prompt);
  /// `text` came with the token `id`, or without a token.
  ChatPiece push(std::optional<TokenId> id, std::string_view text);
  /// Adds what was still held back to the reply's last piece.
  void finish(ChatPiece& piece);

 private:
  enum class Place {
    kBeforeAnything,  ///< white space waits, since it belongs to the answer only if no reasoning follows
    kInLabel,
    kBeforeReasoning,
    kInReasoning,  ///< white space waits, since it is dropped at the end
    kBeforeAnswer,
    kInAnswer,
  };

  ReasoningSplitter(Tokenizer tokenizer, const ReasoningFormat& format, TokenId open, TokenId close);
  bool is_reasoning() const { return place_ >= Place::kInLabel && place_ <= Place::kInReasoning; }
  void add_text(std::string_view text, ChatPiece& piece);

  Tokenizer tokenizer_;
  ReasoningFormat format_;
  TokenId open_;
  TokenId close_;
  Place place_ = Place::kBeforeAnything;
  std::string held_;
};

}  // namespace strop
