#pragma once

#include <optional>

#include "formats/checkpoint.h"
#include "formats/safetensors.h"
#include "weights/matrix.h"
#include "weights/policy.h"
#include "weights/row_table.h"

// How a quantised folder holds matrices and tables.
namespace strop {

TensorSpec packed_spec(const MatrixRole& role, const MatrixLayout& layout);
TensorSpec packed_spec(const RowTable& table);

/// If the folder holds this matrix packed, points `source` at it and gives `layout` its format.
void use_packed(const Checkpoint& checkpoint, const Policy& policy, const MatrixRole& role, MatrixLayout& layout,
                MatrixSource& source);
/// Likewise for a table, which stands for the tensor `original`.
void use_packed(const Checkpoint& checkpoint, const Policy& policy, const Tensor& original, RowTable& table);

/// Refuses a tensor of which a quantised folder has kept only the name, type and shape.
void require_values(const Tensor& tensor);

}  // namespace strop
