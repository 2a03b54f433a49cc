#include "serve/downloads.h"

#include <algorithm>
#include <random>

#include "base/error.h"

namespace strop::serve {

std::string Downloads::add(File file, Clock::time_point now) {
  if (file.bytes.size() > kMostBytes) fail("the translation has more than {} MiB. Split the file", kMostBytes >> 20);
  std::random_device random;
  std::string key = fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  const std::lock_guard lock(mutex_);
  entries_.push_back({key, std::make_shared<const File>(std::move(file)), now + kLifetime});
  bytes_ += entries_.back().file->bytes.size();
  drop_oldest(now);
  return key;
}

std::shared_ptr<const Downloads::File> Downloads::find(std::string_view key, Clock::time_point now) {
  const std::lock_guard lock(mutex_);
  drop_oldest(now);
  const auto entry = std::ranges::find(entries_, key, &Entry::key);
  return entry == entries_.end() ? nullptr : entry->file;
}

void Downloads::drop_oldest(Clock::time_point now) {
  while (!entries_.empty() && (bytes_ > kMostBytes || entries_.size() > kMostFiles || entries_.front().expiry <= now)) {
    bytes_ -= entries_.front().file->bytes.size();
    entries_.pop_front();
  }
}

}  // namespace strop::serve
