#include "cpu/ceilings.h"

#include <algorithm>
#include <cstring>

#include "base/buffer.h"
#include "base/system.h"
#include "cpu/kernels.h"

namespace strop::cpu {
namespace {

constexpr std::size_t kMegabyte = 1U << 20;
// Threads take pieces as they come free, so one that is held up does not lower the ceiling.
constexpr std::size_t kReadPiece = 2 * kMegabyte;
constexpr std::size_t kPeakPiecesPerThread = 16;
constexpr std::int64_t kPeakRounds = 200'000;

Ceiling peak_of(ThreadPool& pool, const char* name, double (*probe)(std::int64_t)) {
  const std::size_t pieces = kPeakPiecesPerThread * pool.size();
  const auto compute = [&pool, pieces, probe] { pool.for_each(pieces, [&](std::size_t, int) { probe(kPeakRounds); }); };
  return {{name, compute}, static_cast<double>(pieces) * probe(kPeakRounds)};
}

}  // namespace

Ceiling read_bandwidth(ThreadPool& pool) {
  const std::size_t pieces = std::max(4 * cache_sizes().l3, 512 * kMegabyte) / kReadPiece;
  const auto buffer = std::make_shared<Buffer>(pieces * kReadPiece);
  // Pages that were never written all map to one page of zeros, which stays in cache.
  pool.for_each(pieces, [&](std::size_t piece, int) {
    std::memset(buffer->data() + piece * kReadPiece, static_cast<int>(piece % 255 + 1), kReadPiece);
  });
  // The best prefetch distance differs between machines, and a poor one would flatter every share of this ceiling.
  std::vector<Contender> readers;
  for (const std::size_t ahead : {512, 1024, 4096}) {
    const auto read = [&pool, buffer, pieces, ahead, probe = kernels().probes.read] {
      pool.for_each(pieces,
                    [&](std::size_t piece, int) { probe(buffer->data() + piece * kReadPiece, kReadPiece, ahead); });
    };
    readers.push_back({"read bandwidth", read});
  }
  const Timings trial = time_contenders(readers, {.rounds = 3});
  std::size_t best = 0;
  for (std::size_t i = 1; i < readers.size(); ++i) {
    if (const std::optional<Spread> gain = trial.speedup(i, best); gain && gain->median > 1) best = i;
  }
  return {readers[best], static_cast<double>(pieces * kReadPiece)};
}

Ceiling fp32_peak(ThreadPool& pool) { return peak_of(pool, "fp32 peak", kernels().probes.peak_fp32); }
Ceiling int8_peak(ThreadPool& pool) { return peak_of(pool, "int8 peak", kernels().probes.peak_int8); }

}  // namespace strop::cpu
