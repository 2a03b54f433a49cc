#include <cstdlib>

#include "cpu/host_pages.h"
#include "support/testing.h"

namespace strop::cpu {
namespace {

TEST(HostPages, StopsGrowingWhenMemoryIsShort) {
  ThreadPool threads(2);
  HostPages pool(threads);
  const PagePool::Page first = pool.take(kCacheLine);
  ::setenv("STROP_MEMORY_MB", "1", 1);
  EXPECT_NO_THROW(pool.take(kCacheLine));
  EXPECT_TRUE(fails_with([&] { pool.take(HostPages::kSlabBytes); }, {"the KV cache needs 67 MB more"}));
  ::unsetenv("STROP_MEMORY_MB");
  EXPECT_EQ(pool.bytes_in_use(), kCacheLine);
}

}  // namespace
}  // namespace strop::cpu
