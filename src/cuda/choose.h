#pragma once

#include "cuda/frame.h"
#include "cuda/runtime.h"

namespace strop::cuda {

struct ChooseArguments {
  RowSpan rows;
  int vocab_size;
  View logits;
  View output;
};

STROP_LAUNCHER void launch_choose(Stream& stream, const ChooseArguments& arguments);
/// After launch_choose, takes one step of a Chain: each row's best token becomes its input, with the rule that follows.
STROP_LAUNCHER void launch_advance(Stream& stream, const ChooseArguments& arguments);

}  // namespace strop::cuda
