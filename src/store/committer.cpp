#include "store/committer.h"

#include <cstring>
#include <utility>

#include "base/arithmetic.h"
#include "base/atomic_file.h"
#include "base/error.h"
#include "store/file.h"

namespace strop::store {

Committer::Committer(std::filesystem::path folder, Manifest manifest)
    : folder_(std::move(folder)),
      manifest_(std::move(manifest)),
      format_(manifest_.layout, manifest_.version),
      next_shard_(manifest_.checksums.size()),
      committed_rows_(manifest_.rows) {}

void Committer::submit(std::byte* image, std::size_t rows, bool last, const Poll& poll) {
  writing_.wait(poll);
  check();
  writing_.start([=, this] { record_failure_of([&] { write(image, rows, last); }); });
}

void Committer::wait() {
  writing_.wait();
  flushing_.wait();
  check();
}

void Committer::check() const {
  const std::lock_guard lock(failure_mutex_);
  if (failure_)
    fail("{}. The {} committed rows are safe, and writing can resume after them", *failure_, committed_rows());
}

void Committer::record_failure_of(const std::function<void()>& step) {
  try {
    step();
  } catch (const std::exception& error) {
    const std::lock_guard lock(failure_mutex_);
    if (!failure_) failure_ = error.what();
  }
}

// Adds the header and the padding, and closes up a short shard. Returns the file's size.
std::size_t Committer::complete_image(std::byte* image, std::size_t shard, std::size_t rows) const {
  const std::string header = format_.header(shard, rows);
  std::memcpy(image, header.data(), header.size());
  const std::vector<std::uint64_t> from = format_.offsets(manifest_.layout.shard_rows);
  const std::vector<std::uint64_t> to = format_.offsets(rows);
  for (std::size_t i = 0; i < format_.columns().size(); ++i) {
    const std::size_t bytes = rows * format_.columns()[i].row_bytes;
    if (to[i] != from[i]) std::memmove(image + to[i], image + from[i], bytes);
    std::memset(image + to[i] + bytes, 0, to[i + 1] - to[i] - bytes);
  }
  std::memset(image + to.back(), 0, round_up(to.back(), kPage) - to.back());
  return to.back();
}

void Committer::write(std::byte* image, std::size_t rows, bool last) {
  std::shared_ptr<OutputFile> file;
  std::uint64_t checksum = 0;
  if (rows > 0) {
    const std::size_t shard = next_shard_++;
    const std::size_t size = complete_image(image, shard, rows);
    checksum = format_.seal(image, rows);
    file = std::make_shared<OutputFile>(folder_ / shard_name(shard));
    file->write_uncached({image, size}, kPage);
  }
  flushing_.wait();
  check();
  flushing_.start([=, this] {
    record_failure_of([&] {
      if (file) {
        file->commit();
        manifest_.checksums.push_back(checksum);
      }
      manifest_.rows += rows;
      manifest_.finished = last;
      manifest_.write(folder_);
      committed_rows_ = manifest_.rows;
    });
  });
}

}  // namespace strop::store
