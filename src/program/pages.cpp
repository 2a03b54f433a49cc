#include "program/pages.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"

namespace strop {

PagePool::Page PagePool::take(std::size_t bytes) {
  std::vector<std::byte*>& returned = returned_[bytes];
  if (returned.empty()) returned.push_back(cut(bytes));
  std::byte* page = returned.back();
  returned.pop_back();
  in_use_ += bytes;
  return {page, [this, &returned, bytes](std::byte* unused) {
            in_use_ -= bytes;
            returned.push_back(unused);
          }};
}

PageList::PageList(const CacheLayout& layout, std::size_t page_bytes)
    : page_bytes_(page_bytes), most_pages_(pages_for(layout, std::numeric_limits<int>::max())) {}

int PageList::pages_below(int end) const { return std::min(ceil_div(end, kPagePositions), most_pages_); }

void PageList::prepare_writes(PagePool& pool, int first, int end, const Copy& copy) {
  while (size() < pages_below(end)) pages_.push_back(pool.take(page_bytes_));
  for (int index = first / kPagePositions; index * kPagePositions < end; ++index) {
    pool.make_own(pages_[index % most_pages_], page_bytes_, [&](std::byte* to, const std::byte* from) {
      // In a page that is used again, the window still reaches what lies behind the new positions.
      const bool is_reused = index >= most_pages_;
      copy(to, from, is_reused ? kPagePositions : std::max(first - index * kPagePositions, 0));
    });
  }
}

void PageList::share(const PageList& other, int end) {
  pages_ = other.pages_;
  truncate(end);
}

void PageList::truncate(int end) { pages_.resize(std::min(size(), pages_below(end))); }

}  // namespace strop
