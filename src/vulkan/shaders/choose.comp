#version 460
// A workgroup for each row. A log-softmax subtracts one number from the whole row, so only the chosen scores take it.
#include "choose.glsl"
#include "functions.glsl"
#include "ranks.glsl"

#define RULE STATE(a.rows, ROW)
#define LOGITS SharedWords(row_of(a.logits, ROW))

const int kInFlight = 8;

// Before any has been changed, the logits can come through every cache.
uint logit_bits(int id, bool is_first_pass) {
  return is_first_pass ? ReadWords(row_of(a.logits, ROW)).at[id] : LOGITS.at[id];
}

// Of the thread's share of the logits. In the first pass, one that is not finite beats all.
Ranked own_best(bool is_first_pass) {
  Ranked best = 0ul;
  for (int start = THREAD; start < a.vocab_size; start += kInFlight * kThreads) {
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      // One past the end repeats the first, so that no branch keeps the loads apart.
      const int id = start + i * kThreads < a.vocab_size ? start + i * kThreads : start;
      const uint bits = logit_bits(id, is_first_pass);
      best = better(best, is_first_pass && !is_finite(bits) ? kAboveAll : rank_of(bits, id));
    }
  }
  return best;
}

// The next best of the share that `taken` came from. All threads search it together.
Ranked next_in_share(Ranked taken) {
  Ranked best = 0ul;
  for (int id = id_of(taken) % kThreads + THREAD * kThreads; id < a.vocab_size; id += kThreads * kThreads) {
    const Ranked ranked = rank_of(LOGITS.at[id], id);
    if (ranked < taken) best = better(best, ranked);
  }
  return best_of_all(best);
}

// What a log-softmax subtracts, as two terms that would lose digits if they were added.
vec2 shift_for(float largest) {
  float sum = 0;
  for (int start = THREAD; start < a.vocab_size; start += kInFlight * kThreads) {
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      const int id = start + i * kThreads;
      const uint bits = LOGITS.at[min(id, a.vocab_size - 1)];
      sum += id < a.vocab_size && is_finite(bits) ? bounded_exp(uintBitsToFloat(bits) - largest) : 0;
    }
  }
  return vec2(largest, log(sum_of_all(sum)));
}

float shifted(uint bits, vec2 shift) {
  precise float score = (uintBitsToFloat(bits) - shift.x) - shift.y;
  return score;
}

void penalize(int id, vec2 shift) {
  const float score = shifted(LOGITS.at[id], shift);
  precise float logit = ((score < 0 ? score * RULE.penalty : score / RULE.penalty) + shift.y) + shift.x;
  const uint bits = floatBitsToUint(logit);
  LOGITS.at[id] = is_finite(bits) ? bits : bits & kSignBit | floatBitsToUint(kLargestFloat);
}

void run() {
  if (ROW >= count_rows(a.rows)) return;
  Words pairs = Words(row_of(a.result, ROW));
  Ranked own = own_best(true);
  Ranked best = best_of_all(own);
  if (best == kAboveAll) {
    if (THREAD == 0) pairs.at[0] = kNanBits;
    return;
  }
  vec2 shift = vec2(0);
  if (RULE.log_softmax != 0) shift = shift_for(uintBitsToFloat(score_bits_of(best)));
  if (RULE.penalized.size + RULE.banned.size != 0) {
    meet();
    for (int i = THREAD; i < RULE.penalized.size; i += kThreads) penalize(ReadInts(RULE.penalized.ids).at[i], shift);
    meet();
    for (int i = THREAD; i < RULE.banned.size; i += kThreads) {
      // A chain bans tokens of the source, which may have a larger vocabulary.
      const int id = ReadInts(RULE.banned.ids).at[i];
      if (id >= 0 && id < a.vocab_size) LOGITS.at[id] = kMinusInfinityBits;
    }
    meet();
    own = own_best(false);
    best = best_of_all(own);
  }
  if (RULE.renormalize != 0 && is_finite(score_bits_of(best))) shift = shift_for(uintBitsToFloat(score_bits_of(best)));
  const int candidates = RULE.candidates;
  ROLLED for (int i = 0; i < candidates; ++i) {
    const bool found = is_finite(score_bits_of(best));
    if (THREAD == 0) {
      pairs.at[2 * i] = found ? floatBitsToUint(shifted(score_bits_of(best), shift)) : kMinusInfinityBits;
      pairs.at[2 * i + 1] = found ? floatBitsToUint(float(id_of(best))) : kMinusInfinityBits;
    }
    if (found && i + 1 < candidates) {
      const Ranked next = next_in_share(best);
      if (own == best) own = next;
      best = best_of_all(own);
    }
  }
}
