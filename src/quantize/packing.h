#pragma once

#include <filesystem>
#include <functional>

#include "quantize/error_feedback.h"
#include "quantize/stages.h"
#include "runtime/weight_file.h"

namespace strop::shrink {

/// The text that matrices are rounded to suit.
struct Calibration {
  const ModelGraph& reader;  ///< a copy of the model that is quick to run, and near enough to show the same inputs
  Stages::Text text;
  Effort effort = Effort::kFull;
  /// If set, it sees each matrix's inputs. Of a matrix of experts, it sees those of each expert that has some.
  std::function<void(MatrixId matrix, int expert, const InputSample& sample, const InputFactor& factor)> observe = {};
};

/// Runs the text through the reader layer by layer, and writes each matrix, rounded to suit the inputs that it meets.
/// It leaves out the matrices that are only looked up, and the experts that see next to no tokens.
void write_calibrated(const Calibration& calibration, MatrixWriter& writer, ThreadPool& pool, const Poll& poll);

/// The model with its matrices in other formats, in a passing file at `scratch`. Without a calibration,
/// weights are rounded to the nearest levels. `label` names the phase.
ModelGraph packed_copy(const ModelGraph& model, const Formats& formats, const Calibration* calibration,
                       const std::filesystem::path& scratch, ThreadPool& pool, const Progress& progress,
                       std::string_view label);

void pack_table(const RowTable& table, const File& file, std::size_t offset, ThreadPool& pool, Phase& phase);

}  // namespace strop::shrink
