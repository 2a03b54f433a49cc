#include "models/weight_reader.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "formats/derived_tensors.h"
#include "formats/sentence_files.h"
#include "formats/weight_files.h"
#include "models/config.h"
#include "models/packed_tensors.h"
#include "weights/decoded.h"

namespace strop {

/// A matrix inside a tensor of shape [..., outputs, inputs].
struct TensorPart {
  const Tensor& tensor;
  int columns;
  bool is_by_input = false;  ///< the last two axes are the other way round, as in Conv1D
  std::int64_t matrix = 0;   ///< along the axes before them
  std::int64_t first = 0;    ///< among the outputs
  int step = 1;

  std::int64_t outputs() const { return tensor.shape[tensor.shape.size() - (is_by_input ? 1 : 2)]; }
  int depth() const { return static_cast<int>(tensor.shape[tensor.shape.size() - (is_by_input ? 2 : 1)]); }
};

namespace {

constexpr const char* kHeadName = "lm_head.weight";

// The float type that holds the tensor's values.
WeightFormat format_of(const Tensor& tensor) {
  if (tensor.decoder) return WeightFormat::kF32;
  if (tensor.dtype == "F32") return WeightFormat::kF32;
  if (tensor.dtype == "F16") return WeightFormat::kF16;
  if (tensor.dtype == "BF16") return WeightFormat::kBF16;
  fail("{}: tensor {} is {}, but weights must be F32, F16 or BF16 unless config.json says how they are quantised",
       tensor.file, tensor.name, tensor.dtype);
}

MatrixSource source_of(const TensorPart& part) {
  const Tensor& tensor = part.tensor;
  const std::size_t depth = part.depth();
  MatrixSource source{.name = fmt::format("{}: tensor {}", tensor.file, tensor.name),
                      .data = tensor.bytes.data(),
                      .format = format_of(tensor),
                      .column_stride = part.step * (part.is_by_input || tensor.decoder ? 1 : depth),
                      .depth_stride = part.is_by_input ? static_cast<std::size_t>(part.outputs()) : 1,
                      .mapped = true,
                      .has_values = !tensor.placeholder,
                      .tensor = tensor.name,
                      .decoder = tensor.decoder,
                      .first_row = part.matrix * part.outputs() + part.first};
  if (tensor.decoder) {
    if (tensor.is_transposed != part.is_by_input || tensor.decoder->width() != part.depth())
      fail("{} is quantised along its outputs, which Strop does not read. Use another checkpoint", source.name);
    const Coding coding = tensor.decoder->coding(source.rows(0, part.columns));
    if (coding.is_float()) source.format = exact_format(coding, part.depth());
  } else if (source.has_values) {
    const std::size_t first = part.matrix * part.outputs() * depth + part.first * (part.is_by_input ? 1 : depth);
    source.data += first * info(source.format).element_bytes();
  }
  return source;
}

// What holds all of a matrix's experts. Only a product can take its inputs in another order.
Coding coding_of(const MatrixSource& source, const MatrixRole& role, int columns) {
  const auto own = [&](const MatrixSource& one) {
    return one.decoder ? one.decoder->coding(one.rows(0, columns)) : Coding();
  };
  const Coding coding = own(source);
  const bool is_product = role.kind != TensorClass::kEmbedding && role.tied_name.empty() && source.experts.empty();
  const bool is_shared =
      std::ranges::all_of(source.experts, [&](const MatrixSource& expert) { return own(expert) == coding; });
  return is_shared && (coding.order == nullptr || is_product) && !is_never_quantized(role.kind) ? coding : Coding();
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
  if (a.decoder || b.decoder) return a.decoder == b.decoder;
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
         tensor->file, tensor->name, shape_text(tensor->shape), shape_text(shape));
  }
  model_.tensors_read.push_back(tensor->name);
  return *tensor;
}

std::vector<float> WeightReader::floats(const std::string& name, const std::vector<std::int64_t>& shape) const {
  const Tensor& tensor = require(name, shape);
  require_values(tensor);
  std::vector<float> values = values_of(tensor);
  model_.vector_parameters += values.size();
  model_.vector_file_bytes += tensor.bytes.size();
  return values;
}

MatrixId WeightReader::add(MatrixSource source, MatrixRole role, int columns, int depth) {
  const Coding coding = coding_of(source, role, columns);
  const WeightFormat exact = coding.is_float() ? source.format : exact_format(coding, depth);
  MatrixLayout layout{policy_.format(role, exact), columns, depth};
  layout.experts = std::max(static_cast<int>(source.experts.size()), 1);
  if (!source.owner) source.owner = checkpoint_.mappings();
  for (MatrixSource& expert : source.experts) expert.owner = source.owner;
  role.original = exact;
  if (const Tensor* tensor = checkpoint_.find(source.tensor); tensor != nullptr && !tensor->is_from_adapter)
    use_packed(checkpoint_, policy_, role, layout, source);
  const MatrixId id = builder_.matrix(layout);
  if (coding.order != nullptr && layout.format == exact && !info(exact).is_float()) {
    source.input_order = coding.order;
    model_.side_paths.input_orders[id] = builder_.vector({coding.order->begin(), coding.order->end()});
  }
  model_.sources.push_back(std::move(source));
  model_.roles.push_back(std::move(role));
  return id;
}

MatrixId WeightReader::add_part(const TensorPart& part, MatrixRole role) {
  const bool is_lookup = role.kind == TensorClass::kEmbedding || role.kind == TensorClass::kPositions;
  const MatrixId id = add(source_of(part), std::move(role), part.columns, part.depth());
  adapt(id, part.tensor.name, part, is_lookup);
  return id;
}

MatrixId WeightReader::add_computed(MatrixRole role, std::vector<float> values, int depth) {
  const auto held = std::make_shared<const std::vector<float>>(std::move(values));
  MatrixSource source{.name = role.name,
                      .data = reinterpret_cast<const std::byte*>(held->data()),
                      .format = WeightFormat::kF32,
                      .column_stride = static_cast<std::size_t>(depth),
                      .depth_stride = 1,
                      .owner = held};
  return add(std::move(source), std::move(role), static_cast<int>(held->size() / depth), depth);
}

void WeightReader::adapt(MatrixId matrix, const std::string& name, const TensorPart& part, bool is_lookup) {
  const Adapter* adapter = checkpoint_.adapter();
  if (adapter == nullptr) return;
  const auto entry = adapter->pairs().find(bare_tensor_name(name));
  if (entry == adapter->pairs().end() || entry->second.is_embedding != is_lookup) return;
  const LowRankPair& pair = entry->second;
  const std::int64_t inputs = is_lookup ? part.outputs() : part.depth();
  const std::int64_t outputs = is_lookup ? part.depth() : part.outputs();
  const std::int64_t rank = pair.down->shape.empty() ? 0 : pair.down->shape[0];
  if (rank < 1 || rank > kMaxDimension || pair.down->shape != std::vector{rank, inputs} ||
      pair.up->shape != std::vector{outputs, rank} || (pair.bias && pair.bias->shape != std::vector{outputs})) {
    fail(
        "{}: its matrices for {} are {} and {}, but the model's layer maps {} to {}. Check that the adapter was made "
        "for it",
        adapter->file(), pair.module, shape_text(pair.down->shape), shape_text(pair.up->shape), inputs, outputs);
  }
  const float scale = lora_scale(adapter->config(), pair.module, static_cast<int>(rank));
  const auto scaled_rows = [&](const Tensor& tensor, std::int64_t width) {
    const std::vector<float> all = values_of(tensor);
    std::vector<float> rows;
    for (std::int64_t c = 0; c < (is_lookup ? outputs : part.columns); ++c) {
      for (std::int64_t k = 0; k < width; ++k) rows.push_back(scale * all[(part.first + c * part.step) * width + k]);
    }
    return rows;
  };
  const std::string module =
      is_lookup && !model_.roles[matrix].tied_name.empty() ? model_.roles[matrix].tied_name : model_.roles[matrix].name;
  // A lookup wants the values of each token together.
  Tensor down = *pair.down;
  if (is_lookup) down = transposed(down);
  (is_lookup ? model_.side_paths.lookups : model_.side_paths.products)[matrix] = {
      .down = add_computed(role_of(module + ".lora_A", TensorClass::kAdapter), values_of(down),
                           static_cast<int>(down.shape[1])),
      .up = {.matrix = add_computed(role_of(module + ".lora_B", TensorClass::kAdapter), scaled_rows(*pair.up, rank),
                                    static_cast<int>(rank)),
             .bias = pair.bias ? builder_.vector(scaled_rows(*pair.bias, 1)) : kAbsent}};
  model_.side_paths.used_pairs.insert(entry->first);
}

VectorId WeightReader::vector(const std::string& name, int size) { return builder_.vector(floats(name, {size})); }

MatrixId WeightReader::matrix(const std::string& name, TensorClass kind, int columns, int depth) {
  return add_part({.tensor = require(name, {columns, depth}), .columns = columns}, role_of(name, kind));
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
  TensorPart part{.tensor = require(module + ".weight", {depth, width}), .columns = columns, .is_by_input = true};
  const std::vector<float> bias = floats(module + ".bias", {width});
  std::vector<Affine> projections;
  for (auto first = bias.begin(); first != bias.end(); first += columns) {
    const std::string name = parts == 1 ? module : fmt::format("{}.{}", module, "qkv"[projections.size()]);
    projections.push_back({add_part(part, role_of(name, kind)), builder_.vector({first, first + columns})});
    part.first += columns;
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
  TensorPart place{.tensor = require(module + ".weight", {rows, depth}), .columns = 0};
  const std::vector<float> bias = has_bias ? floats(module + ".bias", {rows}) : std::vector<float>();
  std::vector<Affine> projections;
  auto first = bias.begin();
  for (const auto& [part, kind, columns] : parts) {
    place.columns = columns;
    Affine projection{add_part(place, role_of(module + "." + part, kind))};
    if (has_bias) {
      projection.bias = builder_.vector({first, first + columns});
      first += columns;
    }
    projections.push_back(projection);
    place.first += columns;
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
    experts.push_back(
        source_of({.tensor = require(tensor_of(index), {shape.columns, shape.depth}), .columns = shape.columns}));
  return add_experts(name, std::move(experts), shape);
}

MatrixId WeightReader::fused_experts(const std::string& name, const std::string& tensor, ExpertShape shape,
                                     ExpertPart place) {
  const std::int64_t columns = std::int64_t{place.parts} * shape.columns;
  TensorPart part{.tensor = place.transposed ? require(tensor, {shape.experts, shape.depth, columns})
                                             : require(tensor, {shape.experts, columns, shape.depth}),
                  .columns = shape.columns,
                  .is_by_input = place.transposed,
                  .first = std::int64_t{place.part} * (place.interleaved ? 1 : shape.columns),
                  .step = place.interleaved ? place.parts : 1};
  std::vector<MatrixSource> experts;
  for (; part.matrix < shape.experts; ++part.matrix) experts.push_back(source_of(part));
  return add_experts(name, std::move(experts), shape);
}

MatrixId WeightReader::computed_positions(const std::string& name, std::vector<float> table, int width) {
  return add_computed(role_of(name, TensorClass::kPositions), std::move(table), width);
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
  // Rows are widened as they are looked up, whatever they are held in.
  const WeightFormat wanted = policy_.format(role, stored);
  RowTable table{role, rows, width, info(wanted).is_float() ? stored : wanted, stored, tensor.file, tensor.offset};
  table.stamp = tensor.stamp;
  table.decoder = tensor.decoder;
  if (tensor.decoder) table.owner = checkpoint_.mappings();
  if (!tensor.is_from_adapter) use_packed(checkpoint_, policy_, tensor, table);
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
    // A quantised folder packs a tied pair under the head's name, though an adapter has now replaced the head.
    const bool was_packed_as_head =
        tied && embedding->placeholder && head->is_from_adapter && checkpoint_.stored_tensors().count(head->name) == 0;
    return {add_part({.tensor = require(embedding_name, {size, width}), .columns = size},
                     role_of(was_packed_as_head ? head_name : embedding_name, TensorClass::kEmbedding)),
            matrix(head_name, TensorClass::kHead, size, width)};
  }
  MatrixRole role = role_of(head_name, TensorClass::kHead);
  role.tied_name = role_of(embedding_name, TensorClass::kEmbedding).name;
  const Tensor& tensor = require(head != nullptr ? head_name : embedding_name, {size, width});
  const TensorPart whole{.tensor = tensor, .columns = size};
  const MatrixId both = add(source_of(whole), std::move(role), size, width);
  adapt(both, embedding_name, whole, true);
  adapt(both, head_name, whole, false);
  return {both, both};
}

}  // namespace strop
