#pragma once

#include "strop/model.h"

namespace strop {

/// The temperature, top_k, top_p and min_p of the generation_config.json beside the tokenizer. A checkpoint that says
/// nothing about sampling gets the temperature `otherwise`.
GenerateOptions checkpoint_sampling(const Tokenizer& tokenizer, double otherwise);

}  // namespace strop
