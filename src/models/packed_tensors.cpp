#include "models/packed_tensors.h"

#include "base/error.h"
#include "formats/packed_names.h"

namespace strop {
namespace {

constexpr const char* kQuantizeAgain = "The folder is damaged, or config.json is another model's; quantise it again";

struct PackedTensor {
  const Tensor* tensor = nullptr;
  WeightFormat format{};
};

PackedTensor find_packed(const Checkpoint& checkpoint, const Policy& policy, const MatrixRole& role) {
  if (!checkpoint.is_quantized()) return {};
  for (const WeightFormat format : kIntegerFormats) {
    const Tensor* tensor = checkpoint.find(packed_tensor_name(role.name, info(format).name));
    if (tensor == nullptr) continue;
    if (const WeightFormat wanted = policy.format(role, format); wanted != format) {
      fail("{}: {} is already quantised to {}, so it cannot become {}. Leave out --weights, or use the original model",
           checkpoint.folder().string(), role.name, info(format).name, info(wanted).name);
    }
    return {tensor, format};
  }
  return {};
}

void require_spec(const Tensor& tensor, const TensorSpec& spec) {
  if (tensor.dtype == spec.dtype && tensor.shape == spec.shape) return;
  fail("{}: tensor {} must be U8 of shape [{}, {}, {}]. {}", tensor.file, tensor.name, spec.shape[0], spec.shape[1],
       spec.shape[2], kQuantizeAgain);
}

TensorSpec spec_of_blocks(const MatrixRole& role, WeightFormat format, int runs, std::size_t run_bytes) {
  const auto block_bytes = static_cast<std::int64_t>(info(format).block_bytes);
  return {packed_tensor_name(role.name, info(format).name),
          "U8",
          {runs, static_cast<std::int64_t>(run_bytes) / block_bytes, block_bytes}};
}

}  // namespace

TensorSpec packed_spec(const MatrixRole& role, const MatrixLayout& layout) {
  return spec_of_blocks(role, layout.format, layout.experts * layout.panels(), layout.panel_bytes());
}

TensorSpec packed_spec(const RowTable& table) {
  return spec_of_blocks(table.role, table.format, table.rows, table.row_bytes());
}

void use_packed(const Checkpoint& checkpoint, const Policy& policy, const MatrixRole& role, MatrixLayout& layout,
                MatrixSource& source) {
  const auto [tensor, format] = find_packed(checkpoint, policy, role);
  if (tensor == nullptr) {
    if (source.has_values) return;
    fail("{} has no values, and no packed tensor stands in for {}. {}", source.name, role.name, kQuantizeAgain);
  }
  layout.format = format;
  require_spec(*tensor, packed_spec(role, layout));
  source.data = tensor->bytes.data();
  source.mapped = source.packed = source.has_values = true;
  source.owner = checkpoint.mappings();
}

void use_packed(const Checkpoint& checkpoint, const Policy& policy, const Tensor& original, RowTable& table) {
  const auto [tensor, format] = find_packed(checkpoint, policy, table.role);
  if (tensor == nullptr) return require_values(original);
  table.format = table.stored = format;
  require_spec(*tensor, packed_spec(table));
  table.file = tensor->file;
  table.offset = tensor->offset;
  table.stamp = tensor->stamp;
}

void require_values(const Tensor& tensor) {
  if (tensor.placeholder) fail("{}: tensor {} has no values. {}", tensor.file, tensor.name, kQuantizeAgain);
}

}  // namespace strop
