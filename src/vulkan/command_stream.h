#pragma once

#include <deque>

#include "gpu/runtime.h"
#include "vulkan/command_list.h"

namespace strop::vulkan {

struct Dispatch {
  Kernel kernel;
  std::array<std::int64_t, 3> groups = {1, 1, 1};  ///< of any size; if there are none, nothing runs
  /// About how many multiply-adds it takes as long as, where that may be many. Submissions are cut by it, because a
  /// system resets a GPU that is busy with one for a second or two.
  double work = 0;
  bool is_independent = false;  ///< of the dispatch before it, so that both may run at once
};

using RecordedLists = std::vector<std::shared_ptr<CommandList>>;

/// What a gpu::Stream is here. All share the device's one queue, so work runs in the order of its submission.
class CommandStream {
 public:
  explicit CommandStream(Context& context);
  ~CommandStream();

  void dispatch(const Dispatch& dispatch, std::span<const std::byte> arguments);
  void copy(VkBuffer to, VkBuffer from, std::span<const VkBufferCopy> regions) { open_list().copy(to, from, regions); }
  void fill(const BufferPlace& place, std::uint32_t word, std::size_t bytes) { open_list().fill(place, word, bytes); }
  void write_time(Timestamp timestamp) { open_list().write_time(timestamp); }
  /// Host memory for the next copy to read. It waits if much of that is on its way already.
  const Allocation& stage(std::size_t bytes);

  void begin_capture();
  RecordedLists end_capture();
  void replay(const RecordedLists& lists);

  /// Returns a fence after all the stream's work; null if none is left.
  std::shared_ptr<Fence> submit();
  void synchronize();

 private:
  struct Queued {
    std::shared_ptr<CommandList> list;
    bool is_replayed;
  };
  struct Submission {
    std::vector<Queued> lists;
    std::shared_ptr<Fence> fence;
  };

  CommandList& open_list();
  void close_list();
  void queue(Queued list);
  void retire_oldest();
  void dispatch_part(const Dispatch& whole, std::span<const std::byte> arguments, Grid first, Grid groups);

  Context& context_;
  Allocation loop_fault_;  ///< see shaders/kernel.glsl
  std::shared_ptr<CommandList> open_;
  std::optional<RecordedLists> captured_;
  std::vector<Queued> queued_;
  double queued_work_ = 0;
  std::deque<Submission> submitted_;
  std::size_t staged_bytes_ = 0;
  std::vector<std::shared_ptr<CommandList>> spares_;
};

/// The shader declares a struct with the same layout.
template <class Arguments>
void launch(gpu::Stream& stream, const Dispatch& dispatch, const Arguments& arguments) {
  static_assert(sizeof arguments <= kMostArgumentBytes && std::is_trivially_copyable_v<Arguments>);
  static_cast<CommandStream*>(stream.handle())->dispatch(dispatch, std::as_bytes(std::span(&arguments, 1)));
}

}  // namespace strop::vulkan
