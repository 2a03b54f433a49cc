#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "cpu/schedule_table.h"
#include "strop/device.h"

// Reads tuning.json. The tuner writes it.
namespace strop::cpu {

/// Of the kernel and schedule sources and the compiler. The build generates this function.
const char* kernel_hash();

/// What a tuning holds for. On a GPU, `cpu` and `isa` name that, and `threads` is 1.
struct TuningTarget {
  std::string cpu;
  std::string isa;
  int threads;
  std::string kernel_hash;
  strop::Device device = strop::Device::kCpu;

  static TuningTarget here(int threads);
  static TuningTarget read(const Json& document);
  /// Such as "4 threads, not 2"; nothing if the two agree.
  std::optional<std::string> difference(const TuningTarget& actual) const;
};

struct Tuning {
  static constexpr int kVersion = 1;
  static constexpr const char* kFormat = "strop-tuning";

  struct Entry {
    Matmul matmul;
    Schedule schedule;
    std::optional<std::string> verdict;  ///< none before a replay

    bool proven() const { return verdict == "faster"; }
  };

  TuningTarget target;
  bool complete = false;
  std::vector<Entry> entries;
  std::string checksum;  ///< of the search's choices; only replay compares it

  /// Every schedule that it returns is safe to run. Keys that it does not know are ignored.
  static Tuning read(const std::filesystem::path& path);
  /// Why the engine cannot use it there, with the remedy.
  std::optional<std::string> obstacle(const TuningTarget& actual) const;
  std::optional<std::string> obstacle(int threads) const { return obstacle(TuningTarget::here(threads)); }
};

Matmul read_matmul(const Json& value);
/// Checks each field's range. With `base`, absent fields keep its values.
Schedule read_schedule(const Json& value, const Schedule* base = nullptr, strop::Device device = strop::Device::kCpu);
const char* split_name(Split split);

}  // namespace strop::cpu
