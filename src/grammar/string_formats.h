#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace strop {

/// A regular expression whose whole matches have a schema's "format". Nothing if the name is not known.
std::optional<std::string> format_expression(std::string_view name);

}  // namespace strop
