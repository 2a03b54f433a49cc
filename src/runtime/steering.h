#pragma once

#include <string>
#include <vector>

#include "strop/edit.h"

namespace strop {

/// The edits that add a file's vectors, times `scale`, to every token. `source` is TAP=FILE for a file with one vector,
/// or a FILE whose vectors are named after their taps, or as in llama.cpp's control vectors.
std::vector<Edit> steering_edits(const std::string& source, double scale);

}  // namespace strop
