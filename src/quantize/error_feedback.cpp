#include "quantize/error_feedback.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "weights/rotation.h"

namespace strop::shrink {
namespace {

// Rounds a few panels at a time on one thread, from the last span to the first.
class PanelRounder {
 public:
  PanelRounder(const MatrixSource& source, const MatrixLayout& layout, const InputFactor& factor, Effort effort)
      : source_(source),
        layout_(layout),
        factor_(factor),
        search_(layout.format, factor, effort),
        memory_(sizeof(float) * kTaskColumns * factor.size()),
        state_{memory_.as<DenseBlock<float>>(), static_cast<std::size_t>(factor.size() / kBlockDepth)},
        targets_(sizeof(float) * kTaskColumns * kSpanDepth),
        columns_(static_cast<std::size_t>(kPanelWidth) * layout.depth) {}

  void round_panels(int first_panel, std::byte* out) {
    const int panels = std::min(kTaskPanels, layout_.panels() - first_panel);
    for (int panel = 0; panel < panels; ++panel) load(panel, (first_panel + panel) * kPanelWidth);
    for (int first = (factor_.size() - 1) / kSpanDepth * kSpanDepth; first >= 0; first -= kSpanDepth) {
      const int rows = std::min(kSpanDepth, factor_.size() - first);
      auto* targets = targets_.as<float>();
      for (int k = 0; k < rows; ++k) {
        for (int panel = 0; panel < panels; ++panel)
          std::memcpy(&targets[k * kTaskColumns + panel * kPanelWidth], row_at(panel, first + k), sizeof(Lanes));
      }
      add_feedback(factor_, first, rows, first + rows, factor_.segment_end(first),
                   state_.from((first + rows) / kBlockDepth), panels, targets);
      if (!search_.round(first, std::min(rows, layout_.depth - first), panels, targets,
                         state_.from(first / kBlockDepth))) {
        refuse_weights(source_, layout_.format);
      }
      const std::size_t offset = factor_.order[first] / kSpanDepth * info(layout_.format).span_bytes();
      for (int panel = 0; panel < panels; ++panel)
        search_.store(panel, out + (first_panel + panel) * layout_.panel_bytes() + offset);
    }
  }

 private:
  float* row_at(int panel, int position) const {
    return state_.at(panel, position / kBlockDepth).values[position % kBlockDepth];
  }

  void load(int panel, int first_column) {
    const int count = std::min(kPanelWidth, layout_.columns - first_column);
    widen_columns(source_, layout_.depth, first_column, count, columns_.data());
    for (int position = 0; position < factor_.size(); ++position) {
      const std::size_t input = factor_.order[position];
      const std::size_t depth = layout_.depth;
      float* row = row_at(panel, position);
      for (int c = 0; c < kPanelWidth; ++c) row[c] = c < count && input < depth ? columns_[c * depth + input] : 0;
    }
    if (factor_.is_rotated) rotate(row_at(panel, 0), layout_.depth, kPanelWidth);
  }

  const MatrixSource& source_;
  const MatrixLayout& layout_;
  const InputFactor& factor_;
  SpanSearch search_;
  Buffer memory_;
  PanelBlocks state_;  ///< a block's weights by position, and its errors once it is rounded
  Buffer targets_;
  std::vector<float> columns_;
};

}  // namespace

void pack_with_feedback(const MatrixSource& source, const MatrixLayout& layout, const InputFactor& factor,
                        Effort effort, std::byte* out, ThreadPool& pool, const Poll& poll) {
  if (factor.is_rotated != info(layout.format).is_rotated()) throw std::logic_error("the factor is for other formats");
  const int tasks = ceil_div(layout.panels(), kTaskPanels);
  const int tasks_between_polls = 8 * pool.size();
  std::vector<std::optional<PanelRounder>> rounders(pool.size());
  for (int first = 0; first < tasks; first += tasks_between_polls) {
    poll();
    pool.for_each(std::min(tasks_between_polls, tasks - first), [&](std::size_t task, int thread) {
      if (!rounders[thread]) rounders[thread].emplace(source, layout, factor, effort);
      rounders[thread]->round_panels((first + static_cast<int>(task)) * kTaskPanels, out);
    });
    release_source(source, layout);
  }
}

}  // namespace strop::shrink
