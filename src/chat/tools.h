#pragma once

#include <string>
#include <string_view>

#include "strop/chat.h"

namespace strop {

inline constexpr std::size_t kMostTools = 512;

/// Throws Error for bad names, for a choice that no tool can meet, and for tools on a model without a format.
void check_tools(const ToolOptions& options, bool has_format);
/// Its schema, also if it takes no arguments.
std::string_view parameters_of(const Tool& tool);
/// The JSON list that chat templates read as "tools".
std::string tools_json(std::span<const Tool> tools);
std::string fresh_call_id();

}  // namespace strop
