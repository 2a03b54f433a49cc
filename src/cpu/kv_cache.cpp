#include "cpu/kv_cache.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "program/backend.h"

namespace strop::cpu {
namespace {

void convert(const Kernels& /*kernels*/, const float* values, int count, float* out) {
  std::copy_n(values, count, out);
}
void convert(const Kernels& kernels, const float* values, int count, F16* out) { kernels.narrow(values, count, out); }

}  // namespace

KvCache::KvCache(const CacheLayout& layout)
    : layout_(layout),
      value_width_(round_up(layout.head_size, kPanelWidth)),
      element_bytes_(info(layout.format).element_bytes()),
      key_bytes_(element_bytes_ * kPagePositions * layout.head_size),
      head_bytes_(key_bytes_ + element_bytes_ * kPagePositions * value_width_),
      // A run writes all its rows before the first of them reads its window.
      most_pages_(layout.window == 0 ? std::numeric_limits<int>::max()
                                     : ceil_div(layout.window + Backend::kMaxRows, kPagePositions)) {}

void KvCache::reserve(int end) {
  const std::size_t needed = std::min(ceil_div(end, kPagePositions), most_pages_);
  while (pages_.size() < needed) {
    // Kernels read whole panels, unwritten lanes included; zeros keep slow subnormals out of them.
    const Buffer& page = pages_.emplace_back(head_bytes_ * layout_.heads);
    std::memset(page.data(), 0, page.size());
  }
}

void KvCache::copy_from(const KvCache& other, int end) {
  reserve(end);
  const bool wrapped = ceil_div(end, kPagePositions) > most_pages_;
  const int used = wrapped ? most_pages_ * kPagePositions : end;
  for (int first = 0; first < used; first += kPagePositions) {
    const int count = std::min(used - first, kPagePositions);
    for (int head = 0; head < layout_.heads; ++head) {
      std::memcpy(key_panel(head, first), other.key_panel(head, first),
                  element_bytes_ * round_up(count, kPanelWidth) * layout_.head_size);
      std::memcpy(value_row(head, first), other.value_row(head, first), element_bytes_ * count * value_width_);
    }
  }
}

std::byte* KvCache::head_in_page(int head, int position) const {
  return pages_[position / kPagePositions % most_pages_].data() + head * head_bytes_;
}

std::byte* KvCache::key_panel(int head, int position) const {
  const int first = position % kPagePositions / kPanelWidth * kPanelWidth;
  return head_in_page(head, position) + element_bytes_ * first * layout_.head_size;
}

std::byte* KvCache::value_row(int head, int position) const {
  return head_in_page(head, position) + key_bytes_ + element_bytes_ * (position % kPagePositions) * value_width_;
}

Panels KvCache::keys(int head, int position) const {
  return {key_panel(head, position), element_bytes_ * kPanelWidth * layout_.head_size, element_bytes_ * kPanelWidth};
}

Panels KvCache::values(int head, int position) const {
  return {value_row(head, position), element_bytes_ * kPanelWidth, element_bytes_ * value_width_};
}

template <class Element>
void KvCache::write_as(const Kernels& kernels, int position, const float* keys, const float* values) {
  const int size = layout_.head_size;
  for (int head = 0; head < layout_.heads; ++head, keys += size, values += size) {
    auto* row = reinterpret_cast<Element*>(value_row(head, position));
    Element* lane = reinterpret_cast<Element*>(key_panel(head, position)) + position % kPanelWidth;
    // The key is converted in the value's place and scattered from there.
    convert(kernels, keys, size, row);
    for (int i = 0; i < size; ++i) lane[i * kPanelWidth] = row[i];
    convert(kernels, values, size, row);
  }
}

void KvCache::write(const Kernels& kernels, int position, const float* keys, const float* values) {
  if (layout_.format == WeightFormat::kF16) return write_as<F16>(kernels, position, keys, values);
  write_as<float>(kernels, position, keys, values);
}

}  // namespace strop::cpu
