#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "store/background.h"
#include "store/reader_state.h"
#include "store/row_order.h"

namespace strop::store {

struct Batches::State {
  void prefetch();

  Reader reader;
  std::vector<std::size_t> taps;
  Dtype dtype;
  BatchOptions options;
  RowOrder order;
  std::uint64_t remaining = 0;
  std::uint64_t number = 0;  // of the next batch, among this rank's
  std::optional<Batch> ready;
  std::atomic<bool> abandoned = false;
  Background reading;
};

void Batches::State::prefetch() {
  const std::uint64_t first = (number * options.world_size + options.rank) * options.batch_size;
  const std::size_t count = std::min<std::uint64_t>(options.batch_size, order.size() - first);
  const auto bytes = [this, count](std::size_t tap) {
    return count * row_bytes(dtype, reader.layout().taps[tap].width);
  };
  // Taken on this thread, or the peak of memory would depend on a race with the caller's release of an older batch.
  Batch batch;
  for (const std::size_t tap : taps) batch.values.push_back(reader.state().blocks->take(bytes(tap)));
  reading.start([this, first, count, bytes, batch = std::move(batch)]() mutable {
    const Poll stop_if_abandoned = [this] {
      if (abandoned) fail("the batch is no longer wanted");
    };
    batch.rows = order.rows(first, count);
    for (std::size_t i = 0; i < taps.size(); ++i) {
      reader.read(taps[i], batch.rows, dtype, {batch.values[i].get(), bytes(taps[i])}, stop_if_abandoned);
    }
    ready = std::move(batch);
  });
}

Batches::Batches(const Reader& reader, std::vector<std::size_t> taps, Dtype dtype, const BatchOptions& options,
                 const Poll& poll) {
  reader.state().check_dtype(dtype);
  for (const std::size_t tap : taps) reader.read(tap, {}, dtype, {});
  if (options.batch_size == 0) fail("batch_size must be 1 or more");
  if (options.step == 0) fail("step must be 1 or more");
  if (options.rank >= options.world_size) {
    fail("rank must be below world_size, found rank {} and world_size {}", options.rank, options.world_size);
  }
  state_.reset(new State{reader, std::move(taps), dtype, options, RowOrder(reader, options, poll)});

  const std::uint64_t rows = state_->order.size();
  const std::uint64_t all = ceil_div(rows, options.batch_size);
  const std::uint64_t own = options.drop_last ? rows / options.batch_size / options.world_size
                                              : ceil_div(all - std::min(all, options.rank), options.world_size);
  state_->remaining = ceil_div(own - std::min(own, options.start), options.step);
  state_->number = options.start;
  // After a fork the pool's first use starts its threads again, which two prefetches must not do at once.
  shared_pool()->run([](int) {});
}

Batches::Batches(Batches&&) noexcept = default;
Batches& Batches::operator=(Batches&&) noexcept = default;

Batches::~Batches() {
  if (state_) state_->abandoned = true;
}

std::uint64_t Batches::remaining() const { return state_->remaining; }

std::optional<Batch> Batches::next(const Poll& poll) {
  State& state = *state_;
  if (state.remaining == 0) return std::nullopt;
  state.reading.wait(poll);
  // The first batch, or one whose reading failed and is asked for again.
  if (!state.ready) {
    state.prefetch();
    state.reading.wait(poll);
  }
  std::optional<Batch> batch = std::exchange(state.ready, std::nullopt);
  state.number += state.options.step;
  if (--state.remaining > 0) state.prefetch();
  return batch;
}

}  // namespace strop::store
