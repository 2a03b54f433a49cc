#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "program/choice_rule.h"
#include "program/program.h"
#include "strop/poll.h"
#include "strop/tokenizer.h"

namespace strop {

/// Totals by op label, in order of first use.
struct Profile {
  struct Entry {
    std::string label;
    double seconds = 0;
    std::size_t calls = 0;
    double bytes = 0;       ///< of weights and KV cache read
    double operations = 0;  ///< two for each multiply-add
  };
  std::vector<Entry> entries;
};

/// Consecutive rows of a run that continue one sequence. Its results do not depend on the run's other segments.
struct Segment {
  int rows;      ///< at least 1
  int position;  ///< of the first row; the sequence's caches hold the positions before it
  /// Names a set of caches, which a back end makes on first use. Keep the numbers small and distinct within a run.
  int sequence = 0;
  int memory = 0;         ///< the sequence whose memory caches cross-attention reads
  int memory_length = 0;  ///< and how many positions they hold
};

struct RunArguments {
  std::span<const TokenId> tokens;  ///< one for each row, all inside the vocabulary
  int position;                     ///< of the first row, if there are no segments
  std::span<float* const> outputs;  ///< host memory for the request's outputs
  Profile* profile = nullptr;
  /// Called between ops now and then.
  const Poll* poll = nullptr;
  std::span<const Segment> segments;     ///< cover the rows in order; with none, all rows continue sequence 0
  std::span<const float* const> inputs;  ///< host memory with the request's inputs
  std::span<const ChoiceRule> rules;     ///< one for each row, if the program has a Choose op
  /// For a program that ends in a Choose op, on a back end that has chain_steps(). It takes the place of `outputs`.
  /// Inputs allow only one step.
  const Chain* chain = nullptr;
};

/// A program made ready for one back end, which must outlive it.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual void run(const RunArguments& arguments) = 0;
  /// Runs op by op and stops at the first value that holds NaN or infinity. kAbsent if none does.
  virtual ValueId find_non_finite(const RunArguments& arguments) = 0;
};

/// A device that holds one graph's weights and KV caches. It runs one program at a time.
class Backend {
 public:
  /// No segment that writes a windowed cache has more rows. Such a cache also lets a sequence step back this far.
  static constexpr int kMaxRows = 256;

  virtual ~Backend() = default;
  virtual int threads() const = 0;
  /// A back end may answer its first request straight from the checkpoint's files, which is the quickest start. This
  /// moves the weights to their fastest form and lets the files go. It changes no result. Prepare programs anew after
  /// it.
  virtual void settle(const Poll& poll) = 0;
  virtual std::unique_ptr<Executable> prepare(Program program) = 0;
  /// Gives sequence `to` the causal caches of `from`, which has `length` positions.
  virtual void copy_sequence(int from, int to, int length) = 0;
  /// How many steps are best asked of one Chain; 0 if the back end takes none.
  virtual int chain_steps() const { return 0; }
};

}  // namespace strop
