#pragma once

#include <fmt/format.h>

#include "strop/error.h"

namespace strop {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::vformat(message, fmt::make_format_args(args...)));
}

}  // namespace strop
