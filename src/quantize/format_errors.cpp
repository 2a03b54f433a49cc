#include "quantize/format_errors.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "cpu/panels.h"
#include "cpu/schedule.h"

namespace strop::shrink {
namespace {

// One panel from the middle of a matrix. A head's first columns are special tokens, which are not typical.
class SampledPanel {
 public:
  SampledPanel(const MatrixSource& source, const MatrixLayout& layout)
      : layout_{WeightFormat::kF32, std::min(layout.columns, kPanelWidth), layout.depth},
        weights_(layout_.weights()),
        source_{source.name, reinterpret_cast<const std::byte*>(weights_.data()), WeightFormat::kF32,
                static_cast<std::size_t>(layout.depth), 1} {
    widen_columns(source, layout.depth, (layout.columns - layout_.columns) / 2, layout_.columns, weights_.data());
  }

  MatrixLayout layout(WeightFormat format) const { return layout_.in_format(format); }

  /// Without a factor, to the nearest levels.
  Buffer packed(WeightFormat format, const InputFactor* factor) const {
    Buffer bytes(layout(format).bytes());
    ThreadPool alone(1);
    if (factor == nullptr) {
      pack_matrix(source_, layout(format), bytes.data(), alone);
    } else {
      pack_with_feedback(source_, layout(format), *factor, Effort::kTrial, bytes.data(), alone, [] {});
    }
    return bytes;
  }

 private:
  MatrixLayout layout_;
  std::vector<float> weights_;
  MatrixSource source_;
};

double squared_distance(const std::vector<float>& a, const std::vector<float>& b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum += (static_cast<double>(a[i]) - b[i]) * (a[i] - b[i]);
  return sum;
}

// Rows that are spread over the sample, at equal length. A text's first row can be a thousand times longer than the
// rest, and its error, which feedback cancels in any format, would hide theirs.
std::vector<float> sampled_rows(const InputSample& sample) {
  const std::size_t count = std::min<std::size_t>(sample.rows, 96);
  std::vector<float> rows(count * sample.width);
  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t row = index * sample.rows / count;
    const double energy = sample.energy(row);
    const double factor = energy > 0 ? 1 / std::sqrt(energy) : 0;
    std::ranges::transform(sample.row(row), &rows[index * sample.width],
                           [&](float value) { return static_cast<float>(factor * value); });
  }
  return rows;
}

std::vector<float> sampled_outputs(const MatrixLayout& layout, const Buffer& packed, const std::vector<float>& values) {
  const int rows = static_cast<int>(values.size() / layout.depth);
  const cpu::Kernels& kernels = cpu::kernels();
  const cpu::InputKernels& encoder = kernels.inputs[static_cast<int>(info(layout.format).input)];
  const std::size_t stride = round_up(ceil_div(layout.depth, kBlockDepth) * encoder.block_bytes, kCacheLine);
  const Buffer inputs(rows * stride);
  for (int row = 0; row < rows; ++row)
    encoder.encode(&values[static_cast<std::size_t>(row) * layout.depth], layout.depth, inputs.data() + row * stride);
  std::vector<float> outputs(static_cast<std::size_t>(rows) * kPanelWidth);
  const cpu::Schedule schedule = cpu::default_schedule(layout, rows, 1);
  const Buffer scratch(cpu::scratch_bytes(schedule) + kCacheLine);
  const cpu::Product product{.input = inputs.data(),
                             .input_stride = stride,
                             .weights = cpu::packed_panels(layout, packed.data()),
                             .output = outputs.data(),
                             .output_stride = kPanelWidth,
                             .rows = rows,
                             .columns = kPanelWidth,
                             .depth = layout.depth,
                             .accumulate = false,
                             .format = &info(layout.format)};
  cpu::multiply_block(kernels, layout.format, product, schedule, scratch.data());
  return outputs;
}

// Errors that are a good part of the signal do more harm than their size says.
constexpr double kExcessHarm = 4;

// `result(format, is_candidate)` gives what the panel yields in a format: as a candidate, or else plainly rounded.
FormatErrors compare_formats(WeightFormat reader, ThreadPool& pool,
                             const std::function<std::vector<float>(WeightFormat, bool)>& result) {
  const std::vector<float> exact = result(WeightFormat::kF32, false);
  const double signal = squared_distance(exact, std::vector<float>(exact.size()));
  const double change = squared_distance(result(kTrialFormat, true), result(reader, false));
  FormatErrors errors{};
  pool.for_each(std::size(kIntegerFormats), [&](std::size_t index, int /*thread*/) {
    const WeightFormat format = kIntegerFormats[index];
    const double error = squared_distance(result(format, true), exact);
    errors[static_cast<int>(format)] =
        change > 0 && signal > 0 ? error / change * (1 + kExcessHarm * error / signal) : nominal_error(format);
  });
  return errors;
}

}  // namespace

double nominal_error(WeightFormat format) {
  const auto bits = [](WeightFormat of) {
    return 8 * static_cast<double>(info(of).block_bytes) / kPanelWidth / kBlockDepth;
  };
  return std::pow(4, bits(kTrialFormat) - bits(format));
}

FormatErrors weight_errors(const MatrixSource& source, const MatrixLayout& reader, ThreadPool& pool) {
  const SampledPanel panel(source, reader);
  return compare_formats(reader.format, pool, [&](WeightFormat format, bool /*is_candidate*/) {
    const MatrixLayout layout = panel.layout(format);
    const Buffer packed = panel.packed(format, nullptr);
    std::vector<float> weights(layout.weights());
    for (int column = 0; column < layout.columns; ++column)
      read_column(layout, packed.data(), column, &weights[static_cast<std::size_t>(column) * layout.depth]);
    return weights;
  });
}

FormatErrors output_errors(const MatrixSource& source, const MatrixLayout& reader, const InputSample& sample,
                           const InputFactor& factor, ThreadPool& pool) {
  const SampledPanel panel(source, reader);
  const std::vector<float> rows = sampled_rows(sample);
  return compare_formats(reader.format, pool, [&](WeightFormat format, bool is_candidate) {
    return sampled_outputs(panel.layout(format), panel.packed(format, is_candidate ? &factor : nullptr), rows);
  });
}

}  // namespace strop::shrink
