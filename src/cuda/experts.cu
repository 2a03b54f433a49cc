#include <cfloat>

#include "cuda/rows.cuh"

namespace strop::cuda {
namespace {

// A warp for each row.
__global__ void route_kernel(RouteArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const float* logits = row_of(a.logits, row);
  float* weights = row_of(a.output, row);
  float* chosen = weights + a.slots;
  bool finite = true;
  float largest = -INFINITY;
  for (int expert = lane_index(); expert < a.experts; expert += kWarp) {
    finite &= fabsf(logits[expert]) <= FLT_MAX;
    largest = fmaxf(largest, logits[expert]);
  }
  // The experts are still read, so they must exist. The weights carry the fault on to the logits.
  if (__all_sync(kAllLanes, finite) == 0) {
    for (int slot = lane_index(); slot < a.slots; slot += kWarp) {
      weights[slot] = NAN;
      chosen[slot] = static_cast<float>(slot);
    }
    return;
  }
  largest = warp_max(largest);
  float total = 0;
  for (int expert = lane_index(); expert < a.experts; expert += kWarp) total += expf(logits[expert] - largest);
  total = warp_sum(total);
  const auto score = [&](int expert) {
    return a.sigmoid ? activate(Activation::kSigmoid, logits[expert]) : expf(logits[expert] - largest) / total;
  };

  Ranked best = kAboveAll;
  float sum = a.epsilon;
  for (int slot = 0; slot < a.slots; ++slot) {
    Ranked own = 0;
    for (int expert = lane_index(); expert < a.experts; expert += kWarp) {
      // Without a bias the logits give the same order, and tell apart scores that have rounded to the same value.
      const Ranked ranked =
          rank_of(a.selection_bias != nullptr ? score(expert) + a.selection_bias[expert] : logits[expert], expert);
      if (ranked < best && ranked > own) own = ranked;
    }
    best = reduce_block(own, Largest{});
    sum += score(id_of(best));
    if (slot % kWarp == lane_index()) chosen[slot] = static_cast<float>(id_of(best));
  }
  const float scale = a.renormalize ? a.scale / fmaxf(sum, FLT_MIN) : a.scale;
  for (int slot = lane_index(); slot < a.slots; slot += kWarp) {
    const int expert = static_cast<int>(chosen[slot]);
    weights[slot] = score(expert) * (a.expert_scales != nullptr ? scale * a.expert_scales[expert] : scale);
  }
}

// One block. The order of an expert's slots varies from run to run, and changes no result.
__global__ void sort_slots_kernel(SortSlotsArguments a) {
  const int slots = count_rows(a.rows) * a.slots;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const ExpertTiles& tiles = a.output;
  const auto expert_of = [&](int slot) {
    return static_cast<int>(row_of(a.routes, slot / a.slots)[a.slots + slot % a.slots]);
  };
  // By expert: first how many slots it has, and then where its next one goes.
  int* places = dynamic_shared<int>();
  for (int expert = thread_index(); expert < a.experts; expert += thread_count()) places[expert] = 0;
  for (int i = thread_index(); i < tiles.count * (1 + tiles.tile_slots); i += thread_count()) tiles.numbers[i] = -1;
  __syncthreads();
  for (int slot = thread_index(); slot < slots; slot += thread_count()) atomicAdd(&places[expert_of(slot)], 1);
  __syncthreads();
  for (int first = 0, used = 0; warp_index() == 0 && first < a.experts; first += kWarp) {
    const int expert = first + lane_index();
    const int own = expert < a.experts ? (places[expert] + tiles.tile_slots - 1) / tiles.tile_slots : 0;
    int end = own;
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int before = __shfl_up_sync(kAllLanes, end, distance);
      if (lane_index() >= distance) end += before;
    }
    if (expert < a.experts) places[expert] = (used + end - own) * tiles.tile_slots;
    used += __shfl_sync(kAllLanes, end, kWarp - 1);
  }
  __syncthreads();
  for (int slot = thread_index(); slot < slots; slot += thread_count()) {
    const int place = atomicAdd(&places[expert_of(slot)], 1);
    int* tile = tiles.numbers + place / tiles.tile_slots * (1 + tiles.tile_slots);
    tile[1 + place % tiles.tile_slots] = slot;
    if (place % tiles.tile_slots == 0) tile[0] = expert_of(slot);
  }
}

__global__ void mix_slots_kernel(MixSlotsArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  const int column = own_element();
  if (row < 0 || column >= a.width) return;
  float sum = 0;
  for (int slot = 0; slot < a.slots; ++slot)
    sum = fmaf(row_of(a.routes, row)[slot], row_of(a.input, row)[slot * a.width + column], sum);
  row_of(a.output, row)[column] = sum;
}

}  // namespace

void launch_route(Stream& stream, const RouteArguments& a) {
  launch_early(stream, "route", route_kernel, {{static_cast<unsigned>(a.rows.most)}, {kWarp}}, a);
}

void launch_sort_slots(Stream& stream, const SortSlotsArguments& a) {
  launch_early(stream, "sort slots", sort_slots_kernel,
               {{1}, {threads_for(a.rows.most * a.slots, 1024)}, a.experts * sizeof(int)}, a);
}

void launch_mix_slots(Stream& stream, const MixSlotsArguments& a) {
  launch_early(stream, "mix slots", mix_slots_kernel, thread_for_each(a.rows, a.width), a);
}

}  // namespace strop::cuda
