#include "runtime/memory_fit.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/free_memory.h"
#include "cpu/host_pages.h"
#include "models/footprint.h"
#include "program/backend.h"
#include "program/cache_size.h"
#include "program/device_row.h"
#include "strop/runtime.h"
#include "weights/policy.h"
#include "weights/row_cache.h"

namespace strop {
namespace {

// The cache grows as it is used, and few texts fill a context of 262,144.
constexpr int kShortText = 512;
constexpr std::size_t kCacheSlab = cpu::HostPages::kSlabBytes;

// One kind of memory, and what a model takes of it besides the weights.
struct MemoryRoom {
  FreeMemory free;
  std::size_t others;
};
using MemoryRooms = std::array<MemoryRoom, 2>;

// The values of two programs for a chunk of a prompt, some rows of logits, and the per-layer embeddings' rows.
std::size_t working_bytes(const ModelGraph& model, const LoadOptions& options) {
  const Dimensions& d = model.dimensions;
  const std::size_t row = 4 * static_cast<std::size_t>(d.width) + 2 * static_cast<std::size_t>(d.mlp_width);
  std::size_t bytes = sizeof(float) * (2 * row * Backend::kMaxRows + 16 * static_cast<std::size_t>(d.vocab_size));
  if (const std::optional<RowTable>& table = model.ple_table)
    bytes += RowCache::most_bytes(*table, RowCache::capacity_for(*table, options.ple_hot));
  return bytes;
}

MemoryRooms memory_rooms(const ModelGraph& model, const LoadOptions& options) {
  constexpr std::size_t kStackBytes = 8U << 20;
  const std::size_t working = working_bytes(model, options);
  const std::size_t cache = kv_bytes(model, std::min(kShortText, model.dimensions.context_length));
  // Too many threads get an error of their own.
  const int threads = std::clamp(options.threads != 0 ? options.threads : default_threads(), 1, default_threads());
  return {{{free_memory(), working + cache},
           {free_address_space(), working + round_up(cache, kCacheSlab) + kStackBytes * (threads - 1)}}};
}

// The system reads a quantised folder's matrices from their file as needed, so those cannot exhaust the memory.
std::size_t allocated_weight_bytes(const ModelGraph& model) {
  std::size_t bytes = 0;
  for (std::size_t id = 0; id < model.sources.size(); ++id) {
    const MatrixLayout& layout = model.graph.matrices[id];
    if (!model.sources[id].packed || !storage_in_place(model.sources[id], layout)) bytes += layout.bytes();
  }
  return bytes;
}

std::size_t weight_bytes_in(const ModelGraph& model, WeightFormat format) {
  const Policy policy(info(format).name, "");
  std::size_t bytes = 0;
  for (std::size_t id = 0; id < model.roles.size(); ++id) {
    MatrixLayout layout = model.graph.matrices[id];
    layout.format = policy.format(model.roles[id], model.roles[id].original);
    bytes += layout.bytes();
  }
  return bytes;
}

// Every token reads all the weights, so a format that needs no swap is better than a wider one that does.
std::string advise_weights(const ModelGraph& model, const MemoryRooms& rooms, const MemoryRoom& tightest) {
  const bool is_folder = std::ranges::any_of(model.sources, &MatrixSource::packed);
  for (const bool swaps : {false, true}) {
    for (const WeightFormat format : kIntegerFormats) {
      const std::size_t weights = weight_bytes_in(model, format);
      const auto holds = [&](const MemoryRoom& room) {
        return weights + room.others <= room.free.bytes - (swaps ? 0 : room.free.swap);
      };
      if (!std::ranges::all_of(rooms, holds)) continue;
      return fmt::format(fmt::runtime(is_folder ? "In {0} it needs {1}: run `strop quantize -w {0}` on the original"
                                                : R"(In {0} it needs {1}: use -w {0}, or weights="{0}" in Python)"),
                         info(format).name, memory_text(weights + tightest.others));
    }
  }
  return fmt::format("Even in q2 it needs {}. Free some memory, or use a smaller model",
                     memory_text(weight_bytes_in(model, WeightFormat::kQ2) + tightest.others));
}

std::string advise_cache(const ModelGraph& model, int tokens, std::size_t room) {
  ModelGraph narrower;
  narrower.graph.caches = model.graph.caches;
  for (const char* name : {"f16", "q8", "q4"}) {
    for (CacheLayout& cache : narrower.graph.caches) cache.formats = KvPolicy(name, KvFormat::kF16).formats(false);
    if (const std::size_t bytes = kv_bytes(narrower, tokens); bytes <= room)
      return fmt::format(R"(In {0} it needs {1}: use --kv {0}, or kv="{0}" in Python)", name, memory_text(bytes));
  }
  return "Use a shorter text or smaller weights";
}

}  // namespace

MemoryFit::MemoryFit(const ModelGraph& model, const std::filesystem::path& folder, const LoadOptions& options)
    : on_cpu_(device_row(options.device).uses_host_memory) {
  if (!on_cpu_) return;
  const std::size_t weights = allocated_weight_bytes(model);
  const MemoryRooms rooms = memory_rooms(model, options);
  for (const MemoryRoom& room : rooms) {
    if (weights + room.others <= room.free.bytes) continue;
    throw ModelTooLarge(fmt::format("{}: out of memory: the model needs {}, and {}", folder.string(),
                                    memory_text(weights + room.others), room.free.describe()),
                        advise_weights(model, rooms, room));
  }
  // Mapped weights count here: a cache that pushed them out of memory would slow every token.
  const std::size_t resident = footprint(model).packed_bytes + working_bytes(model, options);
  const std::size_t free = std::min(rooms[0].free.bytes - rooms[0].free.swap, rooms[1].free.bytes);
  spare_bytes_ = free - std::min(free, resident);
  for (std::size_t id = 0; id < model.sources.size(); ++id) {
    const MatrixLayout& layout = model.graph.matrices[id];
    if (!model.sources[id].packed && storage_in_place(model.sources[id], layout)) unpacked_bytes_ += layout.bytes();
  }
}

// The pool of pages checks each slab that it takes, but for a long prompt that would be minutes into the work.
void MemoryFit::require_cache(const ModelGraph& model, int tokens, std::size_t held) {
  if (!on_cpu_ || tokens <= cache_tokens_) return;
  const std::size_t needed = kv_bytes(model, tokens);
  if (needed > held && needed - held + unpacked_bytes_ > kCacheSlab) {
    const auto require_room = [&](FreeMemory free, std::size_t unit) {
      free.bytes -= std::min(free.bytes, unpacked_bytes_);
      const std::size_t taken = round_up(held, unit);
      if (needed <= taken || round_up(needed, unit) - taken <= free.bytes) return;
      free.bytes = free.bytes / unit * unit + taken;
      fail("out of memory: the KV cache of {} tokens needs {}, and beside the weights {}. {}", tokens,
           memory_text(needed), free.describe(), advise_cache(model, tokens, free.bytes));
    };
    require_room(free_memory(), 1);
    require_room(free_address_space(), kCacheSlab);
  }
  cache_tokens_ = round_up(tokens, kPagePositions);
}

void require_memory_for(const OpenedModel& opened, const LoadOptions& options) {
  const MemoryFit fit(opened.graph, opened.checkpoint.folder(), options);
}

}  // namespace strop
