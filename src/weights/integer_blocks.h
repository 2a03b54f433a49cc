#pragma once

#include "weights/format.h"

namespace strop {

/// Calls `visit.operator()<format, Block>()` for each integer format. Every CPU table is filled from this list.
template <class Visit>
constexpr void for_each_integer_block(Visit visit) {
  visit.template operator()<WeightFormat::kQ8, Q8Block>();
  visit.template operator()<WeightFormat::kQ6, Q6Block>();
  visit.template operator()<WeightFormat::kQ5, Q5Block>();
  visit.template operator()<WeightFormat::kQ4, Q4Block>();
  visit.template operator()<WeightFormat::kQ3, Q3Block>();
  visit.template operator()<WeightFormat::kTernary, TernaryBlock>();
}

}  // namespace strop
