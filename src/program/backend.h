#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "program/choice_rule.h"
#include "program/program.h"
#include "strop/error.h"
#include "strop/poll.h"
#include "strop/tokenizer.h"

namespace strop {

/// Totals by op label, in order of first use.
struct Profile {
  struct Entry {
    std::string label;
    double seconds = 0;
    std::size_t calls = 0;
    double bytes = 0;          ///< of weights and KV cache read
    double operations = 0;     ///< two for each multiply-add
    int tasks = 0;             ///< the fewest pieces that a call's work was cut into; 0 if threads take fixed shares
    std::size_t barriers = 0;  ///< how often the threads met before or within its calls
  };
  std::vector<Entry> entries;
};

/// Consecutive rows of a run that continue one sequence. Its results do not depend on the run's other segments.
struct Segment {
  int rows;      ///< at least 1
  int position;  ///< of the first row; the sequence's caches hold the positions before it
  /// Names a set of caches, which a back end makes on first use. Keep the numbers small and distinct within a run.
  int sequence = 0;
  int memory = 0;                 ///< the sequence whose memory caches cross-attention reads
  int memory_length = 0;          ///< and how many positions they hold
  int last_rows = 1;              ///< that a program with Rows::kLast gives; may be 0
  bool gives_first_rows = false;  ///< they are its first rows instead. Only for bidirectional caches
  int later_rows = 0;             ///< of its sequence that the run has in another segment. Only RowOrder sets this

  /// Of its sequence after the run.
  int length() const { return position + rows + later_rows; }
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
  std::span<const ChoiceRule> rules;     ///< one for each row that a Choose op takes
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

/// The memory for a KV cache could not be had.
class CacheFull : public Error {
 public:
  using Error::Error;
};

/// A device that holds one graph's weights and KV caches. It runs one program at a time.
class Backend {
 public:
  /// No run adds more rows to a windowed cache. Such a cache also lets a sequence step back this far.
  static constexpr int kMaxRows = 256;

  virtual ~Backend() = default;
  virtual int threads() const = 0;
  /// A back end may answer its first request straight from the checkpoint's files, which is the quickest start. This
  /// moves the weights to their fastest form and lets the files go. It changes no result. Prepare programs anew after
  /// it.
  virtual void settle(const Poll& poll) = 0;
  virtual std::unique_ptr<Executable> prepare(Program program) = 0;
  /// Gives sequence `to` the causal caches of `from`, which has `length` positions. They share the pages until one of
  /// the two writes there.
  virtual void copy_sequence(int from, int to, int length) = 0;
  /// Likewise for the recurrent states, on a back end that runs such ops. A run may continue a state from any position
  /// that kUndoRows allows. An interrupted run of more rows than that leaves it useless.
  virtual void copy_states(int /*from*/, int /*to*/) {}
  /// Says that no position from `length` on will be read, so that their memory may serve other sequences.
  virtual void truncate_sequence(int sequence, int length) = 0;
  /// What the sequences' caches take now. A shared page counts once.
  virtual std::size_t cache_bytes() const = 0;
  /// The device's memory that is still free. Nothing if it uses the host's.
  virtual std::optional<std::size_t> free_bytes() const { return std::nullopt; }
  /// How many rows of a prompt are best given to one run, if no cache has a window.
  virtual int chunk_rows() const { return kMaxRows; }
  /// How many steps are best asked of one Chain; 0 if the back end takes none.
  virtual int chain_steps() const { return 0; }
};

}  // namespace strop
