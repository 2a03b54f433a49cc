#include "quantize/budget.h"

namespace strop::shrink {
namespace {

std::size_t bytes_as(MatrixLayout layout, WeightFormat format) {
  layout.format = format;
  return layout.bytes();
}

struct Upgrade {
  std::size_t matrix = 0;
  WeightFormat format{};
  std::size_t bytes = 0;
  double gain_per_byte = 0;
};

// Any wider format counts, not only the next: q8 may be worth its bytes where q6 is not.
Upgrade best_upgrade(const ModelGraph& model, std::span<const Sensitivity> sensitivities, const Formats& formats,
                     std::size_t spare) {
  Upgrade best;
  for (std::size_t id = 0; id < formats.matrices.size(); ++id) {
    const WeightFormat current = formats.matrices[id];
    if (info(current).is_float()) continue;
    for (const WeightFormat format : kIntegerFormats) {
      if (format == current) break;
      const std::size_t bytes =
          bytes_as(model.graph.matrices[id], format) - bytes_as(model.graph.matrices[id], current);
      const double gain =
          (sensitivities[id].cost(current) - sensitivities[id].cost(format)) / static_cast<double>(bytes);
      if (bytes <= spare && gain > best.gain_per_byte) best = {id, format, bytes, gain};
    }
  }
  return best;
}

}  // namespace

Formats uniform_formats(const ModelGraph& model, WeightFormat format) {
  Formats formats{.table = format};
  for (std::size_t id = 0; id < model.roles.size(); ++id) {
    formats.matrices.push_back(is_never_quantized(model.roles[id].kind) ? model.sources[id].format : format);
  }
  return formats;
}

PackedSize packed_size(const ModelGraph& model, const Formats& formats) {
  PackedSize size;
  for (std::size_t id = 0; id < formats.matrices.size(); ++id) {
    if (info(formats.matrices[id]).is_float()) continue;
    size.weights += static_cast<double>(model.graph.matrices[id].weights());
    size.bytes += bytes_as(model.graph.matrices[id], formats.matrices[id]);
  }
  if (model.ple_table && !info(formats.table).is_float()) {
    RowTable table = *model.ple_table;
    table.format = formats.table;
    size.weights += static_cast<double>(table.rows) * table.width;
    size.bytes += table.bytes();
  }
  return size;
}

Formats spend_budget(const ModelGraph& model, std::span<const Sensitivity> sensitivities, std::size_t bytes) {
  Formats formats = uniform_formats(model, WeightFormat::kQ2);
  // The table is not tried, so it gets what everything could have.
  for (const WeightFormat format : kIntegerFormats) {
    formats.table = format;
    if (packed_size(model, uniform_formats(model, format)).bytes <= bytes) break;
  }
  for (std::size_t spare = bytes - packed_size(model, formats).bytes;;) {
    const Upgrade upgrade = best_upgrade(model, sensitivities, formats, spare);
    if (upgrade.bytes == 0) return formats;
    formats.matrices[upgrade.matrix] = upgrade.format;
    spare -= upgrade.bytes;
  }
}

}  // namespace strop::shrink
