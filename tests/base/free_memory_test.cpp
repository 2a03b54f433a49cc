#include "base/free_memory.h"

#include "support/testing.h"

namespace strop {
namespace {

// 8,192,000,000 bytes are available, nearly all of them cached files.
void write_machine(const TempFolder& root, const std::string& swap_kilobytes) {
  root.write("proc/meminfo", "MemTotal:  9000000 kB\nMemFree:  1000 kB\nMemAvailable:  8000000 kB\nSwapFree:  " +
                                 swap_kilobytes + " kB\n");
}

TEST(FreeMemory, CountsCachesAndSwapAsFree) {
  const TempFolder root;
  write_machine(root, "0");
  EXPECT_EQ(free_memory(root.path()).describe(), "this machine leaves 8.19 GB (STROP_MEMORY_MB overrides that)");
  write_machine(root, "1000");
  root.write("proc/spl/kstat/zfs/arcstats", "name  type data\nc_min   4    200\nsize   4    900\nhdr_size  4  50\n");
  EXPECT_EQ(free_memory(root.path()).bytes, 8'192'000'000 + 1'024'000 + 700);
  EXPECT_EQ(free_memory(root.path()).swap, 1'024'000);
}

TEST(FreeMemory, FollowsTheTightestControlGroup) {
  const TempFolder root;
  write_machine(root, "1000");
  root.write("proc/self/cgroup", "0::/pod/container\n");
  root.write("sys/fs/cgroup/pod/container/memory.max", "max\n");
  EXPECT_EQ(free_memory(root.path()).limit, "this machine");
  root.write("sys/fs/cgroup/pod/memory.max", "1000\n");
  root.write("sys/fs/cgroup/pod/memory.current", "990\n");
  root.write("sys/fs/cgroup/pod/memory.stat", "anon 290\nactive_file 400\ninactive_file 300\n");
  EXPECT_EQ(free_memory(root.path()).bytes, 710 + 1'024'000);
  root.write("sys/fs/cgroup/pod/container/memory.swap.max", "50\n");
  root.write("sys/fs/cgroup/pod/container/memory.swap.current", "20\n");
  EXPECT_EQ(free_memory(root.path()).bytes, 740);
  EXPECT_EQ(free_memory(root.path()).swap, 30);
  EXPECT_EQ(free_memory(root.path()).limit, "the container's memory limit");
}

TEST(FreeMemory, ReadsVersion1OfControlGroups) {
  const TempFolder root;
  write_machine(root, "1000");
  root.write("proc/self/cgroup", "4:memory:/docker/id\n0::/\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(free_memory(root.path()).limit, "this machine");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "990\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "active_file 1\ntotal_active_file 400\ntotal_inactive_file 300\n");
  root.write("sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", "2000\n");
  root.write("sys/fs/cgroup/memory/memory.memsw.usage_in_bytes", "1090\n");
  EXPECT_EQ(free_memory(root.path()).bytes, 1610);
  EXPECT_EQ(free_memory(root.path()).swap, 900);
}

}  // namespace
}  // namespace strop
