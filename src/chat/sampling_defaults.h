#pragma once

#include "base/json.h"
#include "strop/model.h"

namespace strop {

/// The temperature, top_k, top_p and min_p of a generation_config.json, which may be null. A checkpoint that says
/// nothing about sampling gets the temperature `otherwise`.
GenerateOptions checkpoint_sampling(const Json& config, double otherwise);

}  // namespace strop
