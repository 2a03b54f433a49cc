#include "measure/inspection.h"

#include <set>

#include "formats/hub.h"
#include "generate/model_state.h"
#include "models/footprint.h"
#include "weights/policy.h"

namespace strop {
namespace {

Report describe_dimensions(const Dimensions& dimensions) {
  return Report::record()
      .add("layers", "layers", dimensions.layers)
      .add("width", "width", dimensions.width)
      .add("mlp_width", "MLP width", dimensions.mlp_width)
      .add("heads", "query heads", dimensions.heads)
      .add("kv_heads", "KV heads", dimensions.kv_heads)
      .add("head_size", "head size", dimensions.head_size)
      .add("vocab_size", "vocabulary", dimensions.vocab_size)
      .add("context_length", "context", dimensions.context_length);
}

Report describe_sizes(const Checkpoint& checkpoint, const ModelGraph& model) {
  std::size_t file_bytes = 0;
  for (const auto& [name, tensor] : checkpoint.tensors()) file_bytes += tensor.bytes.size();
  const Footprint sizes = footprint(model);
  const Cost token = pass_cost(model, 0, 1);
  return Report::record()
      .add("parameters", "parameters", {sizes.parameters, Unit::kCount})
      .add("file_bytes", "tensors in the files", {file_bytes, Unit::kBytes})
      .add("packed_bytes", "packed weights", {sizes.packed_bytes, Unit::kBytes})
      .add("read_bytes_per_token", "read per decoded token", {static_cast<std::int64_t>(token.bytes), Unit::kBytes})
      .add("multiply_adds_per_token", "multiply-adds per token",
           {static_cast<std::int64_t>(token.operations / 2), Unit::kCount})
      .add("kv_bytes_per_token", "KV per token", {sizes.kv_bytes_per_token, Unit::kBytes})
      .add("kv_bytes_at_full_context", "KV at full context",
           {kv_bytes(model, model.dimensions.context_length), Unit::kBytes});
}

}  // namespace

Report inspect_model(const std::string& path_or_name, const LoadOptions& options) {
  const Checkpoint checkpoint(resolve_model(path_or_name, ModelFiles::kAll));
  const ModelGraph model = describe_model(checkpoint, options);
  const std::optional<Tokenizer> tokenizer = tokenizer_in(checkpoint.folder());
  std::set<std::string> types;
  for (const auto& [name, tensor] : checkpoint.tensors()) types.insert(tensor.dtype);
  return Report::record()
      .add("folder", "folder", checkpoint.folder().string())
      .add("architecture", "architecture", model.architecture)
      .add("tensors", "tensors", checkpoint.tensors().size())
      .add("stored_types", "stored as", Report::list(types))
      .add("weights", "weights", options.weights)
      .add("kv", "KV cache", Policy(options.weights, options.kv).kv().name())
      .add("tokenizer_vocab_size", "tokenizer's vocabulary", tokenizer ? tokenizer->vocab_size() : Report())
      .add("stop_ids", "stop ids", Report::list(checkpoint.stop_ids()))
      .add("dimensions", "Dimensions", describe_dimensions(model.dimensions))
      .add("sizes", "Sizes", describe_sizes(checkpoint, model));
}

}  // namespace strop
