#pragma once

#include <memory>

#include "grammar/grammar.h"
#include "strop/model.h"

namespace strop {

inline bool has_shape(const GenerateOptions& options) { return options.schema || options.regex; }

/// The rule for a text that the options' schema or regex allows.
struct AnswerShape {
  /// Throws Error for one that is malformed or cannot be enforced.
  AnswerShape(Grammar& grammar, const GenerateOptions& options);
  /// Throws Error if it matches nothing. Call it once the grammar is finished.
  void check(const Grammar& grammar) const;

  Grammar::Node rule = Grammar::kReturn;
  bool is_regex;
  bool may_begin_blank = false;
};

/// A grammar of that rule alone.
std::shared_ptr<const Grammar> answer_grammar(const GenerateOptions& options);

}  // namespace strop
