#pragma once

#include "cuda/resident_model.h"

namespace strop::cuda {

std::unique_ptr<Executable> make_replay(ResidentModel& model, Program program);

}  // namespace strop::cuda
