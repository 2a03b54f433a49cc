#include "frame.glsl"

struct ChooseArguments {
  RowSpan rows;
  int vocab_size;
  View logits;
  View result;
};
ARGUMENTS(ChooseArguments);

const uint kMinusInfinityBits = kSignBit | kInfinityBits;
