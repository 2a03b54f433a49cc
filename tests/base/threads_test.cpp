#include <sched.h>

#include <chrono>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "base/topology.h"
#include "cpu/task_queue.h"
#include "strop/runtime.h"
#include "support/testing.h"

namespace strop {
namespace {

TEST(ThreadPool, ABarrierPublishesEveryThreadsWritesEvenToSleepers) {
  ThreadPool pool(4);
  std::vector<int> rounds(4);
  std::atomic<int> stale = 0;
  pool.run([&](int thread) {
    for (int round = 1; round <= 200; ++round) {
      if (round % 50 == thread) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      rounds[thread] = round;
      pool.barrier(thread);
      for (const int seen : rounds) stale += seen != round ? 1 : 0;
      pool.barrier(thread);
    }
  });
  EXPECT_EQ(stale, 0);
}

TEST(ThreadPool, RethrowsAndStaysUsable) {
  ThreadPool pool(3);
  const auto throw_on_a_worker = [](int thread) {
    if (thread == 2) fail("from a worker");
  };
  EXPECT_TRUE(fails_with([&] { pool.run(throw_on_a_worker); }, {"from a worker"}));
  std::vector<int> visits(1000);
  pool.for_each(visits.size(), [&](std::size_t index, int) { ++visits[index]; });
  EXPECT_EQ(visits, std::vector<int>(1000, 1));
  EXPECT_TRUE(fails_with([] { ThreadPool(-1); }, {"1 to 1024", "-1"}));
}

TEST(ThreadPool, WorksInAForkedChild) {
  ThreadPool pool(3);
  std::atomic<int> ran = 0;
  pool.run([](int) {});
  EXPECT_EXIT((pool.run([&](int) { ++ran; }), std::_Exit(ran)), testing::ExitedWithCode(3), testing::Eq(""));
}

TEST(TaskQueue, OneThreadTakesOverTheOthersShares) {
  cpu::TaskQueue queue(3);
  queue.reset(7);
  std::vector<int> order;
  queue.drain(1, [&](int task) { order.push_back(task); });
  queue.drain(0, [&](int task) { order.push_back(task); });
  EXPECT_EQ(order, (std::vector{2, 3, 4, 5, 6, 0, 1}));
}

TEST(Cores, SetThreadsOverridesTheDefault) {
  set_threads(5);
  EXPECT_EQ(ThreadPool().size(), 5);
  set_threads(0);
  EXPECT_EQ(ThreadPool().size(), available_cores());
}

#ifdef __linux__
TEST(Cores, FollowTheAffinityMask) {
  int cores = 0;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(::sched_getcpu(), &one);
    if (::sched_setaffinity(0, sizeof one, &one) == 0) cores = available_cores();
  }).join();
  EXPECT_EQ(cores, 1);
}
#endif

// CPUs 0-3 are two fast cores with two hyperthreads each, and 4-7 are four efficient ones.
TEST(Cores, FastOnesAreTakenFirst) {
  const TempFolder devices;
  devices.write("cpu_atom/cpus", "4-6,7\n");
  const std::vector<int> cpus{0, 1, 2, 3, 4, 5, 6, 7};
  for (const int cpu : cpus) {
    const std::string siblings = cpu < 2 ? "0-1" : cpu < 4 ? "2-3" : std::to_string(cpu);
    devices.write("system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list", siblings + "\n");
  }
  const std::vector<platform::Core> cores = read_cores(devices.path(), cpus);
  ASSERT_EQ(cores.size(), 6U);
  const std::vector<ThreadGroup> groups = group_threads(cores, 5);
  ASSERT_EQ(groups.size(), 2U);
  EXPECT_EQ(groups[0].threads, 2);
  EXPECT_EQ(groups[0].cpus, (std::vector{0, 1, 2, 3}));
  EXPECT_EQ(groups[1].threads, 3);
  EXPECT_EQ(groups[1].cpus, (std::vector{4, 5, 6, 7}));
  for (const int unbound : {3, 7}) EXPECT_TRUE(group_threads(cores, unbound).front().cpus.empty());
}

TEST(Cores, ThreadsSpreadOverCachesAndNodes) {
  const TempFolder devices;
  std::vector<int> cpus;
  for (int cpu = 0; cpu < 48; ++cpu) {
    const std::string folder = "system/cpu/cpu" + std::to_string(cpu);
    devices.write(folder + "/cache/index3/shared_cpu_list", cpu < 24 ? "0-23" : "24-47");
    devices.write(folder + "/node" + std::to_string(cpu / 12) + "/cpulist", "");
    cpus.push_back(cpu);
  }
  const std::vector<ThreadGroup> groups = group_threads(read_cores(devices.path(), cpus), 40);
  ASSERT_EQ(groups.size(), 8U);
  for (int index = 0; index < 8; ++index) {
    EXPECT_EQ(groups[index].threads, 5);
    EXPECT_EQ(groups[index].cpus.size(), 12U);
    EXPECT_EQ(groups[index].cpus.front(), index / 2 * 12);
  }
}

TEST(Cores, FollowTheTightestCgroupQuota) {
  const TempFolder v2;
  v2.write("proc/self/cgroup", "0::/pod/container\n");
  v2.write("sys/fs/cgroup/pod/container/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(v2.path()), std::nullopt);
  v2.write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  v2.write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  EXPECT_EQ(cpu_quota(v2.path()), 3);

  const TempFolder v1;
  v1.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/id\n");
  v1.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  v1.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cpu_quota(v1.path()), 2);
}

}  // namespace
}  // namespace strop
