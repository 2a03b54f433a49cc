#include "weights/kv_policy.h"

#include <algorithm>

#include "base/error.h"

namespace strop {
namespace {

constexpr const char* kKvFormatNames[kKvFormats] = {"f32", "f16", "q8", "q4", "q2", "q1"};

// A policy is six formats: rope keys, nope keys and values, of sliding and then of global layers.
constexpr int kKvSlots = 6;
constexpr unsigned kEveryKvSlot = 0b111'111;

struct KvKey {
  const char* name;
  unsigned slots;
};

// Wider keys come first, so that name() prefers them.
constexpr KvKey kKvKeys[] = {
    {"keys", 0b011'011},
    {"sliding", 0b000'111},
    {"global", 0b111'000},
    {"values", 0b100'100},
    {"keys.rope", 0b001'001},
    {"keys.nope", 0b010'010},
    {"sliding.keys", 0b000'011},
    {"global.keys", 0b011'000},
    {"sliding.values", 0b000'100},
    {"global.values", 0b100'000},
    {"sliding.keys.rope", 0b000'001},
    {"sliding.keys.nope", 0b000'010},
    {"global.keys.rope", 0b001'000},
    {"global.keys.nope", 0b010'000},
};

KvFormat parse_kv_format(std::string_view name, std::string_view key) {
  std::string valid;
  for (int index = 0; index < kKvFormats; ++index) {
    if (name == kKvFormatNames[index]) return static_cast<KvFormat>(index);
    valid += fmt::format("{}{}", valid.empty() ? "" : ", ", kKvFormatNames[index]);
  }
  if (!key.empty()) fail("unknown KV cache format \"{}\" for {}; use one of {}", name, key, valid);
  fail("unknown KV cache format \"{}\"; use one of {}, or settings such as keys=q8,values=q4", name, valid);
}

unsigned parse_kv_key(std::string_view name) {
  std::string valid;
  for (const KvKey& key : kKvKeys) {
    if (name == key.name) return key.slots;
    valid += fmt::format("{}{}", valid.empty() ? "" : ", ", key.name);
  }
  fail("unknown KV cache key \"{}\"; use one of {}", name, valid);
}

}  // namespace

std::string_view without_spaces(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

KvPolicy::KvPolicy(std::string_view text, KvFormat fallback) {
  std::array<KvFormat, kKvSlots> formats{};
  formats.fill(fallback);
  for (std::size_t start = 0; !text.empty() && start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    const std::string_view entry = text.substr(start, end - start);
    const std::size_t equals = entry.find('=');
    const bool bare = equals == std::string_view::npos;
    const std::string_view key = bare ? "" : without_spaces(entry.substr(0, equals));
    const unsigned slots = bare ? kEveryKvSlot : parse_kv_key(key);
    const KvFormat format = parse_kv_format(without_spaces(bare ? entry : entry.substr(equals + 1)), key);
    if (bare && start > 0) {
      fail("the KV cache format \"{}\" would override everything before it. Put it first, or give it a key", entry);
    }
    for (int slot = 0; slot < kKvSlots; ++slot) {
      if ((slots >> slot & 1) != 0) formats[slot] = format;
    }
    start = end + 1;
  }
  layers_ = {{{formats[0], formats[1], formats[2]}, {formats[3], formats[4], formats[5]}}};
}

std::string KvPolicy::name() const {
  std::array<unsigned, kKvFormats> slots_of{};
  int slot = 0;
  for (const KvFormats& layer : layers_) {
    for (const KvFormat format : {layer.rope_keys, layer.nope_keys, layer.values})
      slots_of[static_cast<int>(format)] |= 1U << slot++;
  }
  std::string text;
  for (int format = 0; format < kKvFormats; ++format) {
    unsigned left = slots_of[format];
    if (left == kEveryKvSlot) return kKvFormatNames[format];
    for (const KvKey& key : kKvKeys) {
      if ((key.slots & slots_of[format]) != key.slots || (key.slots & left) == 0) continue;
      text += fmt::format("{}{}={}", text.empty() ? "" : ",", key.name, kKvFormatNames[format]);
      left &= ~key.slots;
    }
  }
  return text;
}

}  // namespace strop
