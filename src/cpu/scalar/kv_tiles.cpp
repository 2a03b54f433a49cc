#include <cstring>

#include "cpu/kv_tile.h"
#include "cpu/scalar/table.h"
#include "weights/kv_codes.h"

namespace strop::cpu::scalar {
namespace {

template <class T>
T read_unaligned(const std::byte* data, int index) {
  T value;
  std::memcpy(&value, data + index * sizeof value, sizeof value);
  return value;
}

// `slot` of `slots` is a position's place among those whose scales and words lie side by side.
float expand_one(KvFormat format, const std::byte* data, int slot, int slots, int dimension) {
  const int per_word = 32 / kv_bits(format);
  const auto word = read_unaligned<std::uint32_t>(data + slots * sizeof(BF16), dimension / per_word * slots + slot);
  return kv_level(format, word >> (dimension % per_word * kv_bits(format))) *
         to_float(read_unaligned<BF16>(data, slot));
}

void expand_keys(const KvTile& tile, float* out) {
  for (int position = 0; position < tile.positions; ++position) {
    const int lane = position % kPanelWidth;
    const int first = position - lane;
    for (int i = 0; i < tile.dimensions; ++i) {
      out[first * KvTile::kSide + i * kPanelWidth + lane] =
          expand_one(tile.format, tile.data + first * tile.position_bytes, lane, kPanelWidth, tile.first_dimension + i);
    }
  }
}

void expand_values(const KvTile& tile, float* out) {
  for (int position = 0; position < tile.positions; ++position) {
    for (int i = 0; i < tile.dimensions; ++i) {
      out[position * KvTile::kSide + i] =
          expand_one(tile.format, tile.data + position * tile.position_bytes, 0, 1, tile.first_dimension + i);
    }
  }
}

}  // namespace

void add_kv_kernels(Kernels& table) {
  table.expand_keys = expand_keys;
  table.expand_values = expand_values;
}

}  // namespace strop::cpu::scalar
