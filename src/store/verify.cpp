#include <algorithm>

#include "base/buffer.h"
#include "base/digest.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "store/codec.h"
#include "store/row_checker.h"

namespace strop::store {
namespace {

constexpr std::size_t kVerifiedPiece = 256U << 10;

// Reads a shard from its first byte to its last.
class ShardVerifier {
 public:
  ShardVerifier(const Reader::State& store, const File& file, std::size_t shard)
      : store_(store), file_(file), shard_(shard) {
    for (std::size_t column = 0; column < store.format.columns().size(); ++column) {
      skip_to(store.offsets(shard)[column]);
      read_column(column);
    }
    if (const std::uint64_t expected = store.manifest.checksums[shard]; sum_.value() != expected) {
      fail("{}: the shard is damaged: its checksum is {:016x}, and the manifest has {:016x}. {}", file.path().string(),
           sum_.value(), expected, kShardRemedy);
    }
  }

  void require_finite() const {
    if (not_finite_ == 0) return;
    fail(
        "{}: {} rows hold NaN or infinity; the first is row {} of {}. They were written so: mend the model or the "
        "writer, and write the store again",
        file_.path().string(), not_finite_, first_row_, store_.format.columns()[first_column_].name);
  }

 private:
  const std::byte* read(std::size_t bytes) {
    piece_.reserve(bytes);
    file_.read(position_, {piece_.data(), bytes});
    sum_.add(std::span(piece_.data(), bytes));
    position_ += bytes;
    return piece_.data();
  }

  void skip_to(std::uint64_t offset) {
    while (position_ < offset) read(std::min<std::uint64_t>(offset - position_, kVerifiedPiece));
  }

  void read_column(std::size_t column) {
    const Layout& layout = store_.manifest.layout;
    const std::size_t rows = store_.manifest.rows_in(shard_);
    const std::size_t bytes = store_.format.columns()[column].row_bytes;
    const std::size_t step = std::max<std::size_t>(kVerifiedPiece / bytes, 1);
    RowChecker checker(store_, file_, shard_, column, row_hash());
    checker.fetch(0, rows, true);
    for (std::size_t first = 0; first < rows; first += step) {
      const std::size_t end = std::min(rows, first + step);
      const std::byte* stored = read((end - first) * bytes);
      for (std::size_t row = first; row < end; ++row, stored += bytes) {
        checker.check(row, stored);
        if (column >= layout.taps.size() || is_finite_row(layout.dtype, stored, layout.taps[column].width)) continue;
        if (not_finite_++ > 0) continue;
        first_row_ = shard_ * layout.shard_rows + row;
        first_column_ = column;
      }
    }
  }

  const Reader::State& store_;
  const File& file_;
  std::size_t shard_;
  Buffer piece_;
  Digest sum_;
  std::uint64_t position_ = 0;
  std::uint64_t not_finite_ = 0;
  std::uint64_t first_row_ = 0;
  std::size_t first_column_ = 0;
};

std::vector<std::string> shard_problems(const Reader::State& store, bool finite, const Progress& progress) {
  const std::shared_ptr<ThreadPool> pool = shared_pool();
  const std::size_t group = std::min(2 * pool->size(), 16);
  std::vector<std::string> problems(store.manifest.checksums.size());
  for (std::size_t first = 0; first < problems.size(); first += group) {
    if (progress) progress(static_cast<double>(first) / static_cast<double>(problems.size()));
    pool->for_each(std::min(group, problems.size() - first), [&](std::size_t i, int) {
      try {
        const File file = store.open(first + i);
        store.check_size(first + i, file);
        const ShardVerifier verifier(store, file, first + i);
        if (finite) verifier.require_finite();
      } catch (const Error& error) {
        problems[first + i] = error.what();
      }
    });
  }
  std::erase(problems, "");
  return problems;
}

}  // namespace

void Reader::State::check_content(std::size_t shard, const File& file) const {
  const ShardVerifier verifier(*this, file, shard);
}

std::vector<std::string> Reader::verify(const Progress& progress) const {
  return shard_problems(*state_, true, progress);
}

void require_intact(const Reader& reader, const Progress& progress) {
  const std::vector<std::string> problems = shard_problems(reader.state(), false, progress);
  if (!problems.empty()) throw Error(problems.front());
}

}  // namespace strop::store
