#pragma once

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "program/cache_size.h"

// The bookkeeping of paged caches, which every device shares.
namespace strop {

/// The pages of all of a model's caches and recurrent states. Not thread-safe.
class PagePool {
 public:
  /// It returns to the pool when its last copy goes, which must be before the pool does.
  using Page = std::shared_ptr<std::byte>;

  virtual ~PagePool() = default;

  /// It holds zeros, or what an earlier owner wrote. `bytes` is a multiple of a cache line. Throws CacheFull.
  Page take(std::size_t bytes);
  /// Before a write: replaces a page that is null or shared with one of its own. `copy(to, from)` fills that from a
  /// shared one.
  template <class Copy>
  void make_own(Page& page, std::size_t bytes, const Copy& copy) {
    if (page.use_count() == 1) return;
    Page own = take(bytes);
    if (page) copy(own.get(), page.get());
    page = std::move(own);
  }
  std::size_t bytes_in_use() const { return in_use_; }

 private:
  /// New memory that holds zeros and lasts as long as the pool. Throws CacheFull.
  virtual std::byte* cut(std::size_t bytes) = 0;

  std::map<std::size_t, std::vector<std::byte*>> returned_;  ///< by size
  std::size_t in_use_ = 0;
};

/// One layer's pages of one sequence. They are taken as it grows, reused once a window has passed them, and shared with
/// its forks until one of them writes there.
class PageList {
 public:
  /// Copies the first `positions` of a page.
  using Copy = std::function<void(std::byte* to, const std::byte* from, int positions)>;

  PageList(const CacheLayout& layout, std::size_t page_bytes);

  /// Makes room for the positions from `first` to `end`, in pages that no other list shares.
  void prepare_writes(PagePool& pool, int first, int end, const Copy& copy);
  /// Shares the pages in which a list of the same layout holds the positions below `end`.
  void share(const PageList& other, int end);
  /// Lets go of the pages that no position below `end` needs.
  void truncate(int end);

  int size() const { return static_cast<int>(pages_.size()); }
  std::byte* page_of(int position) const { return pages_[position / kPagePositions % most_pages_].get(); }

 private:
  int pages_below(int end) const;

  std::size_t page_bytes_;
  int most_pages_;
  std::vector<PagePool::Page> pages_;
};

}  // namespace strop
