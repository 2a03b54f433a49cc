#pragma once

#include <functional>

namespace strop {

/// Called now and then, on the calling thread, during long work. Throw from it to abandon the work.
using Poll = std::function<void()>;

}  // namespace strop
