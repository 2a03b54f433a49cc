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
  for (int index = kFloatFormats; index < kWeightFormats; ++index) {
    const auto format = static_cast<WeightFormat>(index);
    const Tensor* tensor = checkpoint.find(packed_tensor_name(role.name, info(format).stored_name));
    if (tensor == nullptr) continue;
    // A name such as q4 also stands for the format that earlier versions of the folder store under it.
    const WeightFormat wanted = policy.format(role, format);
    if (wanted != format && std::string_view(info(wanted).name) != info(format).stored_name) {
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
  // Blocks that share scales have no size of their own, but every part of a span is a multiple of half a plane.
  const FormatInfo& held = info(format);
  const bool self_contained = held.floats_bytes > 0 && held.scale_depth == kBlockDepth;
  const auto block_bytes = static_cast<std::int64_t>(self_contained ? held.block_bytes : kPlaneBytes / 2);
  return {packed_tensor_name(role.name, held.stored_name),
          "U8",
          {runs, static_cast<std::int64_t>(run_bytes) / block_bytes, block_bytes}};
}

}  // namespace

TensorSpec packed_spec(const MatrixRole& role, const MatrixLayout& layout) {
  return spec_of_blocks(role, layout.format, layout.experts * layout.panels(), layout.panel_bytes());
}

TensorSpec packed_spec(const RowTable& table) {
  return spec_of_blocks(table.role, plain_format(table.format), table.rows, table.row_bytes());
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
