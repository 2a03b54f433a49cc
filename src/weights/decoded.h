#pragma once

#include "formats/row_decoder.h"
#include "weights/matrix.h"

// Weights that come from a RowDecoder.
namespace strop {

/// The format that holds rows of this coding and depth exactly, in the least room. f32 holds them all.
WeightFormat exact_format(const Coding& coding, int depth);

/// pack_matrix for one matrix, panel by panel. Codes that the layout's format holds are moved as they are.
void pack_decoded(const MatrixSource& source, const MatrixLayout& layout, std::byte* out, ThreadPool& pool);

}  // namespace strop
