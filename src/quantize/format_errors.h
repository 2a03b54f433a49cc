#pragma once

#include <array>

#include "quantize/error_feedback.h"

// How each format's error compares with the others' for one matrix, measured on a few of its columns.
namespace strop::shrink {

/// The calibration text is read by a copy of the model in the first format. A trial puts the second in its place.
constexpr WeightFormat kReaderFormat = WeightFormat::kQ6;
constexpr WeightFormat kTrialFormat = WeightFormat::kQ3;

/// Squared errors by WeightFormat, in units of the squared change that a trial makes.
using FormatErrors = std::array<double, kWeightFormats>;

/// A guess from the format's size alone.
double nominal_error(WeightFormat format);

/// For one expert of a matrix that is looked up, or whose inputs are unknown.
FormatErrors weight_errors(const MatrixSource& source, const MatrixLayout& reader, ThreadPool& pool);

/// For one that multiplies such inputs. It runs the kernels, so the rounding of the inputs counts too.
FormatErrors output_errors(const MatrixSource& source, const MatrixLayout& reader, const InputSample& sample,
                           const InputFactor& factor, ThreadPool& pool);

}  // namespace strop::shrink
