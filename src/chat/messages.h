#pragma once

#include <span>
#include <string>

#include "jinja/value.h"
#include "strop/chat.h"

// The variables of a chat template, as transformers hands them over.
namespace strop {

inline constexpr const char* kReasoningKeys[] = {"reasoning_content", "thinking", "reasoning"};

jinja::Value* member_of(jinja::Members& members, const char* key);
void put_member(jinja::Members& members, const char* key, jinja::Value value);

jinja::Members variables_for(std::span<const ChatMessage> messages, bool add_generation_prompt);

/// Checks the messages among the variables, and readies them for a template. In an assistant's message the
/// `reply_marks` count as the template's own text, since the model wrote them as tokens.
void prepare_messages(jinja::Members& variables, std::span<const std::string> reply_marks);

/// If the variables ask to continue the final message, tags its end and returns true. Call it after prepare_messages.
bool tag_final_message(jinja::Members& variables);
/// The rendered prompt up to that tag.
MixedText cut_at_tag(const MixedText& prompt);

}  // namespace strop
