#include "cuda/rows.cuh"

namespace strop::cuda {
namespace {

// A block for each row and group.
__global__ void norm_kernel(NormArguments a) {
  const NormGroup& group = a.group;
  if (16 * thread_index() < group.width) prefetch_to_l2(group.gain + 16 * thread_index());
  const int row = await_row(a.rows, blockIdx.x);
  if (row < 0) return;
  const int first = blockIdx.y * group.width;
  const float* input = row_of(a.input, row) + first;
  const auto mean_of = [&](const auto& term) {
    float sum = 0;
    STROP_UNROLL_BY(4)
    for (int k = thread_index(); k < group.width; k += thread_count()) sum += term(input[k]);
    return reduce_block(sum, Sum{}) / static_cast<float>(group.width);
  };
  const float mean = group.centered ? mean_of([](float x) { return x; }) : 0;
  const float scale = rsqrtf(mean_of([&](float x) { return (x - mean) * (x - mean); }) + group.epsilon);
  for (int k = thread_index(); k < group.width; k += thread_count()) {
    row_of(a.output, row)[first + k] =
        fmaf((input[k] - mean) * scale, group.gain[k], group.bias != nullptr ? group.bias[k] : 0.0F);
  }
}

__global__ void combine_kernel(CombineArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  const int column = own_element();
  if (row < 0 || column >= a.width) return;
  const float factor = a.factor.data != nullptr ? row_of(a.factor, row)[column] : 1.0F;
  row_of(a.epilogue.output, row)[column] = finished(a.epilogue.activation, terms_of(a.epilogue, row, column),
                                                    row_of(a.input, row)[column] * a.constant, factor);
}

__global__ void slice_kernel(SliceArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  const int column = own_element();
  if (row < 0 || column >= a.width) return;
  row_of(a.output, row)[column] =
      a.input.data != nullptr ? row_of(a.input, row)[column / a.to_head * a.from_head + column % a.to_head] : 0;
}

__global__ void gather_kernel(GatherArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  const int column = own_element();
  if (row < 0 || column >= a.width) return;
  row_of(a.output, row)[column] = row_of(a.input, row)[static_cast<int>(a.order[column])];
}

__global__ void angles_kernel(AnglesArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  const int i = own_element();
  if (row < 0 || i >= a.count) return;
  const float angle = static_cast<float>(a.rows.states[row].position) * a.frequencies[i];
  row_of(a.output, row)[i] = cosf(angle) * a.scale;
  row_of(a.output, row)[a.count + i] = sinf(angle) * a.scale;
}

__global__ void rotate_kernel(RotateArguments a) {
  const int row = await_row(a.rows, blockIdx.x);
  const int column = own_element();
  if (row >= 0 && column < a.width) row_of(a.output, row)[column] = rotated_element(a.rotation, row, column);
}

}  // namespace

void launch_norm(Stream& stream, const NormArguments& a) {
  const Dims grid{static_cast<unsigned>(a.rows.most), static_cast<unsigned>(a.groups)};
  launch_early(stream, "norm", norm_kernel, {grid, {threads_for((a.group.width + 1) / 2, 512)}}, a);
}

void launch_combine(Stream& stream, const CombineArguments& a) {
  launch_early(stream, "combine", combine_kernel, thread_for_each(a.rows, a.width), a);
}

void launch_angles(Stream& stream, const AnglesArguments& a) {
  launch_early(stream, "angles", angles_kernel, thread_for_each(a.rows, a.count), a);
}

void launch_slice(Stream& stream, const SliceArguments& a) {
  launch_early(stream, "slice", slice_kernel, thread_for_each(a.rows, a.width), a);
}

void launch_gather(Stream& stream, const GatherArguments& a) {
  launch_early(stream, "gather", gather_kernel, thread_for_each(a.rows, a.width), a);
}

void launch_rotate(Stream& stream, const RotateArguments& a) {
  launch_early(stream, "rotate", rotate_kernel, thread_for_each(a.rows, a.width), a);
}

}  // namespace strop::cuda
