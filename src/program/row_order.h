#pragma once

#include <vector>

#include "program/backend.h"

namespace strop {

/// Puts the rows of a run in the order that a back end computes them in: those that the segments ask for come first.
/// An op with Rows::kLast then simply works on the first rows, and no kernel has to gather them. The order changes no
/// result, since all of a run's keys and values are cached before any query reads them.
class RowOrder {
 public:
  explicit RowOrder(const Program& program);

  /// The same run, with at least one segment. It lasts until the next call.
  const RunArguments& arrange(const RunArguments& given);
  /// How many rows an op or a value has in that run.
  int count(Rows rows) const { return rows == Rows::kLast ? last_rows_ : static_cast<int>(arranged_.tokens.size()); }

 private:
  void take_rows(const RunArguments& given, int first, const Segment& piece);

  bool gives_last_rows_;
  std::vector<std::size_t> input_widths_;
  RunArguments arranged_{};
  int last_rows_ = 0;
  Segment only_segment_{};
  std::vector<Segment> segments_;
  std::vector<TokenId> tokens_;
  std::vector<std::vector<float>> inputs_;
  std::vector<const float*> input_addresses_;
};

}  // namespace strop
