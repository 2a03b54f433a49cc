#include "runtime/open_model.h"

#include "weights/narrowing.h"

namespace strop {
namespace {

// The original T5 checkpoints hold bf16 values in f32. Decoding reads every weight for each token, so half the bytes
// is nearly half the time. Decoder-only models are left alone, since this would cost them their quick start.
void narrow_floats(ModelGraph& model) {
  for (std::size_t id = 0; model.encoder && id < model.sources.size(); ++id) {
    MatrixLayout& layout = model.graph.matrices[id];
    if (is_widened_bf16(model.sources[id], layout)) layout.format = WeightFormat::kBF16;
  }
}

}  // namespace

OpenedModel open_model(const std::string& path_or_name, const LoadOptions& options, const Poll& poll) {
  return reopen_model(locate_model(path_or_name, {options.revision, options.adapter}, poll), options, poll);
}

OpenedModel reopen_model(const ModelLocation& location, const LoadOptions& options, const Poll& poll) {
  Checkpoint checkpoint(location, poll);
  ModelGraph graph = describe_model(checkpoint, options);
  narrow_floats(graph);
  return {std::move(checkpoint), std::move(graph)};
}

}  // namespace strop
