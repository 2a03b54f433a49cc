#include "quantize/inspection.h"

#include <map>
#include <set>

#include "generate/model_state.h"
#include "models/cache_layout.h"
#include "models/footprint.h"
#include "models/tap_names.h"
#include "models/token_inputs.h"
#include "program/cache_size.h"
#include "weights/row_cache.h"

namespace strop {
namespace {

Report describe_dimensions(const Dimensions& dimensions) {
  Report report = Report::record()
                      .add("layers", "layers", dimensions.layers)
                      .add("width", "width", dimensions.width)
                      .add("mlp_width", "MLP width", dimensions.mlp_width)
                      .add("heads", "query heads", dimensions.heads)
                      .add("kv_heads", "KV heads", dimensions.kv_heads)
                      .add("head_size", "head size", dimensions.head_size)
                      .add("vocab_size", "vocabulary", dimensions.vocab_size)
                      .add("context_length", "context", dimensions.context_length);
  if (dimensions.experts == 0) return report;
  return report.add("experts", "experts in a layer", dimensions.experts)
      .add("experts_per_token", "experts for each token", dimensions.experts_per_token)
      .add("expert_width", "an expert's MLP width", dimensions.expert_width);
}

// Those of the experts that a token does not choose.
std::size_t idle_parameters(const Graph& graph) {
  std::size_t count = 0;
  for (const Node& node : graph.nodes) {
    const auto* linear = std::get_if<Linear>(&node.op);
    if (linear == nullptr || linear->routes == kAbsent) continue;
    const MatrixLayout& layout = graph.matrices[matrix_of(node.op)];
    count += layout.one_expert().weights() * (layout.experts - graph.values[linear->routes].width / 2);
  }
  return count;
}

struct CacheTotal {
  int layers = 0;
  int window = 0;
  std::size_t bytes = 0;  ///< of one position
  std::size_t f16_bytes = 0;

  void add(const CacheLayout& cache) {
    ++layers;
    window = std::max(window, cache.window);
    bytes += bytes_per_position(cache);
    f16_bytes += 2 * sizeof(F16) * cache.heads * cache.head_size;
  }
  double compression() const { return bytes == 0 ? 1 : static_cast<double>(f16_bytes) / static_cast<double>(bytes); }
};

Report describe_sizes(const Checkpoint& checkpoint, const ModelGraph& model) {
  std::size_t file_bytes = 0;
  for (const auto& [name, tensor] : checkpoint.stored_tensors()) file_bytes += tensor.bytes.size();
  CacheTotal caches;
  for (const CacheLayout& cache : model.graph.caches) {
    if (cache.kind == CacheKind::kCausal) caches.add(cache);
  }
  const Footprint sizes = footprint(model);
  const Cost token = pass_cost(model, 0, 1);
  return Report::record()
      .add("parameters", "parameters", {sizes.parameters, Unit::kCount})
      .add("active_parameters", "active for each token",
           {sizes.parameters - idle_parameters(model.graph), Unit::kCount})
      .add("file_bytes", "tensors in the files", {file_bytes, Unit::kBytes})
      .add("packed_bytes", "packed weights in memory", {sizes.packed_bytes, Unit::kBytes})
      .add("read_bytes_per_token", "read per decoded token", {static_cast<std::int64_t>(token.bytes), Unit::kBytes})
      .add("multiply_adds_per_token", "multiply-adds per token",
           {static_cast<std::int64_t>(token.operations / 2), Unit::kCount})
      .add("kv_bytes_per_token", "KV per token", {sizes.kv_bytes_per_token, Unit::kBytes})
      .add("kv_compression", "KV compression against f16", caches.compression())
      .add("state_bytes", "recurrent state of a sequence", {state_bytes(model.graph), Unit::kBytes})
      .add("kv_bytes_at_full_context", "KV at full context",
           {kv_bytes(model, model.dimensions.context_length), Unit::kBytes});
}

struct ClassTotal {
  std::set<WeightFormat> formats;
  std::size_t parameters = 0;
  std::size_t original_bytes = 0;
  std::size_t packed_bytes = 0;

  void add(const ClassTotal& other) {
    formats.insert(other.formats.begin(), other.formats.end());
    parameters += other.parameters;
    original_bytes += other.original_bytes;
    packed_bytes += other.packed_bytes;
  }

  Report describe(const char* name) const {
    std::string names;
    for (const WeightFormat format : formats) names += (names.empty() ? "" : " ") + std::string(info(format).name);
    const auto saved = static_cast<std::int64_t>(original_bytes) - static_cast<std::int64_t>(packed_bytes);
    return Report::record()
        .add("class", "class", name)
        .add("formats", "formats", names)
        .add("parameters", "parameters", {parameters, Unit::kCount})
        .add("bits_per_weight", "bits", 8.0 * static_cast<double>(packed_bytes) / static_cast<double>(parameters))
        .add("original_bytes", "original", {original_bytes, Unit::kBytes})
        .add("packed_bytes", "packed", {packed_bytes, Unit::kBytes})
        .add("saved_bytes", "saved", {saved, Unit::kBytes});
  }
};

Report describe_classes(const ModelGraph& model) {
  std::map<TensorClass, ClassTotal> classes;
  for (const TensorFootprint& tensor : tensor_footprints(model)) {
    classes[tensor.role.kind].add({{tensor.format}, tensor.parameters, tensor.original_bytes, tensor.packed_bytes});
  }
  ClassTotal all{{WeightFormat::kF32}, model.vector_parameters, model.vector_file_bytes, 0};
  for (const std::vector<float>& vector : model.graph.vectors) all.packed_bytes += vector.size() * sizeof(float);
  const Report vectors = all.describe("vectors");
  Report rows = Report::list();
  for (const auto& [kind, total] : classes) {
    rows.push(total.describe(to_string(kind)));
    all.add(total);
  }
  return rows.push(vectors).push(all.describe("total"));
}

Report describe_tensors(const ModelGraph& model) {
  Report rows = Report::list();
  for (const TensorFootprint& tensor : tensor_footprints(model)) {
    rows.push(Report::record()
                  .add("name", tensor.role.name)
                  .add("class", to_string(tensor.role.kind))
                  .add("layer", tensor.role.layer < 0 ? Report() : Report(tensor.role.layer))
                  .add("format", info(tensor.format).name)
                  .add("parameters", tensor.parameters)
                  .add("original_bytes", tensor.original_bytes)
                  .add("packed_bytes", tensor.packed_bytes));
  }
  return rows;
}

Report describe_caches(const ModelGraph& model) {
  std::map<std::string, CacheTotal> types;
  for (const CacheLayout& cache : model.graph.caches) {
    // An encoder's own keys and values are scratch, and do not outlive its pass.
    if (cache.kind == CacheKind::kBidirectional) continue;
    types[cache.kind == CacheKind::kMemory ? "cross" : cache.window != 0 ? "sliding" : "global"].add(cache);
  }
  Report rows = Report::list();
  for (const auto& [type, total] : types) {
    rows.push(Report::record()
                  .add("attention", "attention", type)
                  .add("layers", "layers with a cache", total.layers)
                  .add("window", "window", total.window == 0 ? Report() : Report(total.window))
                  .add("bytes_per_token", "per token", {total.bytes, Unit::kBytes})
                  .add("compression", "compression against f16", total.compression()));
  }
  return rows;
}

Report describe_ple(const RowTable& table, const LoadOptions& options) {
  const RowCache::Capacity capacity = RowCache::capacity_for(table, options.ple_hot);
  const std::size_t chunk_bytes = sizeof(float) * Backend::kMaxRows * table.width;
  return Report::record()
      .add("format", "rows held as", info(table.format).name)
      .add("file_bytes", "in the file", {row_bytes(table.stored, table.width) * table.rows, Unit::kBytes})
      .add("row_bytes", "one row", {table.row_bytes(), Unit::kBytes})
      .add("hot_rows", "hot rows", capacity.hot)
      .add("recent_rows", "recent rows", capacity.recent)
      .add("resident_bytes", "resident at most", {RowCache::most_bytes(table, capacity) + chunk_bytes, Unit::kBytes});
}

Report describe_embedder(const Embedder& embedder) {
  Report prompts = Report::list();
  for (const auto& [name, prompt] : embedder.prompts) prompts.push(name);
  return Report::record()
      .add("task", "task", embedder.is_reranker ? "rerank" : "embed")
      .add("width", "width", embedder.width)
      .add("max_tokens", "most tokens in a text", embedder.max_tokens)
      .add("prompts", "prompts", std::move(prompts));
}

// "0-3, 5"
std::string runs_of(const std::vector<int>& numbers) {
  std::string text;
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const bool continues = i > 0 && numbers[i] == numbers[i - 1] + 1;
    if (continues && i + 1 < numbers.size() && numbers[i + 1] == numbers[i] + 1) continue;
    text += (continues ? "-" : i > 0 ? ", " : "") + std::to_string(numbers[i]);
  }
  return text;
}

Report describe_taps(const ModelGraph& model) {
  Report rows = Report::list();
  for (const TapFamily& family : tap_families(model)) {
    rows.push(Report::record()
                  .add("name", "tap", family.pattern)
                  .add("width", "width", family.per_key ? fmt::format("{} x keys", family.width) : Report(family.width))
                  .add("layers", Report::list(family.layers))
                  .add("layer_ranges", "layers", runs_of(family.layers))
                  .add("aliases", "also", Report::list(family.aliases)));
  }
  return rows;
}

}  // namespace

Report inspect_model(const std::string& path_or_name, const LoadOptions& options) {
  const OpenedModel opened = open_model(path_or_name, options);
  const Checkpoint& checkpoint = opened.checkpoint;
  const ModelGraph& model = opened.graph;
  require_ple_options_apply(model, options);
  const std::optional<Tokenizer> tokenizer = tokenizer_in(checkpoint.location().tokenizer());
  std::set<std::string> types;
  for (const auto& [name, tensor] : checkpoint.tensors()) types.insert(tensor.dtype);
  Report report =
      Report::record()
          .add("folder", "folder", checkpoint.folder().string())
          .add("adapter", "adapter",
               checkpoint.adapter() != nullptr ? checkpoint.location().adapter.string() : Report())
          .add("architecture", "architecture", model.architecture)
          .add("tensors", "tensors", checkpoint.stored_tensors().size())
          .add("stored_types", "stored as", Report::list(types))
          .add("weights", "weights", model.weights_name)
          .add("kv", "KV cache", kv_name(model.graph))
          .add("tokenizer_vocab_size", "tokenizer's vocabulary", tokenizer ? tokenizer->vocab_size() : Report())
          .add("stop_ids", "stop ids", Report::list(checkpoint.stop_ids()))
          .add("dimensions", "Dimensions", describe_dimensions(model.dimensions));
  if (model.encoder) report.add("encoder", "Encoder", describe_dimensions(model.encoder->dimensions));
  if (model.embedder.refusal.empty()) report.add("embedder", "Pooled result", describe_embedder(model.embedder));
  report.add("sizes", "Sizes", describe_sizes(checkpoint, model))
      .add("classes", "Weights by class", describe_classes(model))
      .add("caches", "KV cache by layer type", describe_caches(model));
  if (model.ple_table) report.add("ple", "Per-layer embeddings", describe_ple(*model.ple_table, options));
  return report.add("taps", "Taps", describe_taps(model)).add("matrices", describe_tensors(model));
}

}  // namespace strop
