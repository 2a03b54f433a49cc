#pragma once

#include "gpu/arguments/frame.h"

namespace strop::gpu {

struct ChooseArguments {
  RowSpan rows;
  int vocab_size;
  View logits;
  View output;
};

}  // namespace strop::gpu
