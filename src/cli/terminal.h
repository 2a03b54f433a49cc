#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace strop::cli {

/// Prompts on standard error and reads one message from the terminal on standard input. A line that ends with a
/// backslash continues. Nothing at the end of input. Throws Interrupted for a caught signal.
std::optional<std::string> read_message();

/// Writes part of a model's reasoning to standard error at once, dimmed if that is a terminal.
void write_reasoning(std::string_view text);

}  // namespace strop::cli
