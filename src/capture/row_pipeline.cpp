#include "capture/row_pipeline.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace strop {

bool RowFilter::keeps(TokenId token) const { return !std::ranges::binary_search(skipped_tokens, token); }

std::uint64_t RowFilter::rows_in(const Window& window) const {
  return std::ranges::count_if(window.ids, [&](TokenId id) { return keeps(id); });
}

RowPipeline::RowPipeline(TapRunner& program, SessionTurn turn) : program_(program), turn_(std::move(turn)) {
  std::vector<std::size_t> offsets{0};
  for (const std::size_t width : program.widths())
    offsets.push_back(offsets.back() + round_up(width * program.max_rows(), kCacheLine / sizeof(float)));
  for (Side& side : sides_) {
    side.memory = Buffer(offsets.back() * sizeof(float));
    for (std::size_t i = 0; i + 1 < offsets.size(); ++i) side.outputs.push_back(side.memory.as<float>() + offsets[i]);
  }
}

// Moves them to the front.
store::Rows RowPipeline::kept_rows(Side& side, RowFilter& filter) const {
  WindowBatch& batch = side.batch;
  std::size_t kept = 0;
  for (std::size_t row = 0; row < batch.tokens.size(); ++row) {
    if (!filter.keeps(batch.tokens[row])) continue;
    if (filter.skipped_rows > 0) {
      --filter.skipped_rows;
      continue;
    }
    if (kept != row) {
      batch.tokens[kept] = batch.tokens[row];
      batch.documents[kept] = batch.documents[row];
      batch.positions[kept] = batch.positions[row];
      for (std::size_t i = 0; i < side.outputs.size(); ++i) {
        const std::size_t width = program_.widths()[i];
        std::copy_n(side.outputs[i] + row * width, width, side.outputs[i] + kept * width);
      }
    }
    ++kept;
  }
  store::Rows rows{
      kept, {}, {batch.tokens.data(), kept}, {batch.documents.data(), kept}, {batch.positions.data(), kept}};
  for (const std::size_t output : program_.output_of()) rows.taps.push_back({side.outputs[output]});
  return rows;
}

void RowPipeline::run(const WindowSource& windows, RowFilter filter, const std::function<void(store::Rows)>& take,
                      const Poll& poll) {
  // Windows that an earlier run has stored whole are not computed again.
  bool past_skipped = false;
  const auto unfinished = [&](Window& window) {
    while (windows(window)) {
      const std::uint64_t rows = filter.rows_in(window);
      if (past_skipped || rows > filter.skipped_rows) return past_skipped = true;
      filter.skipped_rows -= rows;
      if (poll) poll();
    }
    return false;
  };
  Batcher batcher(unfinished, program_.max_rows());
  for (std::size_t turn = 0; batcher.next(sides_[turn].batch);) {
    Side& side = sides_[turn];
    const auto compute = [&] { program_.run(side.batch.tokens, side.batch.segments, side.outputs, poll); };
    turn_ ? turn_(compute, poll) : compute();
    store::Rows rows = kept_rows(side, filter);
    if (rows.count == 0) continue;
    take(std::move(rows));
    turn = 1 - turn;
  }
}

}  // namespace strop
