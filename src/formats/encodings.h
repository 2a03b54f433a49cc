#pragma once

#include "base/json.h"
#include "formats/tensor.h"

// Safetensors checkpoints that other programs have quantised. docs/reference/encodings.md lists them.
namespace strop {

/// Whether config.json names such a quantisation. Throws Error for one that Strop does not read.
bool has_known_encoding(const Json& config);

/// Replaces each set of codes, scales and zeros by the tensor that it stands for.
void decode_tensors(const Json& config, TensorMap& tensors);

/// Undoes the renamings and reshapings of mlx-lm, which it also makes without quantising. Other checkpoints stay as
/// they are.
void restore_mlx_layout(const Json& config, TensorMap& tensors);

}  // namespace strop
