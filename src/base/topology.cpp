#include "base/topology.h"

#include <algorithm>
#include <fstream>
#include <map>

#include "base/arithmetic.h"

namespace strop {
namespace {

template <class T>
T read_attribute(const std::filesystem::path& file) {
  T value{};
  std::ifstream(file) >> value;
  return value;
}

// The file holds a list such as "0-3,8,10-11".
bool lists_cpu(const std::filesystem::path& file, int cpu) {
  std::ifstream list(file);
  for (int first = 0; list >> first;) {
    int last = first;
    if (list.get() == '-') (list >> last).ignore();
    if (cpu >= first && cpu <= last) return true;
  }
  return false;
}

std::string numa_node_of(const std::filesystem::path& cpu) {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(cpu, absent)) {
    if (std::string name = entry.path().filename(); name.starts_with("node")) return name;
  }
  return "";
}

void add_groups(std::vector<ThreadGroup>& groups, int threads, const std::vector<int>& cpus) {
  for (int left = ceil_div(threads, ThreadGroup::kMostThreads); left > 0; --left) {
    groups.push_back({threads / left, cpus});
    threads -= threads / left;
  }
}

}  // namespace

// Hyperthreads share the vector units and the memory path, so a second one would only add waiting at barriers.
std::vector<platform::Core> read_cores(const std::filesystem::path& devices, std::span<const int> cpus) {
  const auto folder_of = [&](int cpu) { return devices / "system/cpu" / ("cpu" + std::to_string(cpu)); };
  const auto capacity_of = [&](int cpu) { return read_attribute<int>(folder_of(cpu) / "cpu_capacity"); };
  int greatest = 0;
  for (const int cpu : cpus) greatest = std::max(greatest, capacity_of(cpu));
  std::vector<platform::Core> cores;
  std::map<std::string, std::size_t> by_siblings;
  for (const int cpu : cpus) {
    const std::filesystem::path folder = folder_of(cpu);
    const auto siblings = read_attribute<std::string>(folder / "topology/thread_siblings_list");
    const auto [place, is_new] = by_siblings.emplace(siblings.empty() ? folder.string() : siblings, cores.size());
    if (is_new) {
      // Fast cores differ a little among themselves.
      const bool is_weak = 3 * capacity_of(cpu) < 2 * greatest;
      cores.push_back({.neighbourhood = numa_node_of(folder) + " " +
                                        read_attribute<std::string>(folder / "cache/index3/shared_cpu_list"),
                       .is_efficient = is_weak || lists_cpu(devices / "cpu_atom/cpus", cpu)});
    }
    cores[place->second].cpus.push_back(cpu);
  }
  return cores;
}

std::vector<ThreadGroup> group_threads(std::span<const platform::Core> cores, int threads) {
  struct Cluster {
    int cores = 0;
    int threads = 0;
    std::vector<int> cpus;
  };
  std::map<std::pair<bool, std::string>, Cluster> clusters;
  for (const platform::Core& core : cores) {
    Cluster& cluster = clusters[{core.is_efficient, core.neighbourhood}];
    ++cluster.cores;
    cluster.cpus.insert(cluster.cpus.end(), core.cpus.begin(), core.cpus.end());
  }
  std::vector<ThreadGroup> groups;
  if (clusters.size() < 2 || threads > std::ssize(cores) || threads <= std::ssize(cores) / 2) {
    add_groups(groups, threads, {});
    return groups;
  }
  const auto preference = [](const auto& entry) {
    const auto& [kind, cluster] = entry;
    return std::tuple(cluster.threads == cluster.cores, kind.first, cluster.threads);
  };
  for (int thread = 0; thread < threads; ++thread) ++std::ranges::min_element(clusters, {}, preference)->second.threads;
  for (const auto& [kind, cluster] : clusters) add_groups(groups, cluster.threads, cluster.cpus);
  return groups;
}

}  // namespace strop
