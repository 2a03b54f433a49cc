#version 460
#include "kernel.glsl"

struct ReadProbe {
  Address data;
  uint64_t bytes;
  Address sink;
  uint blocks;
};
ARGUMENTS(ReadProbe);

void run() {
  const int kInFlight = 4;
  const int self = GROUP.x * kThreads + THREAD;
  const uint64_t stride = 16ul * uint64_t(a.blocks * kThreads);
  uvec4 sums = uvec4(0);
  for (uint64_t first = 16ul * uint64_t(self); first < a.bytes; first += kInFlight * stride) {
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      // One past the end repeats the first, so that no branch keeps the loads apart.
      const uint64_t offset = first + i * stride;
      const uvec4 words = ReadWordQuads(a.data + (offset < a.bytes ? offset : first)).at[0];
      sums += offset < a.bytes ? words : uvec4(0);
    }
  }
  Words(a.sink).at[self] = sums.x + sums.y + sums.z + sums.w;
}
