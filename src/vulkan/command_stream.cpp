#include "vulkan/command_stream.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/error.h"

namespace strop::vulkan {
namespace {

// A fifth of a second for the slowest GPUs, and still a millisecond for the fastest.
constexpr double kMostWork = 1e10;
// Of any dispatch. It also keeps a list of small ones from growing without end.
constexpr double kLeastWork = kMostWork / 2048;
constexpr std::size_t kMostStagedBytes = 24 << 20;
constexpr std::size_t kMostSpareLists = 4;

double volume_of(const auto& groups) { return 1.0 * groups[0] * groups[1] * groups[2]; }

}  // namespace

CommandStream::CommandStream(Context& context) : context_(context), loop_fault_(context.transfer_memory, sizeof(int)) {
  std::memset(loop_fault_.data(), 0, sizeof(int));
}

CommandStream::~CommandStream() {
  try {
    synchronize();
  } catch (const Error&) {
    // A failure that matters ruins the device, and the next call reports it.
  }
}

CommandList& CommandStream::open_list() {
  if (open_) return *open_;
  context_.device.require_usable();
  std::shared_ptr<CommandList> list;
  if (captured_ || spares_.empty()) {
    list = std::make_shared<CommandList>(context_);
  } else {
    list = std::move(spares_.back());
    spares_.pop_back();
  }
  list->begin(captured_.has_value());
  open_ = std::move(list);
  return *open_;
}

void CommandStream::close_list() {
  if (!open_) return;
  std::shared_ptr<CommandList> list = std::exchange(open_, nullptr);
  list->end();
  if (captured_) return captured_->push_back(std::move(list));
  queue({std::move(list), false});
}

void CommandStream::queue(Queued list) {
  if (!queued_.empty() && queued_work_ + list.list->work() > kMostWork) submit();
  queued_work_ += list.list->work();
  queued_.push_back(std::move(list));
}

void CommandStream::dispatch(const Dispatch& dispatch, std::span<const std::byte> arguments) {
  if (volume_of(dispatch.groups) == 0) return;
  Grid groups;
  std::ranges::copy(dispatch.groups, groups.begin());
  dispatch_part(dispatch, arguments, {}, groups);
}

// Halves the grid until it is within the device's limits and short enough.
void CommandStream::dispatch_part(const Dispatch& whole, std::span<const std::byte> arguments, Grid first,
                                  Grid groups) {
  const double work = std::max(whole.work * volume_of(groups) / volume_of(whole.groups), kLeastWork);
  const auto& limits = context_.device.adapter.properties.limits.maxComputeWorkGroupCount;
  std::size_t axis = 0;
  while (axis < groups.size() && groups[axis] <= limits[axis]) ++axis;
  if (axis == groups.size() && work > kMostWork && volume_of(groups) > 1)
    axis = std::ranges::max_element(groups) - groups.begin();
  if (axis < groups.size()) {
    const std::uint32_t rest = groups[axis] / 2;
    groups[axis] -= rest;
    dispatch_part(whole, arguments, first, groups);
    first[axis] += std::exchange(groups[axis], rest);
    return dispatch_part(whole, arguments, first, groups);
  }
  if (open_ && open_->work() + work > kMostWork) close_list();
  CommandList& list = open_list();
  list.bind(whole.kernel, arguments);
  list.dispatch({.first_group = first, .loop_fault = loop_fault_.place().address}, groups,
                whole.is_independent || first != Grid{}, work);
}

const Allocation& CommandStream::stage(std::size_t bytes) {
  if (open_ && open_->staged_bytes() + bytes > kMostStagedBytes / 3) submit();
  while (staged_bytes_ + bytes > kMostStagedBytes && !submitted_.empty()) retire_oldest();
  const Allocation& memory = open_list().stage(bytes);
  staged_bytes_ += bytes;
  return memory;
}

void CommandStream::begin_capture() {
  close_list();
  captured_.emplace();
}

RecordedLists CommandStream::end_capture() {
  RecordedLists lists = *std::exchange(captured_, std::nullopt);
  if (!open_) return lists;
  lists.push_back(std::exchange(open_, nullptr));
  lists.back()->end();
  return lists;
}

void CommandStream::replay(const RecordedLists& lists) {
  close_list();
  for (const std::shared_ptr<CommandList>& list : lists) queue({list, true});
}

std::shared_ptr<Fence> CommandStream::submit() {
  close_list();
  if (!queued_.empty()) {
    // If this fails, the work is dropped with it: its memory may be gone by the next submission.
    std::vector<Queued> lists = std::exchange(queued_, {});
    queued_work_ = 0;
    std::vector<VkCommandBuffer> buffers(lists.size());
    std::ranges::transform(lists, buffers.begin(), [](const Queued& each) { return each.list->buffer(); });
    std::shared_ptr<Fence> fence = context_.device.submit(buffers);
    submitted_.push_back({std::move(lists), std::move(fence)});
    while (submitted_.size() > 1 && context_.device.has_signalled(*submitted_.front().fence)) retire_oldest();
  }
  return submitted_.empty() ? nullptr : submitted_.back().fence;
}

void CommandStream::retire_oldest() {
  context_.device.wait_for(*submitted_.front().fence);
  for (auto& [list, is_replayed] : submitted_.front().lists) {
    if (is_replayed) continue;
    staged_bytes_ -= list->staged_bytes();
    list->release_staged();
    if (spares_.size() < kMostSpareLists) spares_.push_back(std::move(list));
  }
  submitted_.pop_front();
}

void CommandStream::synchronize() {
  context_.device.require_usable();
  submit();
  while (!submitted_.empty()) retire_oldest();
  if (std::exchange(*reinterpret_cast<int*>(loop_fault_.data()), 0) != 0) {
    fail(
        "the driver {} ended a shader's loop early, as older versions of lavapipe do after 65,535 turns. Use a shorter "
        "input, a newer Mesa or the device cpu",
        context_.device.adapter.driver);
  }
}

}  // namespace strop::vulkan
