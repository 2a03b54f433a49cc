#pragma once

#include "quantize/input_factor.h"
#include "weights/matrix.h"

namespace strop::shrink {

/// A trial only has to tell how much rounding hurts, so it searches less.
enum class Effort { kTrial, kFull };

/// As pack_matrix for an integer format, but each weight's rounding error is made up for by the weights that are
/// rounded after it (GPTQ), and scales are chosen by what their error costs on those inputs. It takes one expert.
void pack_with_feedback(const MatrixSource& source, const MatrixLayout& layout, const InputFactor& factor,
                        Effort effort, std::byte* out, ThreadPool& pool, const Poll& poll);

}  // namespace strop::shrink
