#pragma once

#include <string>
#include <vector>

#include "cpu/tuning.h"

namespace strop::tune {

/// Schedules that differ from `from` in one respect.
std::vector<cpu::Schedule> neighbours(const cpu::Matmul& matmul, const cpu::Schedule& from, int threads);

/// The candidates of a `--config` file for each matmul. Fields that it leaves out keep the default's values.
std::vector<std::vector<cpu::Schedule>> read_config(const std::string& path, const std::vector<cpu::Matmul>& matmuls,
                                                    const cpu::TuningTarget& target);

/// Reads "MxNxK".
std::optional<cpu::Matmul> parse_shape(std::string_view text);

}  // namespace strop::tune
