#pragma once

#include <map>
#include <memory>
#include <string>

#include "chat/reply_formats.h"
#include "grammar/shapes.h"

namespace strop {

inline constexpr std::string_view kParameterOpen = "<parameter=";
inline constexpr std::string_view kParameterClose = "</parameter>";
inline constexpr std::string_view kFunctionClose = "</function>";

/// XML does not say what type a value has. These are the texts that a tool's schema reads as something other than a
/// string; null where there are none.
struct TypedTexts {
  std::map<std::string, SharedLanguage, std::less<>> by_parameter;
  SharedLanguage of_others;

  const SharedLanguage& of(std::string_view parameter) const {
    const auto found = by_parameter.find(parameter);
    return found == by_parameter.end() ? of_others : found->second;
  }
};

/// Turns one call's arguments into JSON as they come.
class ArgumentReader {
 public:
  /// It refers to both arguments.
  static std::unique_ptr<ArgumentReader> make(const ToolFormat& format, const TypedTexts& typed);
  virtual ~ArgumentReader() = default;

  /// Takes what it can from the front of a marked text, and appends to `json`. True once the arguments have ended.
  virtual bool read(std::string_view& text, std::string& json) = 0;
};

}  // namespace strop
