#pragma once

#include "gpu/resident_model.h"

namespace strop::gpu {

std::unique_ptr<Executable> make_replay(ResidentModel& model, Program program);

}  // namespace strop::gpu
