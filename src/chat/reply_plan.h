#pragma once

#include <memory>
#include <optional>

#include "chat/argument_reader.h"
#include "chat/reasoning.h"
#include "grammar/grammar.h"

namespace strop {

/// What a reply may hold: the grammar that holds a model to it, and what a parser must know to read it.
struct ReplyPlan {
  struct Formats {
    std::optional<ReasoningFormat> reasoning;  ///< both are resolved
    std::optional<ToolFormat> tools;
  };

  /// Throws Error for tools, a schema or a regex that cannot be enforced.
  ReplyPlan(const Formats& formats, ReplyStart start, const GenerateOptions& options, const ToolOptions& tools);

  std::shared_ptr<const Grammar> grammar;                        ///< null if anything may be written
  std::optional<ToolFormat> calls;                               ///< with the openers that count in this reply
  std::map<std::string, TypedTexts, std::less<>> tools_by_name;  ///< those that may be called
  bool keeps_blanks = false;  ///< white space between the reasoning and the answer belongs to the answer
};

}  // namespace strop
