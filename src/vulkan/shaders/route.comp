#version 460
// A workgroup for each row.
#include "frame.glsl"
#include "functions.glsl"
#include "ranks.glsl"

struct RouteArguments {
  RowSpan rows;
  int experts;
  int slots;
  int sigmoid;
  int renormalize;
  float epsilon;
  float scale;
  Address selection_bias;
  Address expert_scales;
  View logits;
  View result;
};
ARGUMENTS(RouteArguments);

float largest;
float total;

uint logit_bits(int expert) { return ReadWords(row_of(a.logits, ROW)).at[expert]; }

float score_of(int expert) {
  const float logit = uintBitsToFloat(logit_bits(expert));
  return a.sigmoid != 0 ? logistic(logit) : bounded_exp(logit - largest) / total;
}

void run() {
  if (ROW >= count_rows(a.rows)) return;
  Ranked own = 0ul;
  for (int expert = THREAD; expert < a.experts; expert += kThreads)
    own = better(own, is_finite(logit_bits(expert)) ? rank_of(logit_bits(expert), expert) : kAboveAll);
  own = best_of_all(own);
  // The experts are still read, so they must exist. The weights carry the fault on to the logits.
  if (own == kAboveAll) {
    for (int slot = THREAD; slot < a.slots; slot += kThreads) {
      Words(row_of(a.result, ROW)).at[slot] = kNanBits;
      set_element(a.result, ROW, a.slots + slot, float(slot));
    }
    return;
  }
  largest = uintBitsToFloat(score_bits_of(own));
  total = 0;
  for (int expert = THREAD; expert < a.experts; expert += kThreads)
    total += bounded_exp(uintBitsToFloat(logit_bits(expert)) - largest);
  total = sum_of_all(total);

  Ranked best = kAboveAll;
  float sum = a.epsilon;
  ROLLED for (int slot = 0; slot < a.slots; ++slot) {
    own = 0ul;
    for (int expert = THREAD; expert < a.experts; expert += kThreads) {
      // Without a bias the logits give the same order, and tell apart scores that have rounded to the same value.
      uint bits = logit_bits(expert);
      if (a.selection_bias != kNull) bits = floatBitsToUint(score_of(expert) + float_at(a.selection_bias, expert));
      const Ranked ranked = rank_of(bits, expert);
      if (ranked < best) own = better(own, ranked);
    }
    best = best_of_all(own);
    sum += score_of(id_of(best));
    if (slot % kThreads == THREAD) set_element(a.result, ROW, a.slots + slot, float(id_of(best)));
  }
  const float scale = a.renormalize != 0 ? a.scale / max(sum, 1.17549435e-38) : a.scale;
  for (int slot = THREAD; slot < a.slots; slot += kThreads) {
    const int expert = int(Floats(row_of(a.result, ROW)).at[a.slots + slot]);
    set_element(a.result, ROW, slot, score_of(expert) * (scale * float_or(a.expert_scales, expert, 1)));
  }
}
