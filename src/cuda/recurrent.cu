#include "cuda/rows.cuh"

namespace strop::cuda {
namespace {

__device__ __forceinline__ int row_in(const Stretch& stretch, int index) {
  return index < stretch.early_rows ? stretch.first_row + index : stretch.first_late_row + index - stretch.early_rows;
}

__device__ __forceinline__ int ring_rows(const ConvolveArguments& a) { return a.tap_count - 1 + kUndoRows; }

__device__ __forceinline__ float* in_ring(const ConvolveArguments& a, const RowState& state, int position) {
  return reinterpret_cast<float*>(state.table[a.state]) + position % ring_rows(a) * a.width;
}

__global__ void convolve_kernel(ConvolveArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  const int column = own_element();
  if (row < 0 || column >= a.width) return;
  const RowState& state = a.rows.states[row];
  const Stretch stretch = a.rows.frame->stretches[state.stretch];
  float sum = a.bias != nullptr ? a.bias[column] : 0;
  for (int back = min(a.tap_count - 1, state.position); back >= 0; --back) {
    const int index = state.position - back - stretch.position;
    const float* input = index < 0 ? in_ring(a, state, state.position - back) : row_of(a.input, row_in(stretch, index));
    sum = fmaf(input[column], a.taps[(a.tap_count - 1 - back) * a.width + column], sum);
  }
  row_of(a.output, row)[column] = activate(a.activation, sum);
}

__global__ void remember_inputs_kernel(ConvolveArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  const int column = own_element();
  if (row < 0 || column >= a.width) return;
  const RowState& state = a.rows.states[row];
  if (state.position >= state.length - ring_rows(a))
    in_ring(a, state, state.position)[column] = row_of(a.input, row)[column];
}

// A warp holds this many columns of a matrix in registers, and each lane every 32nd row of them.
constexpr int kScanColumns = 4;
constexpr int kScanThreads = Scan::kStripColumns / kScanColumns * kWarp;

template <int Rows>
struct ScanMatrix {
  float values[Rows][kScanColumns] = {};

  __device__ __forceinline__ void update(float decay, const float (&key)[Rows], const float (&added)[kScanColumns]) {
    STROP_UNROLL
    for (int i = 0; i < Rows * kScanColumns; ++i) {
      float& value = values[i / kScanColumns][i % kScanColumns];
      value = fmaf(key[i / kScanColumns], added[i % kScanColumns], value * decay);
    }
  }

  __device__ __forceinline__ float project(const float (&vector)[Rows], int column) const {
    float sum = 0;
    STROP_UNROLL
    for (int r = 0; r < Rows; ++r) sum = fmaf(vector[r], values[r][column], sum);
    return warp_sum(sum);
  }
};

template <int Rows>
__device__ __forceinline__ void read_key(const float* from, int size, float (&key)[Rows]) {
  STROP_UNROLL
  for (int r = 0; r < Rows; ++r) key[r] = r * kWarp + lane_index() < size ? from[r * kWarp + lane_index()] : 0;
}

// One row's inputs for a warp, as memory has them.
template <int Rows>
struct ScanInputs {
  float key[Rows];
  float query[Rows];
  float value[kScanColumns];
  float step;
  float rate;

  __device__ __forceinline__ ScanInputs(const ScanArguments& a, int row, int head, int column) {
    read_key(row_of(a.keys, row) + head / a.group * a.key_size, a.key_size, key);
    read_key(row_of(a.queries, row) + head / a.group * a.key_size, a.key_size, query);
    STROP_UNROLL
    for (int c = 0; c < kScanColumns; ++c)
      value[c] = column + c < a.value_size ? row_of(a.values, row)[head * a.value_size + column + c] : 0;
    step = row_of(a.steps, row)[head];
    rate = a.rates.data != nullptr ? row_of(a.rates, row)[head] : 0;
  }
};

// A block for each sequence, head and strip. As on the CPU, a run's last rows are only noted in the state, and the next
// run applies those that its sequence has kept. A note is what the row added, then its key, then its decay.
template <int Rows>
__global__ void __launch_bounds__(kScanThreads) scan_kernel(ScanArguments a) {
  const Frame& frame = *a.rows.frame;
  if (await_row(a.rows, 0) < 0 || static_cast<int>(blockIdx.x) >= frame.sequences) return;
  const Stretch stretch = frame.stretches[blockIdx.x];
  const int head = blockIdx.y;
  const int own_column = warp_index() * kScanColumns;
  const int column = static_cast<int>(blockIdx.z) * Scan::kStripColumns + own_column;
  float* state = reinterpret_cast<float*>(a.rows.states[stretch.first_row].table[a.state]) +
                 (head * gridDim.z + blockIdx.z) * ScanArguments::strip_floats(a.key_size);
  const auto saved = [&](int c) { return state + 1 + (own_column + c) * a.key_size; };
  const auto note_at = [&](int index) {
    return state + 1 + Scan::kStripColumns * a.key_size + index * (Scan::kStripColumns + a.key_size + 1);
  };

  ScanMatrix<Rows> matrix;
  float key[Rows], added[kScanColumns];
  if (stretch.position != 0) {
    STROP_UNROLL
    for (int c = 0; c < kScanColumns; ++c) {
      read_key(saved(c), a.key_size, key);
      STROP_UNROLL
      for (int r = 0; r < Rows; ++r) matrix.values[r][c] = key[r];
    }
    for (int index = 0; index < stretch.position - load<int>(state); ++index) {
      const float* note = note_at(index);
      read_key(note + Scan::kStripColumns, a.key_size, key);
      STROP_UNROLL
      for (int c = 0; c < kScanColumns; ++c) added[c] = note[own_column + c];
      matrix.update(note[Scan::kStripColumns + a.key_size], key, added);
    }
  }
  __syncthreads();

  const int lasting = stretch.rows <= kUndoRows ? 0 : stretch.rows - 1;
  if (thread_index() == 0) store(state, stretch.position + lasting);
  const float step_bias = a.step_bias[head], log_decay = a.log_decay[head];
  const bool corrects = a.rates.data != nullptr;
  ScanInputs<Rows> next(a, row_in(stretch, 0), head, column);
  for (int index = 0; index < stretch.rows; ++index) {
    const ScanInputs<Rows> inputs = next;
    next = ScanInputs<Rows>(a, row_in(stretch, min(index + 1, stretch.rows - 1)), head, column);
    STROP_UNROLL
    for (int i = 0; i < Rows * kScanColumns; ++i) {
      const int k = i % Rows * kWarp + lane_index();
      if (index == lasting && k < a.key_size) saved(i / Rows)[k] = matrix.values[i % Rows][i / Rows];
    }
    constexpr float kLinearFrom = 20;
    const float raw = inputs.step + step_bias;
    const float step = raw > kLinearFrom ? raw : log1pf(expf(raw));
    const float decay = expf(step * log_decay);
    const float rate = corrects ? activate(Activation::kSigmoid, inputs.rate) : step;
    STROP_UNROLL
    for (int c = 0; c < kScanColumns; ++c) added[c] = corrects ? matrix.project(inputs.key, c) : 0;
    STROP_UNROLL
    for (int c = 0; c < kScanColumns; ++c) added[c] = (inputs.value[c] - added[c] * decay) * rate;
    matrix.update(decay, inputs.key, added);
    float* output = row_of(a.output, row_in(stretch, index)) + head * a.value_size + column;
    STROP_UNROLL
    for (int c = 0; c < kScanColumns; ++c) {
      const float result = matrix.project(inputs.query, c);
      if (lane_index() == c && column + c < a.value_size) output[c] = result;
      if (lane_index() == c && index >= lasting) note_at(index - lasting)[own_column + c] = added[c];
    }
    if (index < lasting || warp_index() != 0) continue;
    float* noted_key = note_at(index - lasting) + Scan::kStripColumns;
    STROP_UNROLL
    for (int r = 0; r < Rows; ++r) {
      if (r * kWarp + lane_index() < a.key_size) noted_key[r * kWarp + lane_index()] = inputs.key[r];
    }
    if (lane_index() == 0) noted_key[a.key_size] = decay;
  }
}

}  // namespace

void launch_convolve(Stream& stream, const ConvolveArguments& a) {
  launch_early(stream, "convolve", convolve_kernel, thread_for_each(a.rows, a.width), a);
  launch_early(stream, "remember inputs", remember_inputs_kernel, thread_for_each(a.rows, a.width), a);
}

void launch_scan(Stream& stream, const ScanArguments& a) {
  constexpr int kMostRows = ScanArguments::kWidestKey / kWarp;
  const Dims grid{static_cast<unsigned>(a.sequences), static_cast<unsigned>(a.heads),
                  blocks_for(a.value_size, Scan::kStripColumns)};
  launch_early(stream, "scan",
               2 * a.key_size <= ScanArguments::kWidestKey ? scan_kernel<kMostRows / 2> : scan_kernel<kMostRows>,
               {grid, {kScanThreads}}, a);
}

}  // namespace strop::cuda
