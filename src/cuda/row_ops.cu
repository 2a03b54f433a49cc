#include "cuda/rows.cuh"

namespace strop::cuda {
namespace {

// Rows go along the grid's x, which alone may pass 65,535.
LaunchShape thread_for_each(const RowSpan& rows, int elements) {
  const unsigned threads = threads_for(elements, 256);
  return {{static_cast<unsigned>(rows.most), blocks_for(elements, threads)}, {threads}};
}

__device__ int own_element() { return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x); }

__global__ void norm_kernel(NormArguments a) {
  const int row = row_at(a.rows, blockIdx.x);
  if (row < 0) return;
  const int first = blockIdx.y * a.group.width;
  const float* const input[1] = {row_of(a.input, row) + first};
  Normalizer<1> normalizer;
  normalizer.measure(a.group, input);
  for (int k = thread_index(); k < a.group.width; k += thread_count()) {
    row_of(a.output, row)[first + k] = normalizer.apply(a.group, 0, k, input[0][k]);
  }
}

__global__ void combine_kernel(CombineArguments a) {
  const int row = row_at(a.rows, blockIdx.x);
  const int column = own_element();
  if (row < 0 || column >= a.width) return;
  finish_element(a.epilogue, row, column, row_of(a.input, row)[column] * a.constant,
                 a.factor.data != nullptr ? row_of(a.factor, row)[column] : 1.0F);
}

__global__ void angles_kernel(AnglesArguments a) {
  const int row = row_at(a.rows, blockIdx.x);
  const int i = own_element();
  if (row < 0 || i >= a.count) return;
  const float angle = static_cast<float>(a.rows.states[row].position) * a.frequencies[i];
  row_of(a.output, row)[i] = cosf(angle) * a.scale;
  row_of(a.output, row)[a.count + i] = sinf(angle) * a.scale;
}

__global__ void rotate_kernel(RotateArguments a) {
  const int row = row_at(a.rows, blockIdx.x);
  const int pair = own_element();
  if (row < 0 || 2 * pair >= a.width) return;
  const int half = a.head_size / 2;
  const int low = pair / half * a.head_size + pair % half;
  const float cosine = row_of(a.angles, row)[pair % half];
  const float sine = row_of(a.angles, row)[half + pair % half];
  const float x = row_of(a.input, row)[low];
  const float y = row_of(a.input, row)[low + half];
  row_of(a.output, row)[low] = x * cosine - y * sine;
  row_of(a.output, row)[low + half] = y * cosine + x * sine;
}

}  // namespace

void launch_norm(Stream& stream, const NormArguments& a) {
  const Dims grid{static_cast<unsigned>(a.rows.most), static_cast<unsigned>(a.groups)};
  launch(stream, "norm", norm_kernel, {grid, {threads_for((a.group.width + 3) / 4, 512)}}, a);
}

void launch_combine(Stream& stream, const CombineArguments& a) {
  launch(stream, "combine", combine_kernel, thread_for_each(a.rows, a.width), a);
}

void launch_angles(Stream& stream, const AnglesArguments& a) {
  launch(stream, "angles", angles_kernel, thread_for_each(a.rows, a.count), a);
}

void launch_rotate(Stream& stream, const RotateArguments& a) {
  launch(stream, "rotate", rotate_kernel, thread_for_each(a.rows, a.width / 2), a);
}

}  // namespace strop::cuda
