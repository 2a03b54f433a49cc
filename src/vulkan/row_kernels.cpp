#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/error.h"
#include "vulkan/kernels.h"

namespace strop::vulkan {
namespace {

template <const Shader& kShader, class Arguments>
void launch_for_each_element(gpu::Stream& stream, const Arguments& a) {
  launch(stream, thread_for_each({&kShader}, a.rows, a.width), a);
}

void launch_angles(gpu::Stream& stream, const gpu::AnglesArguments& a) {
  launch(stream, thread_for_each({&shaders::angles}, a.rows, a.count), a);
}

void launch_norm(gpu::Stream& stream, const gpu::NormArguments& a) {
  const int threads = a.group.width <= 256 ? 32 : Kernel::kUsualThreads;
  launch(stream, {.kernel = {.shader = &shaders::norm, .threads = threads}, .groups = {a.groups, a.rows.most, 1}}, a);
}

void launch_route(gpu::Stream& stream, const gpu::RouteArguments& a) {
  launch(stream, {.kernel = {.shader = &shaders::route, .threads = 32}, .groups = {1, a.rows.most, 1}}, a);
}

void launch_sort_slots(gpu::Stream& stream, const gpu::SortSlotsArguments& a) {
  constexpr int kMostExperts = kMostSharedBytes / (2 * sizeof(int));
  if (a.experts > kMostExperts)
    fail("the model has {} experts in a layer, and Vulkan takes up to {}. Use the device cpu", a.experts, kMostExperts);
  launch(stream, {.kernel = {&shaders::sort_slots, {round_up(a.experts, 256)}, kMostThreads}}, a);
}

void launch_convolve(gpu::Stream& stream, const gpu::ConvolveArguments& a) {
  for (const int remembers : {0, 1})
    launch(stream, thread_for_each({&shaders::convolve, {remembers}}, a.rows, a.width), a);
}

void launch_scan(gpu::Stream& stream, const gpu::ScanArguments& a) {
  static_assert(gpu::ScanArguments::kWidestKey <= kMostThreads);
  // Eight threads share a column, in quads.
  const auto own_quads = static_cast<int>(std::bit_ceil<unsigned>(ceil_div(a.key_size, 8 * 4)));
  launch(stream,
         {.kernel = {&shaders::scan, {own_quads}, kMostThreads},
          .groups = {ceil_div(a.value_size, Scan::kStripColumns), a.heads, a.sequences},
          .work = 8.0 * a.rows.most * a.heads * a.key_size * a.value_size},
         a);
}

void launch_choose(gpu::Stream& stream, const gpu::ChooseArguments& a) {
  launch(stream, {.kernel = {.shader = &shaders::choose, .threads = kMostThreads}, .groups = {1, a.rows.most, 1}}, a);
}

void launch_advance(gpu::Stream& stream, const gpu::ChooseArguments& a) {
  launch(stream, {.kernel = {.shader = &shaders::advance, .threads = 64}}, a);
}

}  // namespace

void add_row_kernels(gpu::Kernels& kernels) {
  kernels.norm = launch_norm;
  kernels.combine = launch_for_each_element<shaders::combine>;
  kernels.angles = launch_angles;
  kernels.rotate = launch_for_each_element<shaders::rotate>;
  kernels.slice = launch_for_each_element<shaders::slice>;
  kernels.gather = launch_for_each_element<shaders::gather>;
  kernels.route = launch_route;
  kernels.sort_slots = launch_sort_slots;
  kernels.mix_slots = launch_for_each_element<shaders::mix_slots>;
  kernels.convolve = launch_convolve;
  kernels.scan = launch_scan;
  kernels.choose = launch_choose;
  kernels.advance = launch_advance;
}

}  // namespace strop::vulkan
