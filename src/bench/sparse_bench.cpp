#include "bench/sparse_bench.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <unordered_map>

#include "base/error.h"
#include "base/json.h"
#include "measure/machine.h"
#include "program/device_row.h"
#include "sparse/operands.h"
#include "strop/runtime.h"
#include "strop/sparse.h"
#include "text/text_file.h"

namespace strop {
namespace {

constexpr std::size_t kTaps = 27;
constexpr int kLargestResolution = 1024;
constexpr double kMostFeatureBytes = 4e9;

using Voxel = std::array<std::int32_t, 4>;

enum SparseSlot : std::size_t { kMap, kConv, kSparsePeak, kWithCopies };

std::vector<Voxel> make_voxels(const SparseCase& size, bool surface, double occupancy, std::mt19937& random) {
  const int resolution = size.resolution;
  if (resolution > kLargestResolution) fail("the resolution may be at most {}", kLargestResolution);
  const double outer = resolution / 2.0;
  const double inner = std::max(outer - 1.25, 0.0);
  const double expected =
      surface ? 4.19 * (std::pow(outer, 3) - std::pow(inner, 3)) : occupancy * std::pow(resolution, 3);
  const double bytes = (expected + 1.0 * kTaps * size.channels) * (size.channels + 2.0 * kTaps) * sizeof(float);
  if (bytes > kMostFeatureBytes) {
    fail("its data would take about {:.0f} GB. Use a smaller case or a lower --occupancy", 2 * bytes / 1e9);
  }
  const auto squared = [&](int value) { return (value + 0.5 - outer) * (value + 0.5 - outer); };
  std::vector<Voxel> voxels;
  for (int z = 0; z < resolution; ++z) {
    for (int y = 0; y < resolution; ++y) {
      for (int x = 0; x < resolution; ++x) {
        const double distance = squared(z) + squared(y) + squared(x);
        const bool live = surface ? distance >= inner * inner && distance <= outer * outer
                                  : static_cast<double>(random()) < occupancy * 0x1p32;
        if (live) voxels.push_back({0, z, y, x});
      }
    }
  }
  if (voxels.empty()) fail("it has no voxels. Raise the resolution or --occupancy");
  std::ranges::shuffle(voxels, random);
  return voxels;
}

std::vector<float> random_floats(std::size_t count, std::mt19937& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(static_cast<std::int32_t>(random())) * 0x1p-31F;
  return values;
}

// Freivalds' check: both sides are projected on one random vector, which tests every output at a small part of the
// cost. Neighbours come from a hash table that shares nothing with the map.
void check_result(const std::vector<Voxel>& voxels, const std::vector<float>& features,
                  const std::vector<float>& weight, const float* output, std::mt19937& random) {
  const std::size_t channels = features.size() / voxels.size();
  std::vector<double> probe(channels);
  for (double& sign : probe) sign = random() % 2 == 0 ? 1 : -1;
  std::vector<double> projected(kTaps * channels);
  for (std::size_t i = 0; i < weight.size(); ++i)
    projected[i % projected.size()] += weight[i] * probe[i / projected.size()];

  const auto key = [](const Voxel& voxel, std::int64_t tap) {
    return (voxel[1] + tap / 9) << 32 | (voxel[2] + tap / 3 % 3) << 16 | (voxel[3] + tap % 3);
  };
  std::unordered_map<std::int64_t, std::size_t> rows(2 * voxels.size());
  for (std::size_t row = 0; row < voxels.size(); ++row) rows[key(voxels[row], kTaps / 2)] = row;
  for (std::size_t row = 0; row < voxels.size(); ++row) {
    double expected = 0;
    for (std::size_t tap = 0; tap < kTaps; ++tap) {
      const auto neighbor = rows.find(key(voxels[row], tap));
      if (neighbor == rows.end()) continue;
      const auto matrix = projected.begin() + tap * channels;
      expected += std::inner_product(matrix, matrix + channels, &features[neighbor->second * channels], 0.0);
    }
    const double found = std::inner_product(probe.begin(), probe.end(), output + row * channels, 0.0);
    // One tap contributes about channels / 3.
    if (!(std::abs(found - expected) <= 1e-4 * static_cast<double>(channels))) {
      fail("output row {} is wrong: its checksum is {}, not {}", row, found, expected);
    }
  }
}

void measure_case(const SparseCase& size, bool surface, const SparseWorkload& workload, const Ceiling& peak,
                  const TimingPlan& plan, Report& row) {
  std::mt19937 random(0);
  const std::vector<Voxel> voxels = make_voxels(size, surface, workload.occupancy, random);
  const std::span coords(voxels.front().data(), voxels.size() * 4);
  const std::size_t count = voxels.size();
  const std::size_t channels = size.channels;
  const std::vector<float> features = random_floats(count * channels, random);
  const std::vector<float> weight = random_floats(channels * kTaps * channels, random);
  const sparse::Weights packed(weight.data(), sparse::Dtype::kF32, {channels, 3, 3, 3, channels});
  const sparse::Neighbors neighbors = sparse::Neighbors::submanifold(coords);
  const Buffer output(features.size() * sizeof(float));
  const Contender map{"map", [&] { sparse::Neighbors::submanifold(coords); }};
  const Contender conv{"convolution", [&] {
                         sparse::conv({features.data(), count, channels}, neighbors, packed, {},
                                      {output.data(), count, channels}, {}, workload.device);
                       }};
  conv.call();
  check_result(voxels, features, weight, output.as<float>(), random);

  std::vector contenders{map, conv, peak.contender};
  const auto resident = device_row(workload.device).resident_convolution;
  if (resident != nullptr) {
    contenders[kConv].call = resident(sparse::Operands::checked({features.data(), count, channels}, neighbors, packed,
                                                                {}, {output.data(), count, channels}));
    contenders.push_back({"with copies", conv.call});
  }
  const Timings timings = time_contenders(contenders, plan);
  const auto pairs = static_cast<double>(neighbors.pairs());
  const double work = 2 * pairs * size.channels * size.channels;
  const double millions = static_cast<double>(count) / 1e6;
  const auto median = [](const std::optional<Spread>& spread) {
    return spread ? std::optional(spread->median) : std::nullopt;
  };
  row.add("voxels", "voxels", count)
      .add("taps_per_voxel", "taps", pairs / static_cast<double>(count))
      .add("map_seconds", "map", {median(timings.seconds(kMap)), Unit::kSeconds})
      .add("map_million_voxels_per_second", "map Mvoxel/s", median(timings.rate(kMap, millions)))
      .add("conv_seconds", "conv", {median(timings.seconds(kConv)), Unit::kSeconds})
      .add("conv_million_voxels_per_second", "conv Mvoxel/s", median(timings.rate(kConv, millions)))
      .add("useful_flops_per_second", "useful", {median(timings.rate(kConv, work)), Unit::kFlopsPerSecond})
      .add("peak_flops_per_second", timings.rate(kSparsePeak, peak.work))
      .add("share_of_peak", "of peak [min, max]", {timings.speedup(kConv, kSparsePeak, work / peak.work), Unit::kShare})
      .add("timings", timings.raw());
  if (resident != nullptr) {
    row.add("with_copies_seconds", "conv with copies", {median(timings.seconds(kWithCopies)), Unit::kSeconds});
  }
  if (const auto failure = timings.failure()) throw Error(*failure);
}

Report compared_row(const std::string& path, const Json& machine, const Json& result) {
  Report row = Report::record()
                   .add("pattern", "pattern", result["pattern"].string())
                   .add("resolution", "res", result["resolution"].integer())
                   .add("channels", "channels", result["channels"].integer())
                   .add("file", "file", path)
                   .add("cpu", "CPU", machine["cpu"].string())
                   .add("gpu", "GPU", machine["gpu"].is_null() ? Report() : machine["gpu"].string())
                   .add("isa", "ISA", machine["isa"].string())
                   .add("threads", "threads", machine["threads"].integer());
  if (!result["error"].is_null()) return row.add("error", "error", result["error"].string());
  const auto copy = [&](const char* key, const char* label, Unit unit) {
    row.add(key, label, {result[key].number(), unit});
  };
  row.add("voxels", "voxels", result["voxels"].integer());
  copy("map_seconds", "map", Unit::kSeconds);
  copy("conv_seconds", "conv", Unit::kSeconds);
  copy("conv_million_voxels_per_second", "conv Mvoxel/s", Unit::kNone);
  copy("useful_flops_per_second", "useful", Unit::kFlopsPerSecond);
  return row.add("share_of_peak", "of peak", {result["share_of_peak"]["median"].number(), Unit::kShare});
}

}  // namespace

BenchResult bench_sparse(const SparseWorkload& workload, const TimingPlan& plan) {
  set_threads(workload.threads);
  Ceilings ceilings(workload.threads, workload.device);
  const Ceiling peak = ceilings.fp32_peak();
  Report rows = Report::list();
  std::optional<std::string> failure;
  for (const bool surface : {false, true}) {
    const char* pattern = surface ? "surface" : "uniform";
    for (const SparseCase& size : workload.cases) {
      Report row = Report::record()
                       .add("pattern", "pattern", pattern)
                       .add("resolution", "res", size.resolution)
                       .add("channels", "channels", size.channels);
      try {
        measure_case(size, surface, workload, peak, plan, row);
      } catch (const std::exception& error) {
        row.add("error", "error", error.what());
        if (!failure)
          failure = fmt::format("{} {}x{} failed: {}", pattern, size.resolution, size.channels, error.what());
      }
      rows.push(row);
    }
  }
  return {Report::record()
              .add("benchmark", "sparse")
              .add("occupancy", "uniform occupancy", {workload.occupancy, Unit::kShare})
              .add("rounds", "rounds", plan.rounds)
              .add("status", "status", failure ? "INCOMPLETE" : "complete")
              .add("machine", "Machine", describe_machine(ceilings.threads(), workload.device))
              .add("cases", "3x3x3 submanifold convolution in f32, medians", rows),
          failure};
}

Report compare_sparse(const std::vector<std::string>& paths) {
  // The machines' rows for one case stand together, and the cases keep the order in which they first appear.
  std::vector<std::string> cases;
  std::vector<std::vector<Report>> groups;
  for (const std::string& path : paths) {
    const Json file = Json::parse(read_text(path), path);
    if (file["benchmark"].string_or("") != "sparse") fail("{} is not the output of `strop bench sparse --json`", path);
    for (const Json& result : file["cases"].elements()) {
      const std::string name = result["pattern"].dump() + result["resolution"].dump() + "x" + result["channels"].dump();
      const std::size_t group = std::ranges::find(cases, name) - cases.begin();
      if (group == cases.size()) cases.push_back(name);
      groups.resize(cases.size());
      groups[group].push_back(compared_row(path, file["machine"], result));
    }
  }
  Report rows = Report::list();
  for (const auto& group : groups) {
    for (const Report& row : group) rows.push(row);
  }
  return Report::record().add("cases", "3x3x3 submanifold convolution in f32, medians", rows);
}

}  // namespace strop
