#pragma once

#include <memory>
#include <vector>

#include "base/buffer.h"
#include "base/thread_pool.h"
#include "cpu/host_pages.h"
#include "cpu/kernels.h"
#include "cpu/kv_cache.h"
#include "cpu/schedule_table.h"
#include "program/backend.h"

namespace strop::cpu {

struct Matrix {
  MatrixLayout layout;
  std::vector<Panels> experts;  ///< just one, unless the layout has more
};

/// What one recurrent op holds for one sequence. Sequences share its memory until one of them runs.
struct RecurrentState {
  PagePool::Page page;
  int position = 0;  ///< of a scan's matrices. The rows from there on are only noted, so that they can be undone
};

/// What all programs of one model share.
struct Device {
  Device(const Graph& model_graph, const Kernels& table, int threads)
      : graph(model_graph), kernels(table), pool_owner(pool_of(threads)), pool(*pool_owner), scratch(pool.size()) {}

  const float* vector(VectorId id) const { return id == kAbsent ? nullptr : graph.vectors[id].data(); }
  void reserve_scratch(std::size_t bytes) {
    for (Buffer& buffer : scratch) buffer.reserve(bytes);
  }

  void reserve_sequence(int sequence) {
    if (sequence < std::ssize(caches)) return;
    while (std::ssize(caches) <= sequence) caches.emplace_back(graph.caches.begin(), graph.caches.end());
    states.resize(caches.size(), std::vector<RecurrentState>(graph.states.size()));
  }

  const Graph& graph;
  const Kernels& kernels;
  std::shared_ptr<ThreadPool> pool_owner;
  ThreadPool& pool;
  ScheduleTable schedules;
  std::vector<Matrix> matrices;  ///< by MatrixId
  HostPages pages{pool};
  std::vector<std::vector<KvCache>> caches;         ///< by sequence, then by CacheId
  std::vector<std::vector<RecurrentState>> states;  ///< by sequence, then by StateId
  Buffer arena;                                     ///< the values of whichever program runs
  std::vector<Buffer> scratch;                      ///< by thread
  Buffer staging;                                   ///< a matmul's encoded input, when the threads share the encoding
};

/// A value's memory in a run.
struct Slot {
  float* data = nullptr;
  std::size_t width = 0;
};

/// One run of a program.
struct Frame {
  const TokenId* tokens = nullptr;
  const ChoiceRule* rules = nullptr;
  int rows = 0;
  int last_rows = 0;  ///< see RowOrder: they come first
  std::span<const Segment> segments;
  struct Place {
    int sequence;
    int position;
  };
  std::vector<Place> places;  ///< by row
  std::vector<Slot> slots;    ///< by ValueId

  float* row(ValueId value, int index) const { return slots[value].data + index * slots[value].width; }
  /// The rows of a value from `index` on, or no operand if the value is absent.
  Operand operand(ValueId value, int index, int column = 0) const {
    return value == kAbsent ? Operand{} : Operand{row(value, index) + column, slots[value].width};
  }
};

/// An op, ready to run.
class Step {
 public:
  Step(Device& device, Rows rows) : device_(device), rows_(rows) {}
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  /// On one thread, before the others start: the only place that may allocate or throw.
  virtual void begin(const Frame& /*frame*/) {}
  /// On every thread.
  virtual void run(const Frame& frame, int thread) = 0;
  /// True if a thread touches only the rows of share_of_rows().
  virtual bool keeps_to_own_rows() const { return false; }
  /// See find_head_groups().
  void share_by_heads(int groups) { head_groups_ = groups; }

  /// How the run that has begun is divided, for profiles.
  struct Division {
    int tasks = 0;
    int inner_barriers = 0;
  };
  virtual Division division() const { return {}; }

 protected:
  struct RowRange {
    int first;
    int last;
  };

  int count_rows(const Frame& frame) const { return rows_ == Rows::kLast ? frame.last_rows : frame.rows; }
  /// A single item goes to thread 0.
  RowRange share_of(int count, int thread) const {
    const int threads = device_.pool.size();
    return {ceil_div(count * thread, threads), ceil_div(count * (thread + 1), threads)};
  }
  RowRange share_of_rows(const Frame& frame, int thread) const {
    return head_groups_ != 0 ? RowRange{0, 1} : share_of(count_rows(frame), thread);
  }
  /// All of them, unless the step is shared out by heads.
  RowRange share_of_columns(std::size_t count, int thread) const {
    if (head_groups_ == 0) return {0, static_cast<int>(count)};
    const RowRange groups = share_of(head_groups_, thread);
    const int each = static_cast<int>(count) / head_groups_;
    return {groups.first * each, groups.last * each};
  }
  void normalize(const NormParameters& norm, const float* input, std::size_t width, float* output) const {
    const Normalization group{norm.centered, norm.epsilon, device_.vector(norm.gain), device_.vector(norm.bias),
                              static_cast<int>(device_.graph.vectors[norm.gain].size())};
    for (std::size_t i = 0; i < width; i += group.width) device_.kernels.normalize(group, input + i, output + i);
  }

  Device& device_;
  int head_groups_ = 0;

 private:
  Rows rows_;
};

std::unique_ptr<Step> make_linear_step(Device& device, const Linear& op, Rows rows);
std::unique_ptr<Step> make_expert_step(Device& device, const Linear& op, Rows rows);
std::unique_ptr<Step> make_convolve_step(Device& device, const Convolve& op);
std::unique_ptr<Step> make_scan_step(Device& device, const Scan& op);
std::unique_ptr<Step> make_route_step(Device& device, const Route& op, Rows rows);
std::unique_ptr<Step> make_cache_write_step(Device& device, const CacheWrite& op, Rows rows);
std::unique_ptr<Step> make_attention_step(Device& device, const Attention& op, Rows rows);
std::unique_ptr<Step> make_attention_part_step(Device& device, const AttentionPart& op, Rows rows);
std::unique_ptr<Step> make_choose_step(Device& device, const Choose& op, Rows rows);
/// For any op.
std::unique_ptr<Step> make_step(Device& device, const Node& node);

}  // namespace strop::cpu
