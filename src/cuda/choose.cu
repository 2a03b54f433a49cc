#include <cfloat>

#include "cuda/rows.cuh"

namespace strop::cuda {
namespace {

__device__ float score_of(Ranked ranked) {
  const auto bits = static_cast<unsigned>(ranked >> 32);
  return ranked == 0 ? -INFINITY : __uint_as_float((bits & kSignBit) != 0 ? bits ^ kSignBit : ~bits);
}

struct Scanned {
  Ranked best;
  bool finite;
};

// Over this thread's share. It asks for many before it waits for the first.
template <class Visit>
__device__ __forceinline__ void for_each_logit(const float* logits, int size, const Visit& visit) {
  constexpr int kInFlight = 12;
  for (int start = thread_index(); start < size; start += kInFlight * thread_count()) {
    float batch[kInFlight];
    STROP_UNROLL
    for (int i = 0; i < kInFlight; ++i) batch[i] = logits[min(start + i * thread_count(), size - 1)];
    STROP_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (start + i * thread_count() < size) visit(batch[i], start + i * thread_count());
    }
  }
}

__device__ __forceinline__ Scanned best_below(Ranked limit, const float* logits, int size) {
  Scanned found{0, true};
  for_each_logit(logits, size, [&](float logit, int id) {
    const Ranked ranked = rank_of(logit, id);
    if (ranked < limit && ranked > found.best) found.best = ranked;
    found.finite &= fabsf(logit) <= FLT_MAX;
  });
  return found;
}

__device__ double log_sum_exp(const float* logits, int size, float largest) {
  float sum = 0;
  for_each_logit(logits, size, [&](float logit, int /*id*/) { sum += expf(logit - largest); });
  return largest + log(static_cast<double>(reduce_block(sum, Sum{})));
}

// A block for each row. A log-softmax subtracts one number from the whole row, so only the chosen scores take it.
__global__ void __launch_bounds__(1024, 1) choose_kernel(ChooseArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const RowState& rule = a.rows.states[row];
  float* logits = row_of(a.logits, row);
  float* pairs = row_of(a.output, row);
  const Scanned scanned = best_below(kAboveAll, logits, a.vocab_size);
  if (__syncthreads_or(!scanned.finite) != 0) {
    if (thread_index() == 0) pairs[0] = NAN;
    return;
  }
  Ranked own = scanned.best;
  double shift = rule.log_softmax ? log_sum_exp(logits, a.vocab_size, score_of(reduce_block(own, Largest{}))) : 0;
  if (rule.penalized.size + rule.banned.size != 0) {
    __syncthreads();
    for (int i = thread_index(); i < rule.penalized.size; i += thread_count()) {
      float& logit = logits[rule.penalized.ids[i]];
      const double score = logit - shift;
      const double penalized = score < 0 ? score * rule.penalty : score / rule.penalty;
      logit = fminf(fmaxf(static_cast<float>(penalized + shift), -FLT_MAX), FLT_MAX);
    }
    __syncthreads();
    for (int i = thread_index(); i < rule.banned.size; i += thread_count()) {
      // A chain bans tokens of the source, which may have a larger vocabulary.
      const int id = rule.banned.ids[i];
      if (id >= 0 && id < a.vocab_size) logits[id] = -INFINITY;
    }
    __syncthreads();
    own = best_below(kAboveAll, logits, a.vocab_size).best;
  }
  for (int i = 0; i < rule.candidates; ++i) {
    const Ranked best = reduce_block(own, Largest{});
    const float score = score_of(best);
    const bool found = score > -INFINITY;
    if (i == 0 && found && rule.renormalize) shift = log_sum_exp(logits, a.vocab_size, score);
    if (thread_index() == 0) {
      pairs[2 * i] = static_cast<float>(score - shift);
      pairs[2 * i + 1] = found ? static_cast<float>(id_of(best)) : -INFINITY;
    }
    if (found && own == best && i + 1 < rule.candidates) own = best_below(best, logits, a.vocab_size).best;
  }
}

// Every thread calls it. It is a barrier.
__device__ bool is_listed(TokenList list, int id) {
  bool found = false;
  for (int i = thread_index(); i < list.size; i += thread_count()) found |= list.ids[i] == id;
  return __syncthreads_or(found) != 0;
}

__device__ void ban(RowState& state, int id) { state.banned.ids[atomicAdd(&state.banned.size, 1)] = id; }

// Bans the last of the words if the history ends in the others.
__device__ void ban_completion(RowState& state, const int* words, int count) {
  const int start = state.history.size - (count - 1);
  if (start < 0) return;
  for (int i = 0; i + 1 < count; ++i) {
    if (words[i] != state.history.ids[start + i]) return;
  }
  ban(state, words[count - 1]);
}

__device__ void ban_ngrams(RowState& state, TokenList text, int size) {
  for (int first = thread_index(); size != 0 && first <= text.size - size; first += thread_count()) {
    ban_completion(state, text.ids + first, size);
  }
}

// A block for each row. One that has ended keeps its token and position, so later steps repeat its last.
// It changes the Frame, which kernels read before they wait, so it is always the last of its graph.
__global__ void advance_kernel(ChooseArguments a) {
  wait_for_earlier_kernels();
  Frame& frame = *a.rows.frame;
  RowState& state = a.rows.states[blockIdx.x];
  if (!state.in_chain) return;
  const float* pair = row_of(a.output, blockIdx.x);
  const bool found = pair[0] > -INFINITY;
  const int id = found ? static_cast<int>(pair[1]) : -1;
  const bool ends = is_listed(frame.stops, id) || !found;
  const bool penalized = is_listed(state.penalized, id);
  if (thread_index() == 0) {
    if (found) state.chosen.ids[state.chosen.size++] = id;
    if (ends) {
      state.in_chain = false;
      if (atomicAdd(&frame.rows_in_chain, -1) == 1) frame.rows = 0;
    } else {
      state.token = id;
      state.length = ++state.position + 1;
      state.history.ids[state.history.size++] = id;
      if (state.penalty != 1 && !penalized) state.penalized.ids[state.penalized.size++] = id;
      state.banned.size = 0;
    }
  }
  if (ends) return;
  __syncthreads();
  ban_ngrams(state, state.history, frame.no_repeat_ngram);
  ban_ngrams(state, state.source, frame.no_source_ngram);
  for (int i = thread_index(); i < frame.banned_ends.size; i += thread_count()) {
    const int start = i == 0 ? 0 : frame.banned_ends.ids[i - 1];
    ban_completion(state, frame.banned_words.ids + start, frame.banned_ends.ids[i] - start);
  }
  if (state.history.size > frame.min_tokens) return;
  for (int i = thread_index(); i < frame.stops.size; i += thread_count()) ban(state, frame.stops.ids[i]);
}

}  // namespace

void launch_choose(Stream& stream, const ChooseArguments& a) {
  const unsigned threads = threads_for((a.vocab_size + 7) / 8, 1024);
  launch_early(stream, "choose", choose_kernel, {{static_cast<unsigned>(a.rows.most)}, {threads}}, a);
}

void launch_advance(Stream& stream, const ChooseArguments& a) {
  launch_early(stream, "advance", advance_kernel, {{static_cast<unsigned>(a.rows.most)}, {2 * kWarp}}, a);
}

}  // namespace strop::cuda
