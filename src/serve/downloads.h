#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

namespace strop::serve {

/// Translated files that wait in memory to be fetched. The oldest give way to new ones. All calls are thread-safe.
class Downloads {
 public:
  using Clock = std::chrono::steady_clock;

  static constexpr std::size_t kMostBytes = std::size_t{1} << 26;
  static constexpr std::size_t kMostFiles = 1024;
  static constexpr std::chrono::minutes kLifetime{30};

  struct File {
    std::string name;
    std::string bytes;
  };

  /// Returns a key that nobody can guess.
  std::string add(File file, Clock::time_point now = Clock::now());
  /// Null for one that has expired or given way.
  std::shared_ptr<const File> find(std::string_view key, Clock::time_point now = Clock::now());

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const File> file;
    Clock::time_point expiry;
  };

  void drop_oldest(Clock::time_point now);

  std::mutex mutex_;
  std::deque<Entry> entries_;
  std::size_t bytes_ = 0;
};

}  // namespace strop::serve
