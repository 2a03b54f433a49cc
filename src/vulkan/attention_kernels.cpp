#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "vulkan/kernels.h"

namespace strop::vulkan {
namespace {

// One tile of keys.
constexpr int kSplitKeys = Kernel::kUsualThreads;

struct AttentionLaunch {
  gpu::AttentionArguments attention;
  int row_pitch;
  int split_keys;
};

void launch_cache_write(gpu::Stream& stream, const gpu::CacheWriteArguments& a) {
  if (a.cache.is_plain()) {
    const int columns = a.queries.width + 2 * a.cache.heads * a.cache.head_size;
    return launch(stream, thread_for_each({&shaders::plain_cache_write}, a.rows, columns), a);
  }
  const int parts = a.cache.keys[1].size == 0 ? 2 : 3;
  launch(stream,
         {.kernel = {.shader = &shaders::cache_write, .threads = 64}, .groups = {a.cache.heads, a.rows.most, parts}},
         a);
}

// A head's units, rounded up so that most models share a kernel.
int rounded_units(const gpu::KvShape& cache) {
  return std::max(static_cast<int>(std::bit_ceil<unsigned>(ceil_div(cache.head_size, gpu::KvPart::kUnit))), 16);
}

// Each of a key's two parts may end in a unit that it does not fill.
int most_units(const gpu::KvShape& cache) { return rounded_units(cache) + 1; }

// 0 if the parts have different formats.
int common_bits(const gpu::KvShape& cache) {
  const auto has_them = [&](const gpu::KvPart& part) { return part.size == 0 || part.bits == cache.values.bits; };
  return std::ranges::all_of(cache.keys, has_them) ? cache.values.bits : 0;
}

double work_of(const gpu::AttentionArguments& a) {
  return 2.0 * a.rows.most * a.heads * a.cache.head_size * a.most_keys;
}

void launch_attention(gpu::Stream& stream, const gpu::AttentionArguments& a) {
  const int group = a.heads / a.cache.heads;
  const bool joins_rows = a.rows.most > gpu::kFewRows && 4 * a.segments <= a.rows.most;
  // Each unit of the values needs a thread for each quad of queries.
  const int most_quads = std::min(Kernel::kUsualThreads / rounded_units(a.cache), 4);
  const int quads = joins_rows ? most_quads : std::min(group <= 4 ? 1 : 2, most_quads);
  const int tile = 4 * quads;
  const AttentionLaunch arguments{
      .attention = a, .row_pitch = joins_rows ? group : round_up(group, tile), .split_keys = kSplitKeys};
  const int tile_segments = joins_rows ? std::min(a.segments, ceil_div(tile - 1, group) + 1) : 1;
  launch(stream,
         {.kernel = {&shaders::attention, {common_bits(a.cache), most_units(a.cache), quads}},
          .groups = {ceil_div(a.rows.most * arguments.row_pitch, tile), a.cache.heads,
                     a.partials != nullptr ? gpu::AttentionArguments::kSplits : tile_segments},
          .work = work_of(a)},
         arguments);
  if (a.partials != nullptr)
    launch(stream, {.kernel = {&shaders::merge_splits}, .groups = {a.heads, a.rows.most, 1}}, arguments);
}

void launch_attention_part(gpu::Stream& stream, const gpu::AttentionPartArguments& a) {
  // Each query reads its keys or its values for itself.
  constexpr int kSlowness = 8;
  launch(stream,
         {.kernel = {&shaders::attention_part, {0, most_units(a.whole.cache)}},
          .groups = {a.whole.heads, a.whole.rows.most, 1},
          .work = kSlowness * work_of(a.whole)},
         a);
}

}  // namespace

void add_attention_kernels(gpu::Kernels& kernels) {
  kernels.cache_write = launch_cache_write;
  kernels.attention = launch_attention;
  kernels.split_keys = kSplitKeys;
  kernels.attention_part = launch_attention_part;
}

}  // namespace strop::vulkan
