#version 460
#include "kernel.glsl"

struct Fp32Probe {
  Address sink;
  uint blocks;
  int rounds;
  float factor;
};
ARGUMENTS(Fp32Probe);

const int kFlopsPerRound = 256;

void run() {
  precise vec4 low = vec4(THREAD) + vec4(0, 1, 2, 3);
  precise vec4 high = low + 4;
  const vec4 factor = vec4(a.factor);
  ROLLED for (int turn = 0; turn < a.rounds; ++turn) {
    UNROLL for (int i = 0; i < kFlopsPerRound / 16; ++i) {
      low = fma(low, factor, vec4(1));
      high = fma(high, factor, vec4(1));
    }
  }
  Floats(a.sink).at[GROUP.x * kThreads + THREAD] = dot(low + high, vec4(1));
}
