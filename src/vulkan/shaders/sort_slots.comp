#version 460
// One workgroup. The order of an expert's slots varies from run to run, and changes no result.
#include "frame.glsl"
#include "expert_tiles.glsl"

struct SortSlotsArguments {
  RowSpan rows;
  int experts;
  int slots;
  View routes;
  ExpertTiles tiles;
};
ARGUMENTS(SortSlotsArguments);

layout(constant_id = 2) const int kMostExperts = 256;

shared int counts[kMostExperts];
shared int next_places[kMostExperts];

// An edit may have put anything there.
int expert_of(int slot) {
  return clamp(int(element(a.routes, slot / a.slots, a.slots + slot % a.slots)), 0, a.experts - 1);
}

void run() {
  const int slots = count_rows(a.rows) * a.slots;
  const int tile_slots = a.tiles.tile_slots;
  SharedInts numbers = SharedInts(a.tiles.numbers);
  for (int expert = THREAD; expert < a.experts; expert += kThreads) counts[expert] = 0;
  for (int i = THREAD; i < a.tiles.count * (1 + tile_slots); i += kThreads) numbers.at[i] = -1;
  meet();
  for (int slot = THREAD; slot < slots; slot += kThreads) atomicAdd(counts[expert_of(slot)], 1);
  barrier();
  for (int expert = THREAD; expert < a.experts; expert += kThreads)
    counts[expert] = ceil_div(counts[expert], tile_slots);
  barrier();
  for (int expert = THREAD; expert < a.experts; expert += kThreads) {
    int tiles = 0;
    for (int earlier = 0; earlier < expert; ++earlier) tiles += counts[earlier];
    next_places[expert] = tiles * tile_slots;
  }
  barrier();
  for (int slot = THREAD; slot < slots; slot += kThreads) {
    const int expert = expert_of(slot);
    const int place = atomicAdd(next_places[expert], 1);
    const int tile = place / tile_slots * (1 + tile_slots);
    numbers.at[tile + 1 + place % tile_slots] = slot;
    if (place % tile_slots == 0) numbers.at[tile] = expert;
  }
}
