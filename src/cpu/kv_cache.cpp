#include "cpu/kv_cache.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "cpu/kv_tile.h"
#include "weights/kv_codes.h"

namespace strop::cpu {
namespace {

constexpr int kKvTileRows = 6;

Multiply float_kernel(const Kernels& kernels, KvFormat format) {
  return kernels.multiply[static_cast<int>(format == KvFormat::kF16 ? WeightFormat::kF16 : WeightFormat::kF32)];
}

// From `input_column` of the input on, and from `output_column` of the output on.
Product product_of(FloatRows input, int input_column, Panels weights, FloatRows output, int output_column) {
  return {reinterpret_cast<const std::byte*>(input.data + input_column),
          input.stride * sizeof(float),
          weights,
          output.data + output_column,
          output.stride,
          input.count};
}

template <class Element>
void scatter_to_lane(const void* elements, int count, std::byte* panel, int lane) {
  for (int i = 0; i < count; ++i) {
    std::memcpy(panel + (i * kPanelWidth + lane) * sizeof(Element),
                static_cast<const std::byte*>(elements) + i * sizeof(Element), sizeof(Element));
  }
}

// Cuts a range at the multiples of `step`.
template <class Body>
void for_each_run(int first, int end, int step, const Body& body) {
  while (first < end) {
    const int count = std::min(end - first, step - first % step);
    body(first, count);
    first += count;
  }
}

}  // namespace

KvCache::KvCache(const CacheLayout& layout)
    : layout_(layout), pages_(layout, kPagePositions * bytes_per_position(layout)) {
  const CacheParts parts = parts_of(layout);
  // Values come first, because a row of f16 is read to the end of its last panel.
  values_ = {parts.values, 0};
  keys_[0] = {parts.keys[0], kPagePositions * values_.bytes};
  keys_[1] = {parts.keys[1], keys_[0].offset + kPagePositions * keys_[0].bytes};
  head_bytes_ = kPagePositions * parts.head_bytes();
}

// The first `count` of a page.
void KvCache::copy_positions(const std::byte* from, std::byte* to, int count) const {
  for (int head = 0; head < layout_.heads; ++head) {
    for (const Region& region : {values_, keys_[0], keys_[1]}) {
      const std::size_t offset = head * head_bytes_ + region.offset;
      std::memcpy(to + offset, from + offset, round_up(count, kPanelWidth) * region.bytes);
    }
  }
}

void KvCache::prepare_writes(PagePool& pool, int first, int end) {
  pages_.prepare_writes(pool, first, end,
                        [&](std::byte* to, const std::byte* from, int count) { copy_positions(from, to, count); });
}

// For keys, `position` starts a panel.
std::byte* KvCache::find(const Region& region, int head, int position) const {
  return pages_.page_of(position) + head * head_bytes_ + region.offset + position % kPagePositions * region.bytes;
}

// No hardware prefetcher can guess what is read next, so kernels ask for it while they read this page. A short run of
// keys asks for its values, and those for the next head's keys, so that memory is not idle between the two.
std::ptrdiff_t KvCache::distance_to_next(const Region& region, int head, int position, int first, int end) const {
  constexpr std::ptrdiff_t kNearby = 4096;
  constexpr std::size_t kFitsL2 = 128U << 10;
  const int page = position / kPagePositions * kPagePositions;
  const auto distance_to = [&](const std::byte* next) {
    const auto distance =
        reinterpret_cast<std::intptr_t>(next) - reinterpret_cast<std::intptr_t>(find(region, head, page));
    return std::abs(distance) <= std::numeric_limits<int>::max() ? distance : kNearby;
  };
  if (keys_[0].bytes == values_.bytes && (end - first) * values_.bytes <= kFitsL2) {
    if (&region != &values_) return distance_to(find(values_, head, page));
    return head + 1 < layout_.heads ? distance_to(find(keys_[0], head + 1, page)) : kNearby;
  }
  return end - page <= kPagePositions ? kNearby : distance_to(find(region, head, page + kPagePositions));
}

void KvCache::to_key_space(const float* head, float* out) const {
  if (keys_[1].size == 0) {
    std::copy_n(head, layout_.head_size, out);
  } else {
    const int half = (layout_.head_size - layout_.unrotated) / 2;
    const int pairs = layout_.rope_pairs;
    float* next = std::copy_n(head, pairs, out);
    next = std::copy_n(head + half, pairs, next);
    next = std::copy(head + pairs, head + half, next);
    std::copy(head + half + pairs, head + layout_.head_size, next);
  }
  for (const Region& region : keys_) {
    if (region.size > 0 && is_quantized(region.format)) hadamard_rotate(out, region.size);
    out += region.size;
  }
}

void KvCache::write_key(const Kernels& kernels, const Region& region, int head, int position, const float* key,
                        std::byte* scratch) {
  const int lane = position % kPanelWidth;
  std::byte* panel = find(region, head, position - lane);
  if (region.format == KvFormat::kF32) return scatter_to_lane<float>(key, region.size, panel, lane);
  if (region.format == KvFormat::kF16) {
    kernels.narrow(key, region.size, reinterpret_cast<F16*>(scratch));
    return scatter_to_lane<F16>(scratch, region.size, panel, lane);
  }
  const BF16 scale =
      encode_kv(region.format, KvFit::kSameLength, key, region.size, reinterpret_cast<std::uint32_t*>(scratch));
  scatter_to_lane<BF16>(&scale, 1, panel, lane);
  scatter_to_lane<std::uint32_t>(scratch, kv_words(region.format, region.size), panel + kPanelWidth * sizeof scale,
                                 lane);
}

void KvCache::write_value(const Kernels& kernels, int head, int position, const float* value, std::byte* scratch) {
  std::byte* row = find(values_, head, position);
  if (values_.format == KvFormat::kF32) {
    std::memcpy(row, value, values_.bytes);
  } else if (values_.format == KvFormat::kF16) {
    kernels.narrow(value, values_.size, reinterpret_cast<F16*>(row));
  } else {
    auto* rotated = reinterpret_cast<float*>(scratch);
    auto* words = reinterpret_cast<std::uint32_t*>(rotated + values_.size);
    std::copy_n(value, values_.size, rotated);
    hadamard_rotate(rotated, values_.size);
    const BF16 scale = encode_kv(values_.format, KvFit::kUnbiased, rotated, values_.size, words);
    std::memcpy(row, &scale, sizeof scale);
    std::memcpy(row + sizeof scale, words, values_.bytes - sizeof scale);
  }
}

void KvCache::write(const Kernels& kernels, int head, int position, const float* key, const float* value,
                    std::byte* scratch) {
  auto* part = reinterpret_cast<float*>(scratch);
  to_key_space(key, part);
  for (const Region& region : keys_) {
    if (region.size > 0) write_key(kernels, region, head, position, part, scratch + layout_.head_size * sizeof(float));
    part += region.size;
  }
  write_value(kernels, head, position, value, scratch);
}

void KvCache::score(const Kernels& kernels, int head, int first, int end, FloatRows queries, FloatRows scores) const {
  int offset = 0;
  for (const Region& region : keys_) {
    if (region.size == 0) continue;
    const bool quantized = is_quantized(region.format);
    const Multiply multiply = float_kernel(kernels, region.format);
    for_each_run(first, end, quantized ? KvTile::kSide : kPagePositions, [&](int position, int count) {
      const std::byte* data = find(region, head, position);
      const std::ptrdiff_t ahead = distance_to_next(region, head, position, first, end);
      const auto add = [&](Panels keys, int dimension, int depth, int prefetch) {
        Product product = product_of(queries, offset + dimension, keys, scores, position - first);
        product.columns = count;
        product.depth = depth;
        product.accumulate = offset + dimension > 0;
        multiply(product, {kKvTileRows, kPanelWidth, true, prefetch}, nullptr);
      };
      if (!quantized) {
        const std::size_t row_bytes = kPanelWidth * kv_bits(region.format) / 8;
        return add({data, kPanelWidth * region.bytes, row_bytes}, 0, region.size,
                   static_cast<int>(ahead) / static_cast<int>(row_bytes));
      }
      alignas(kCacheLine) float tile[KvTile::kSide * KvTile::kSide];
      constexpr std::size_t kRowBytes = kPanelWidth * sizeof(float);
      for_each_run(0, region.size, KvTile::kSide, [&](int dimension, int depth) {
        kernels.expand_keys({region.format, data, region.bytes, count, dimension, depth, ahead}, tile);
        add({reinterpret_cast<const std::byte*>(tile), KvTile::kSide * kRowBytes, kRowBytes}, dimension, depth, 0);
      });
    });
    offset += region.size;
  }
}

void KvCache::mix(const Kernels& kernels, int head, int first, int end, FloatRows weights, FloatRows out,
                  int first_panel, int end_panel) const {
  const bool quantized = is_quantized(values_.format);
  const Multiply multiply = float_kernel(kernels, values_.format);
  for_each_run(first, end, quantized ? KvTile::kSide : kPagePositions, [&](int position, int count) {
    const std::byte* data = find(values_, head, position);
    const std::ptrdiff_t ahead = distance_to_next(values_, head, position, first, end);
    const auto add = [&](Panels values, int dimension, int columns, int prefetch) {
      Product product = product_of(weights, position - first, values, out, dimension);
      product.columns = columns;
      product.depth = count;
      product.accumulate = position != first;
      multiply(product, {kKvTileRows, kPanelWidth, true, prefetch}, nullptr);
    };
    if (!quantized) {
      const std::size_t panel_bytes = kPanelWidth * kv_bits(values_.format) / 8;
      const int panels = std::min(end_panel, ceil_div(values_.size, kPanelWidth)) - first_panel;
      return add({data + first_panel * panel_bytes, panel_bytes, values_.bytes}, first_panel * kPanelWidth,
                 panels * kPanelWidth, static_cast<int>(ahead) / static_cast<int>(values_.bytes));
    }
    alignas(kCacheLine) float tile[KvTile::kSide * KvTile::kSide];
    const Panels floats{reinterpret_cast<const std::byte*>(tile), kPanelWidth * sizeof(float),
                        KvTile::kSide * sizeof(float)};
    for_each_run(0, values_.size, KvTile::kSide, [&](int dimension, int columns) {
      kernels.expand_values({values_.format, data, values_.bytes, count, dimension, columns, ahead}, tile);
      add(floats, dimension, columns, 0);
    });
  });
  for (int row = 0; quantized && row < out.count; ++row)
    hadamard_rotate_back(out.data + row * out.stride, values_.size);
}

}  // namespace strop::cpu
