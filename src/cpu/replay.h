#pragma once

#include "cpu/step.h"

namespace strop::cpu {

/// Turns each op into a Step, to be run in order by all of the device's threads.
std::unique_ptr<Executable> make_replay(Device& device, Program program);

}  // namespace strop::cpu
