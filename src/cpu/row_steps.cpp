#include <algorithm>
#include <cassert>
#include <cmath>
#include <utility>

#include "cpu/step.h"

namespace strop::cpu {
namespace {

// An op whose rows are independent and cheap. Each thread takes a fixed share of them.
template <class TypedOp>
class RowStep final : public Step {
 public:
  RowStep(Device& device, const TypedOp& op, Rows rows) : Step(device, rows), op_(op) {
    if constexpr (std::is_same_v<TypedOp, Scale>) {
      if (op.gain == kAbsent) constants_.assign(device.graph.values[op.input].width, op.constant);
    }
  }

  void run(const Frame& frame, int thread) override {
    const RowRange range = share_of_rows(frame, thread);
    for (int row = range.first; row < range.last; ++row) {
      if constexpr (std::is_same_v<TypedOp, Norm> || std::is_same_v<TypedOp, Rotate>) {
        compute(op_, frame, row, share_of_columns(frame.slots[op_.input].width, thread));
      } else {
        compute(op_, frame, row);
      }
    }
  }

  bool keeps_to_own_rows() const override { return true; }

 private:
  void compute(const Embed& op, const Frame& frame, int row) const {
    const int index = op.by_position ? frame.places[row].position + op.offset : frame.tokens[row];
    const Matrix& table = device_.matrices[op.table];
    // Matrices share one allocation, so AddressSanitizer would miss a row past the end.
    assert(index >= 0 && index < table.layout.columns);
    read_column(table.layout, table.experts.front().data, index, frame.row(op.output, row));
  }

  void compute(const Norm& op, const Frame& frame, int row, RowRange columns) const {
    normalize(op.parameters, frame.row(op.input, row) + columns.first, columns.last - columns.first,
              frame.row(op.output, row) + columns.first);
  }

  void compute(const Pointwise& op, const Frame& frame, int row) const {
    device_.kernels.combine({.input = frame.operand(op.input, row),
                             .activation = op.activation,
                             .factor = frame.operand(op.factor, row),
                             .addend = frame.operand(op.addend, row),
                             .output = frame.row(op.output, row),
                             .rows = 1,
                             .columns = static_cast<int>(frame.slots[op.output].width)});
  }

  void compute(const Scale& op, const Frame& frame, int row) const {
    device_.kernels.combine({.input = frame.operand(op.input, row),
                             .factor = {op.gain == kAbsent ? constants_.data() : device_.vector(op.gain)},
                             .output = frame.row(op.output, row),
                             .rows = 1,
                             .columns = static_cast<int>(frame.slots[op.output].width)});
  }

  void compute(const Slice& op, const Frame& frame, int row) const {
    const std::size_t from = frame.slots[op.input].width / op.heads;
    const std::size_t to = frame.slots[op.output].width / op.heads;
    for (int head = 0; head < op.heads; ++head)
      std::copy_n(frame.row(op.input, row) + head * from + op.first, to, frame.row(op.output, row) + head * to);
  }

  void compute(const Reorder& op, const Frame& frame, int row) const {
    const float* input = frame.row(op.input, row);
    const float* order = device_.vector(op.order);
    std::transform(order, order + frame.slots[op.output].width, frame.row(op.output, row),
                   [input](float column) { return input[static_cast<int>(column)]; });
  }

  void compute(const Join& op, const Frame& frame, int row) const {
    float* next = frame.row(op.output, row);
    for (const Join::Part& part : op.parts) {
      next = part.value == kAbsent ? std::fill_n(next, part.count, 0.0F)
                                   : std::copy_n(frame.row(part.value, row) + part.first, part.count, next);
    }
  }

  // A product of the row's weights with its slots, which are read as a row-major matrix.
  void compute(const MixSlots& op, const Frame& frame, int row) const {
    const std::size_t width = frame.slots[op.output].width;
    const auto bytes = [&](ValueId value) { return reinterpret_cast<const std::byte*>(frame.row(value, row)); };
    device_.kernels.multiply[static_cast<int>(WeightFormat::kF32)](
        {.input = bytes(op.routes),
         .weights = {bytes(op.slots), kPanelWidth * sizeof(float), width * sizeof(float)},
         .output = frame.row(op.output, row),
         .rows = 1,
         .columns = static_cast<int>(width),
         .depth = static_cast<int>(frame.slots[op.routes].width / 2)},
        {1, kPanelWidth, true, 0}, nullptr);
  }

  void compute(const RotaryAngles& op, const Frame& frame, int row) const {
    const std::vector<float>& frequencies = device_.graph.vectors[op.frequencies];
    float* angles = frame.row(op.output, row);
    for (std::size_t i = 0; i < frequencies.size(); ++i) {
      // Rounded to fp32 as in training: far into a sequence, the exact angle differs visibly.
      const float angle = static_cast<float>(frame.places[row].position) * frequencies[i];
      angles[i] = std::cos(angle) * op.scale;
      angles[frequencies.size() + i] = std::sin(angle) * op.scale;
    }
  }

  void compute(const Rotate& op, const Frame& frame, int row, RowRange columns) const {
    const std::size_t rotated = frame.slots[op.angles].width;
    for (std::size_t head = columns.first; std::cmp_less(head, columns.last); head += rotated + op.unrotated) {
      const float* input = frame.row(op.input, row) + head;
      float* output = frame.row(op.output, row) + head;
      device_.kernels.rotate(input, frame.row(op.angles, row), static_cast<int>(rotated), output);
      std::copy_n(input + rotated, op.unrotated, output + rotated);
    }
  }

  TypedOp op_;
  std::vector<float> constants_;
};

}  // namespace

std::unique_ptr<Step> make_step(Device& device, const Node& node) {
  const auto make = [&]<class TypedOp>(const TypedOp& op) -> std::unique_ptr<Step> {
    if constexpr (std::is_same_v<TypedOp, Linear>) {
      return (op.routes == kAbsent ? make_linear_step : make_expert_step)(device, op, node.rows);
    } else if constexpr (std::is_same_v<TypedOp, Route>) {
      return make_route_step(device, op, node.rows);
    } else if constexpr (std::is_same_v<TypedOp, Convolve>) {
      return make_convolve_step(device, op);
    } else if constexpr (std::is_same_v<TypedOp, Scan>) {
      return make_scan_step(device, op);
    } else if constexpr (std::is_same_v<TypedOp, CacheWrite>) {
      return make_cache_write_step(device, op, node.rows);
    } else if constexpr (std::is_same_v<TypedOp, Attention>) {
      return make_attention_step(device, op, node.rows);
    } else if constexpr (std::is_same_v<TypedOp, AttentionPart>) {
      return make_attention_part_step(device, op, node.rows);
    } else if constexpr (std::is_same_v<TypedOp, Choose>) {
      return make_choose_step(device, op, node.rows);
    } else {
      return std::make_unique<RowStep<TypedOp>>(device, op, node.rows);
    }
  };
  return std::visit(make, node.op);
}

}  // namespace strop::cpu
