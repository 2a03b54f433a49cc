#include "models/weight_reader.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "formats/sentence_files.h"
#include "formats/weight_files.h"
#include "models/packed_tensors.h"

namespace strop {
namespace {

constexpr const char* kHeadName = "lm_head.weight";

std::string describe(const std::vector<std::int64_t>& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", size);
  return "[" + text + "]";
}

WeightFormat format_of(const Tensor& tensor) {
  if (tensor.dtype == "F32") return WeightFormat::kF32;
  if (tensor.dtype == "F16") return WeightFormat::kF16;
  if (tensor.dtype == "BF16") return WeightFormat::kBF16;
  fail("{}: tensor {} is {}, but weights must be F32, F16 or BF16. Use the model's unquantised checkpoint", tensor.file,
       tensor.name, tensor.dtype);
}

MatrixSource source_of(const Tensor& tensor, std::size_t column_stride, std::size_t depth_stride) {
  const std::string name = fmt::format("{}: tensor {}", tensor.file, tensor.name);
  MatrixSource source{name, tensor.bytes.data(), format_of(tensor), column_stride, depth_stride, true};
  source.has_values = !tensor.placeholder;
  return source;
}

MatrixRole role_of(std::string name, TensorClass kind) {
  constexpr std::string_view kSuffix = ".weight";
  if (name.ends_with(kSuffix)) name.resize(name.size() - kSuffix.size());
  int layer = -1;
  for (std::size_t dot = name.find('.'); dot != std::string::npos && layer < 0; dot = name.find('.', dot + 1)) {
    std::from_chars(name.data() + dot + 1, name.data() + name.size(), layer);
  }
  return {std::move(name), kind, layer};
}

bool same_contents(const Tensor& a, const Tensor& b) {
  constexpr std::size_t kSlice = 8U << 20;
  // Of two equal tensors, a quantised folder names only one.
  if (a.placeholder || b.placeholder || a.dtype != b.dtype || a.shape != b.shape) return false;
  for (std::size_t offset = 0; offset < a.bytes.size(); offset += kSlice) {
    const std::size_t size = std::min(kSlice, a.bytes.size() - offset);
    const bool equal = std::memcmp(&a.bytes[offset], &b.bytes[offset], size) == 0;
    MappedFile::release(a.bytes.subspan(offset, size));
    MappedFile::release(b.bytes.subspan(offset, size));
    if (!equal) return false;
  }
  return true;
}

}  // namespace

std::vector<float> floats_of(const Tensor& tensor) {
  require_values(tensor);
  std::vector<float> values(tensor.bytes.size() / info(format_of(tensor)).element_bytes());
  widen(format_of(tensor), tensor.bytes.data(), values.size(), values.data());
  return values;
}

WeightReader::WeightReader(const Checkpoint& checkpoint, const Policy& policy, ModelGraph& model, std::string prefix)
    : checkpoint_(checkpoint), policy_(policy), model_(model), builder_(model.graph), prefix_(std::move(prefix)) {}

const Tensor* WeightReader::find(const std::string& name) const {
  for (std::string prefix = prefix_; !prefix.empty(); prefix.resize(prefix.rfind('.', prefix.size() - 2) + 1)) {
    if (const Tensor* tensor = checkpoint_.find(prefix + name)) return tensor;
  }
  return checkpoint_.find(name);
}

const Tensor& WeightReader::require(const std::string& name, const std::vector<std::int64_t>& shape) const {
  const Tensor* tensor = find(name);
  if (tensor == nullptr) {
    fail("{}: tensor {}{} is missing, though config.json implies it. Check that both belong to the same model",
         checkpoint_.folder().string(), name == kHeadName ? "" : prefix_, name);
  }
  if (tensor->shape != shape) {
    fail("{}: tensor {} has shape {}, but config.json implies {}. Check that both belong to the same model",
         tensor->file, tensor->name, describe(tensor->shape), describe(shape));
  }
  model_.tensors_read.push_back(tensor->name);
  return *tensor;
}

std::vector<float> WeightReader::floats(const std::string& name, const std::vector<std::int64_t>& shape) const {
  const Tensor& tensor = require(name, shape);
  std::vector<float> values = floats_of(tensor);
  model_.vector_parameters += values.size();
  model_.vector_file_bytes += tensor.bytes.size();
  MappedFile::release(tensor.bytes);
  return values;
}

MatrixId WeightReader::add(MatrixSource source, MatrixRole role, int columns, int depth) {
  MatrixLayout layout{policy_.format(role, source.format), columns, depth};
  layout.experts = std::max(static_cast<int>(source.experts.size()), 1);
  source.owner = checkpoint_.mappings();
  for (MatrixSource& expert : source.experts) expert.owner = source.owner;
  role.original = source.format;
  use_packed(checkpoint_, policy_, role, layout, source);
  model_.sources.push_back(std::move(source));
  model_.roles.push_back(std::move(role));
  return builder_.matrix(layout);
}

VectorId WeightReader::vector(const std::string& name, int size) { return builder_.vector(floats(name, {size})); }

MatrixId WeightReader::matrix(const std::string& name, TensorClass kind, int columns, int depth) {
  return add(source_of(require(name, {columns, depth}), depth, 1), role_of(name, kind), columns, depth);
}

Affine WeightReader::linear(const std::string& module, TensorClass kind, int columns, int depth, bool has_bias) {
  return {matrix(module + ".weight", kind, columns, depth), has_bias ? vector(module + ".bias", columns) : kAbsent};
}

DenseLayer WeightReader::dense(const std::string& module, int columns, int depth, bool has_bias) {
  return {.weights = builder_.vector(floats(module + ".weight", {columns, depth})),
          .bias = has_bias ? vector(module + ".bias", columns) : kAbsent};
}

std::vector<Affine> WeightReader::transposed_linear(const std::string& module, TensorClass kind, int columns, int depth,
                                                    int parts) {
  const std::int64_t width = std::int64_t{columns} * parts;
  MatrixSource source = source_of(require(module + ".weight", {depth, width}), 1, width);
  const std::vector<float> bias = floats(module + ".bias", {width});
  std::vector<Affine> projections;
  for (auto first = bias.begin(); first != bias.end(); first += columns) {
    const std::string name = parts == 1 ? module : fmt::format("{}.{}", module, "qkv"[projections.size()]);
    projections.push_back(
        {add(source, role_of(name, kind), columns, depth), builder_.vector({first, first + columns})});
    source.data += columns * info(source.format).element_bytes();
  }
  return projections;
}

std::vector<Affine> WeightReader::stacked_linear(const std::string& module, std::initializer_list<const char*> parts,
                                                 TensorClass kind, int columns, int depth, bool has_bias) {
  std::vector<StackedPart> equal_parts;
  for (const char* part : parts) equal_parts.push_back({part, kind, columns});
  return stacked_linear(module, equal_parts, depth, has_bias);
}

std::vector<Affine> WeightReader::stacked_linear(const std::string& module, const std::vector<StackedPart>& parts,
                                                 int depth, bool has_bias) {
  std::int64_t rows = 0;
  for (const StackedPart& part : parts) rows += part.columns;
  MatrixSource source = source_of(require(module + ".weight", {rows, depth}), depth, 1);
  const std::vector<float> bias = has_bias ? floats(module + ".bias", {rows}) : std::vector<float>();
  std::vector<Affine> projections;
  auto first = bias.begin();
  for (const auto& [part, kind, columns] : parts) {
    Affine projection{add(source, role_of(module + "." + part, kind), columns, depth)};
    if (has_bias) {
      projection.bias = builder_.vector({first, first + columns});
      first += columns;
    }
    projections.push_back(projection);
    if (source.data != nullptr) source.data += info(source.format).element_bytes() * columns * depth;
  }
  return projections;
}

MatrixId WeightReader::add_experts(const std::string& name, std::vector<MatrixSource> experts, ExpertShape shape) {
  MatrixSource whole = experts.front();
  for (const MatrixSource& expert : experts) {
    if (expert.format != whole.format) {
      fail("{} is {}, but the layer's first expert is {}. Save the model in one type", expert.name,
           info(expert.format).name, info(whole.format).name);
    }
    whole.has_values = whole.has_values && expert.has_values;
  }
  whole.experts = std::move(experts);
  return add(std::move(whole), role_of(name, TensorClass::kExperts), shape.columns, shape.depth);
}

MatrixId WeightReader::separate_experts(const std::string& name, const std::function<std::string(int)>& tensor_of,
                                        ExpertShape shape) {
  std::vector<MatrixSource> experts;
  for (int index = 0; index < shape.experts;
       ++index)  // NOLINT(performance-inefficient-vector-operation): the count is unchecked
    experts.push_back(source_of(require(tensor_of(index), {shape.columns, shape.depth}), shape.depth, 1));
  return add_experts(name, std::move(experts), shape);
}

MatrixId WeightReader::fused_experts(const std::string& name, const std::string& tensor, ExpertShape shape,
                                     ExpertPart place) {
  const std::int64_t columns = std::int64_t{place.parts} * shape.columns;
  MatrixSource source = place.transposed
                            ? source_of(require(tensor, {shape.experts, shape.depth, columns}), 1, columns)
                            : source_of(require(tensor, {shape.experts, columns, shape.depth}), shape.depth, 1);
  const std::size_t first = source.column_stride * place.part * (place.interleaved ? 1 : shape.columns);
  if (place.interleaved) source.column_stride *= place.parts;
  std::vector<MatrixSource> experts(shape.experts, source);
  for (int index = 0; source.has_values && index < shape.experts; ++index)
    experts[index].data += info(source.format).element_bytes() * (first + index * columns * shape.depth);
  return add_experts(name, std::move(experts), shape);
}

MatrixId WeightReader::computed_positions(const std::string& name, std::vector<float> table, int width) {
  const auto values = std::make_shared<const std::vector<float>>(std::move(table));
  const MatrixSource source{name, reinterpret_cast<const std::byte*>(values->data()), WeightFormat::kF32,
                            static_cast<std::size_t>(width), 1};
  const MatrixId id =
      add(source, role_of(name, TensorClass::kPositions), static_cast<int>(values->size() / width), width);
  model_.sources[id].owner = values;
  return id;
}

bool WeightReader::are_equal(const std::string& name, const std::string& other) const {
  const Tensor* a = find(name);
  const Tensor* b = find(other);
  return name == other || (a != nullptr && b != nullptr && same_contents(*a, *b));
}

RowTable WeightReader::table(const std::string& name, TensorClass kind, int rows, int width) const {
  const Tensor& tensor = require(name, {rows, width});
  const WeightFormat stored = format_of(tensor);
  MatrixRole role = role_of(name, kind);
  role.original = stored;
  RowTable table{role, rows, width, policy_.format(role, stored), stored, tensor.file, tensor.offset};
  table.stamp = tensor.stamp;
  use_packed(checkpoint_, policy_, tensor, table);
  return table;
}

void WeightReader::require_no_more_layers(const std::string& list, int expected) const {
  const auto has_layer = [&](const std::string& prefix, int layer) {
    const std::string start = fmt::format("{}{}.{}.", prefix, list, layer);
    const auto next = checkpoint_.tensors().lower_bound(start);
    return next != checkpoint_.tensors().end() && next->first.starts_with(start);
  };
  int found = expected;
  while (has_layer(prefix_, found) || has_layer("", found)) ++found;
  if (found == expected) return;
  fail("{}: the weights have {} layers, but config.json implies {}. Check that both belong to the same model",
       checkpoint_.folder().string(), found, expected);
}

WeightReader::Vocabulary WeightReader::vocabulary(const std::string& embedding_name, bool tied,
                                                  const std::string& head_name) {
  const int size = model_.dimensions.vocab_size;
  const int width = model_.dimensions.width;
  const Tensor* embedding = find(embedding_name);
  const Tensor* head = find(head_name);
  // A model that only embeds needs no head. Its graph's logits are then dropped.
  if (!tied && head == nullptr && has_entry(checkpoint_.folder() / kModulesFile)) {
    const MatrixId only = matrix(embedding_name, TensorClass::kEmbedding, size, width);
    return {only, only};
  }
  // As in transformers, two tensors that differ stay apart whatever the config says.
  if (!tied || (embedding != nullptr && head != nullptr && !same_contents(*embedding, *head))) {
    return {matrix(embedding_name, TensorClass::kEmbedding, size, width),
            matrix(head_name, TensorClass::kHead, size, width)};
  }
  MatrixRole role = role_of(head_name, TensorClass::kHead);
  role.tied_name = role_of(embedding_name, TensorClass::kEmbedding).name;
  const Tensor& tensor = require(head != nullptr ? head_name : embedding_name, {size, width});
  const MatrixId both = add(source_of(tensor, width, 1), std::move(role), size, width);
  return {both, both};
}

}  // namespace strop
