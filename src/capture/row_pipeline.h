#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/buffer.h"
#include "capture/batch.h"
#include "capture/tap_runner.h"
#include "strop/store.h"

namespace strop {

/// Which of the computed rows are stored.
struct RowFilter {
  std::vector<TokenId> skipped_tokens;  ///< sorted
  std::uint64_t skipped_rows = 0;       ///< at the start, and not counting those tokens

  bool keeps(TokenId token) const;
  /// Those whose tokens it keeps.
  std::uint64_t rows_in(const Window& window) const;
};

/// Calls `work` at a time when nothing else uses the session.
using SessionTurn = std::function<void(const std::function<void()>& work, const Poll& poll)>;

/// Runs windows through a program. There are two sets of outputs, so that a store can convert and write one batch while
/// the next is computed.
class RowPipeline {
 public:
  /// Each batch takes a `turn`. Without one, the session is the program's alone.
  explicit RowPipeline(TapRunner& program, SessionTurn turn = {});

  /// The rows that `take` gets stay as they are until its next call has returned. They live as long as the pipeline.
  void run(const WindowSource& windows, RowFilter filter, const std::function<void(store::Rows)>& take,
           const Poll& poll);

 private:
  struct Side {
    WindowBatch batch;
    Buffer memory;
    std::vector<float*> outputs;
  };

  store::Rows kept_rows(Side& side, RowFilter& filter) const;

  TapRunner& program_;
  SessionTurn turn_;
  std::array<Side, 2> sides_;
};

}  // namespace strop
