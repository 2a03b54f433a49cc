#pragma once

#include <string>
#include <string_view>

namespace strop {

/// `text` as a JSON string, quotes included. Bytes that are not UTF-8 become U+FFFD.
std::string json_quote(std::string_view text);

}  // namespace strop
