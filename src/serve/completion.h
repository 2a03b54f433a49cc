#pragma once

#include "base/json.h"
#include "serve/served_model.h"

// The one request that every protocol's request for text becomes.
namespace strop::serve {

struct Completion {
  GenerateOptions options;
  ToolOptions tools;
  int choices_per_prompt = 1;
  bool is_chat = false;
  bool names_its_stop = false;                ///< asks for Outcome::stop_string
  std::vector<std::vector<TokenId>> prompts;  ///< for a language model
  std::vector<std::string> echoes;            ///< if a choice is to begin with its prompt, the text of each
  std::vector<std::string> sources;           ///< for a translation model
};

struct Turn {
  ChatMessage message;
  std::string name{};  ///< of whoever speaks
};

/// A chat before its template is applied.
struct Dialogue {
  /// Joins the text to the last turn if that has the same role, as many templates demand.
  ChatMessage& say(const std::string& role, std::string_view text);

  std::vector<Turn> turns;
  std::optional<std::string> reasoning_effort;  ///< as read_effort gives it
  std::optional<bool> thinks;                   ///< none leaves it to the effort, or else to the template
  bool continues_last_turn = false;
  Json variables;  ///< for the template, in place of those that follow from the above
};

/// "none", "low", "medium" or "high", which are those that templates know.
std::optional<std::string> read_effort(const Json& effort);

/// Makes the dialogue the completion's prompt, or its last user message the text to translate. The completion's tools
/// must be set.
void add_dialogue(const ServedModel& served, const Dialogue& dialogue, Completion& completion);

/// Throws Error or Refusal for what the model cannot do. It computes nothing.
void check_completion(const ServedModel& served, const Completion& completion);

/// Such as "msg_" and random digits.
std::string fresh_reply_id(std::string_view prefix);

}  // namespace strop::serve
