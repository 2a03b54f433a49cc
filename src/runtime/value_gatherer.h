#pragma once

#include <span>
#include <vector>

#include "base/buffer.h"
#include "runtime/forward.h"

namespace strop {

/// Runs passes for some values of a batch of inputs, and puts each feed's rows into its own input's results.
class ValueGatherer {
 public:
  /// Throws Error if the results would not fit in memory.
  ValueGatherer(Session& session, std::span<const ModelInput> inputs, std::span<const ValueId> values);

  /// Each feed asks for all of its rows, and continues the one of `fed` at its place. Those are a run of the inputs.
  void run(std::span<const Feed> feeds, std::span<const ModelInput> fed, const Poll& poll);
  std::vector<ComputedValues> take_results() { return std::move(results_); }

 private:
  /// Of a row of a value in an input's result, or of one head's row for Value::per_key.
  std::size_t columns(ValueId value, const ModelInput& input) const;
  std::size_t planes(ValueId value) const;

  Session& session_;
  const ModelGraph& model_;
  std::span<const ModelInput> inputs_;
  std::span<const ValueId> values_;
  std::vector<ComputedValues> results_;
  std::vector<Buffer> passed_;  ///< by value: the rows of one pass
};

}  // namespace strop
