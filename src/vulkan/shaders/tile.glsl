// A workgroup's tile of a matrix product. It takes kTileDepth inputs at a step, through shared memory, and each thread
// keeps kOwnRows rows of kOwnQuads quads of sums. Every sum goes along the depth in order, whatever the sizes.
const int kDepthQuads = kTileDepth / 4;
const int kQuadThreads = kTileQuads / kOwnQuads;
const int kRowThreads = kTileRows / kOwnRows;

// The spare quad keeps neighbouring rows on different banks.
shared vec4 left_tile[kTileRows * (kDepthQuads + 1)];
shared vec4 right_tile[kTileDepth * kTileQuads];

#define LEFT(row, quad) left_tile[(row) * (kDepthQuads + 1) + (quad)]
#define RIGHT(k, quad) right_tile[(k) * kTileQuads + (quad)]

vec4 tile_sums[kOwnRows * kOwnQuads];

int own_row(int index) { return THREAD / kQuadThreads + index * kRowThreads; }
int own_quad(int index) { return THREAD % kQuadThreads + index * kQuadThreads; }

void clear_tile() {
  UNROLL for (int i = 0; i < kOwnRows * kOwnQuads; ++i) tile_sums[i] = vec4(0);
}

// Every thread calls it once it has stored its share of a step.
void multiply_step() {
  barrier();
  ROLLED for (int k = 0; k < kDepthQuads; ++k) {
    vec4 left[kOwnRows];
    UNROLL for (int r = 0; r < kOwnRows; ++r) left[r] = LEFT(own_row(r), k);
    UNROLL for (int i = 0; i < 4; ++i) {
      UNROLL for (int q = 0; q < kOwnQuads; ++q) {
        const vec4 right = RIGHT(4 * k + i, own_quad(q));
        UNROLL for (int r = 0; r < kOwnRows; ++r)
          tile_sums[r * kOwnQuads + q] = fma(vec4(left[r][i]), right, tile_sums[r * kOwnQuads + q]);
      }
    }
  }
  barrier();
}

// Takes the sums of the thread's first row, and moves the next row's into their place. A loop over the rows then needs
// neither unrolling nor an index into registers.
void pop_row(out vec4 sums[kOwnQuads]) {
  UNROLL for (int q = 0; q < kOwnQuads; ++q) sums[q] = tile_sums[q];
  UNROLL for (int i = kOwnQuads; i < kOwnRows * kOwnQuads; ++i) tile_sums[i - kOwnQuads] = tile_sums[i];
}
