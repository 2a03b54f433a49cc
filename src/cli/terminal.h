#pragma once

#include <optional>
#include <string>

namespace strop::cli {

/// Prompts on standard error and reads one message from the terminal on standard input. A line that ends with a
/// backslash continues. Nothing at the end of input. Throws Interrupted for a caught signal.
std::optional<std::string> read_message();

}  // namespace strop::cli
