#pragma once

#include "models/model_graph.h"

namespace strop {

constexpr int kMostBeams = 32;

/// Lays the checkpoint's generation settings over an encoder-decoder's own. As in transformers, they are those of
/// generation_config.json, and of config.json only if that file is missing.
void read_generation_config(const Checkpoint& checkpoint, ModelGraph& model);

}  // namespace strop
