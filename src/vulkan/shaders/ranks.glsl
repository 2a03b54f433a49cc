// A score and an id as one number, which is larger for the better of two. 0 is below every score.
#include "reduce.glsl"

#define Ranked uint64_t
const Ranked kAboveAll = ~0ul;

Ranked rank_of(uint score_bits, int id) {
  const uint bits = score_bits == kSignBit ? 0 : score_bits;
  return packUint2x32(uvec2(~uint(id), (bits & kSignBit) != 0 ? ~bits : bits | kSignBit));
}

int id_of(Ranked ranked) { return int(~uint(ranked)); }

uint score_bits_of(Ranked ranked) {
  const uint bits = uint(ranked >> 32);
  return (bits & kSignBit) != 0 ? bits ^ kSignBit : ~bits;
}

Ranked better(Ranked x, Ranked y) { return x < y ? y : x; }
DEFINE_REDUCTION(best_of_all, Ranked, better)
