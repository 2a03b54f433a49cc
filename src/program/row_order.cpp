#include "program/row_order.h"

#include <algorithm>

namespace strop {

RowOrder::RowOrder(const Program& program) : gives_last_rows_(program.gives_last_rows) {
  for (std::size_t id = 0; id < program.placements.size(); ++id) {
    const int input = program.placements[id].input;
    if (input == kAbsent) continue;
    input_widths_.resize(std::max<std::size_t>(input_widths_.size(), input + 1));
    input_widths_[input] = program.placements[id].width;
  }
  inputs_.resize(input_widths_.size());
}

void RowOrder::take_rows(const RunArguments& given, int first, const Segment& piece) {
  if (piece.rows == 0) return;
  segments_.push_back(piece);
  const auto tokens = given.tokens.subspan(first, piece.rows);
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const float* rows = given.inputs[i] + first * input_widths_[i];
    inputs_[i].insert(inputs_[i].end(), rows, rows + piece.rows * input_widths_[i]);
  }
}

const RunArguments& RowOrder::arrange(const RunArguments& given) {
  arranged_ = given;
  last_rows_ = static_cast<int>(given.tokens.size());
  only_segment_ = {.rows = last_rows_, .position = given.position};
  if (given.segments.empty()) arranged_.segments = {&only_segment_, 1};
  if (!gives_last_rows_) return arranged_;

  segments_.clear();
  tokens_.clear();
  for (std::vector<float>& rows : inputs_) rows.clear();
  int end = 0;
  for (Segment piece : arranged_.segments) {
    const int others = piece.rows - piece.last_rows;
    const int skipped = piece.gives_first_rows ? 0 : others;
    const int start = end + skipped;
    end += piece.rows;
    piece.position += skipped;
    piece.rows = piece.last_rows;
    piece.later_rows = others - skipped;
    take_rows(given, start, piece);
  }
  last_rows_ = static_cast<int>(tokens_.size());
  int first = 0;
  for (const Segment& segment : arranged_.segments) {
    Segment piece = segment;
    const int skipped = segment.gives_first_rows ? segment.last_rows : 0;
    piece.position += skipped;
    piece.rows -= segment.last_rows;
    piece.later_rows = segment.last_rows - skipped;
    piece.last_rows = 0;
    take_rows(given, first + skipped, piece);
    first += segment.rows;
  }
  input_addresses_.clear();
  for (const std::vector<float>& rows : inputs_) input_addresses_.push_back(rows.data());
  arranged_.tokens = tokens_;
  arranged_.segments = segments_;
  arranged_.inputs = input_addresses_;
  return arranged_;
}

}  // namespace strop
