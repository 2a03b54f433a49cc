#pragma once

#include "jinja/value.h"

namespace strop::jinja {

/// Each comment lists the node's children.
enum class Syntax {
  kAbsent,
  // Expressions
  kLiteral,
  kName,
  kList,         ///< items
  kTuple,        ///< items
  kDict,         ///< key, value, ...
  kAttribute,    ///< object
  kItem,         ///< object, key
  kSlice,        ///< object, start, stop, step
  kCall,         ///< callee, arguments
  kFilter,       ///< subject, arguments
  kTest,         ///< subject, arguments
  kKeyword,      ///< a named argument's value, or a parameter's default
  kNot,          ///< operand
  kSign,         ///< operand
  kBinary,       ///< left, right
  kAnd,          ///< left, right
  kOr,           ///< left, right
  kComparison,   ///< left, then a kKeyword for each operator and its right side
  kConditional,  ///< condition, then, otherwise
  kCapture,      ///< a body whose output is the value
  // Statements
  kBody,   ///< statements
  kPrint,  ///< expression
  kIf,     ///< condition, body, ...
  kFor,    ///< target, sequence, condition, body, the body of else
  kSet,    ///< target, value
  kMacro,  ///< body, then a kKeyword for each parameter
  kBreak,
  kContinue,
};

struct Node {
  Syntax kind = Syntax::kAbsent;
  int line = 0;
  int depth = 0;
  std::string name;  ///< of a variable, attribute, filter, test, argument, macro or operator
  Value value;       ///< of a literal
  std::vector<Node> children;
};

/// `line` follows the work, so that the caller can say where an Error arose.
Node parse(std::string_view source, int& line);
MixedText render(const Node& body, const Members& variables, int& line);

}  // namespace strop::jinja
