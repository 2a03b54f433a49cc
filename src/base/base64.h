#pragma once

#include <cstddef>
#include <span>
#include <string>

namespace strop {

std::string to_base64(std::span<const std::byte> bytes);

}  // namespace strop
