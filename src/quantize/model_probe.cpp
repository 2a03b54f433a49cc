#include "quantize/model_probe.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace strop {

OpenedModel open_original(const std::string& path_or_name, const LoadOptions& options) {
  OpenedModel opened = open_model(
      path_or_name, {.long_context = options.long_context, .revision = options.revision, .adapter = options.adapter});
  const Checkpoint& checkpoint = opened.checkpoint;
  const std::string folder = checkpoint.folder().string();
  require_logits(opened.graph);
  if (opened.graph.encoder) {
    fail(
        "{}: this model has an encoder, and only decoder-only models can be measured this way. Compare its "
        "translations under each -w instead",
        folder);
  }
  if (checkpoint.is_quantized())
    fail("{}: this model is quantised already. Give its original as MODEL, and this folder with --quantized", folder);
  return opened;
}

void require_same_shape(const ModelGraph& original, const ModelGraph& model, const Checkpoint& checkpoint) {
  const auto same = [](const MatrixLayout& a, const MatrixLayout& b) {
    return a.columns == b.columns && a.depth == b.depth;
  };
  if (std::ranges::equal(original.graph.matrices, model.graph.matrices, same) &&
      std::ranges::equal(original.graph.values, model.graph.values, {}, &Value::name, &Value::name) &&
      original.dimensions.context_length == model.dimensions.context_length) {
    return;
  }
  fail("{}: its architecture or sizes are not MODEL's. Give a folder that was quantised from MODEL",
       checkpoint.folder().string());
}

ValueId block_value(const ModelGraph& model, int layer, std::string_view hook) {
  const std::string name = fmt::format("blocks.{}.{}", layer, hook);
  const auto tap = std::ranges::find(model.taps, name, &Tap::name);
  if (tap == model.taps.end()) fail("the {} architecture does not name its {}", model.architecture, name);
  return tap->value;
}

double mean_row_error(std::span<const float> actual, std::span<const float> expected, std::size_t width,
                      std::span<const float> base) {
  double total = 0;
  double rows = 0;
  for (std::size_t first = 0; first < expected.size(); first += width) {
    double error = 0;
    double energy = 0;
    for (std::size_t i = first; i < first + width; ++i) {
      const double wanted = expected[i];
      error += std::pow(actual[i] - wanted, 2);
      energy += std::pow(base.empty() ? wanted : wanted - base[i], 2);
    }
    if (energy == 0) continue;
    total += std::sqrt(error / energy);
    rows += 1;
  }
  return rows > 0 ? total / rows : 0;
}

}  // namespace strop
