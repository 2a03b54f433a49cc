#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

// How each family of models writes its reasoning and its calls. Both the grammar of a reply and its parser follow
// these tables. In a pattern, "~" is optional white space and "#" is a letter or a digit.
namespace strop {

struct ReasoningFormat {
  std::string open;     ///< it and `close` begin with an added token, by which the format is recognised
  std::string label{};  ///< text that may follow `open` and is no part of the reasoning
  std::string close;
  std::string answer_open{};                ///< what must come before the answer
  std::vector<std::string> header_marks{};  ///< the text from one of these to the next mark is no part of the answer
};

enum class ArgumentSyntax {
  kJson,
  kMarkedStrings,  ///< JSON with bare keys, and with a mark in the place of quotes
  kXml,            ///< <parameter=NAME>, a value and </parameter> on lines of their own, and at last </function>
};

struct ToolFormat {
  struct Opener {
    std::string trigger;    ///< once this is written, a call must follow
    std::string to_name{};  ///< a pattern
    bool is_only_at_start = false;
  };

  std::string_view name;
  std::vector<std::string_view> signs;  ///< a chat template of this format has all of these in its source
  std::vector<Opener> openers;
  std::vector<std::string> after_name;  ///< patterns, of which one comes
  ArgumentSyntax syntax = ArgumentSyntax::kJson;
  std::string string_mark{};
  std::vector<std::string> after_arguments = {""};  ///< likewise
  std::string to_next_name{};                       ///< a pattern; empty if a reply holds one call at most
  std::string after_calls{};                        ///< a pattern
  std::string_view stop_token{};                    ///< ends a reply of calls, as the usual stop tokens do

  // What the family's templates need of earlier calls.
  bool needs_short_ids = false;        ///< of nine characters
  bool has_text_in_reasoning = false;  ///< the template has no place for text before the calls
  bool has_calls_in_content = false;   ///< the template ignores "tool_calls"
  std::string_view result_role = "tool";
};

std::span<const ReasoningFormat> reasoning_formats();
/// The first whose signs a chat template has. Null if there is none.
const ToolFormat* tool_format_of(std::string_view template_source);
/// For a message that lists them.
std::string tool_format_names();
/// The spellings in those tables that are one token where the tokenizer has it.
std::span<const std::string_view> reply_mark_spellings();

inline bool is_tool_name_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '-' ||
         c == '.' || c == ':';
}

}  // namespace strop
