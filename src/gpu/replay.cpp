#include "gpu/replay.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "gpu/node_launcher.h"
#include "program/profile.h"
#include "program/row_order.h"

namespace strop::gpu {
namespace {

class GraphReplay final : public Executable {
 public:
  GraphReplay(ResidentModel& model, Program program)
      : model_(model),
        stream_(model.stream),
        program_(std::move(program)),
        order_(program_),
        frame_(model.driver),
        launcher_(model, program_, frame_) {
    for (ValueId id = 0; id < std::ssize(program_.placements); ++id) {
      if (program_.placements[id].input != kAbsent) inputs_.push_back(id);
    }
    for (const Node& node : program_.nodes) {
      if (const auto* write = std::get_if<CacheWrite>(&node.op)) written_.push_back(write->cache);
      if (state_of(node.op) != kAbsent) states_.push_back(state_of(node.op));
    }
    cut_stages();
  }

  // A run that failed may have left work behind.
  ~GraphReplay() override {
    stream_.drain();
    model_.copies.drain();
  }

  void run(const RunArguments& arguments) override {
    const RunShape shape = begin(order_.arrange(arguments));
    if (const Chain* chain = arguments.chain) {
      for (int step = 0; step < chain->steps; ++step) {
        for (Stage& stage : stages_) enqueue(stage, shape, arguments.profile);
      }
      return frame_.read_chosen(stream_, chain->chosen);
    }
    for (Stage& stage : stages_) {
      enqueue(stage, shape, arguments.profile);
      download(stage);
    }
    for (const Stage& stage : stages_) {
      if (&stage == &stages_.back()) {
        stream_.synchronize();
      } else {
        stage.copied.synchronize();
      }
      for (const Output& output : stage.outputs) {
        std::copy_n(pinned_.as<float>() + output.offset, floats_of(output),
                    arguments.outputs[program_.placements[output.value].output]);
      }
    }
  }

  ValueId find_non_finite(const RunArguments& arguments) override {
    const RunShape shape = begin(order_.arrange(arguments));
    std::vector<float> values;
    for (const Node& node : program_.nodes) {
      launcher_.launch(node, shape);
      for (const ValueId value : outputs_of(node.op)) {
        // Scores hold minus infinity for the keys that are not seen.
        if (model_.graph.values[value].per_key) continue;
        values.resize(width(value) * order_.count(node.rows));
        stream_.download(values.data(), launcher_.view(value).data, sizeof(float) * values.size());
        stream_.synchronize();
        if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) return value;
      }
    }
    stream_.synchronize();
    return kAbsent;
  }

 private:
  struct Output {
    ValueId value;
    std::size_t offset;  ///< in the pinned floats
  };

  // The ops up to one that finishes an output, which is then copied out beside the next stage.
  struct Stage {
    std::span<const Node> nodes;
    std::vector<Output> outputs;
    std::map<RunShape, Recording> recordings;
    Event computed;
    Event copied;
  };

  std::size_t width(ValueId value) const { return program_.placements[value].width; }
  std::size_t floats_of(const Output& output) const { return width(output.value) * order_.count(Rows::kLast); }

  void cut_stages() {
    const std::span<const Node> nodes = program_.nodes;
    std::vector<std::size_t> last_writer(program_.placements.size());
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      for (const ValueId value : outputs_of(nodes[i].op)) last_writer[value] = i;
      if (const auto* choose = std::get_if<Choose>(&nodes[i].op)) last_writer[choose->logits] = i;
    }
    std::map<std::size_t, std::vector<Output>> by_end{{nodes.size(), {}}};
    std::size_t floats = 0;
    for (ValueId id = 0; id < std::ssize(program_.placements); ++id) {
      const Placement& place = program_.placements[id];
      if (place.output == kAbsent) continue;
      by_end[last_writer[id] + 1].push_back({id, floats});
      floats += width(id) * (program_.gives_last_rows ? program_.max_last_rows : program_.max_rows);
    }
    pinned_ = PinnedMemory(model_.driver, sizeof(float) * floats, "a program's outputs");
    std::size_t first = 0;
    for (auto& [end, outputs] : by_end) {
      stages_.push_back({.nodes = nodes.subspan(first, end - first),
                         .outputs = std::move(outputs),
                         .computed = Event(model_.driver),
                         .copied = Event(model_.driver)});
      first = end;
    }
  }

  // Each has recordings of its own, so there are few.
  int keys_bucket(int keys) const {
    for (const int bucket : {AttentionArguments::kFewKeys, stream_.kernels().split_keys, 1 << 12}) {
      if (keys <= bucket) return bucket;
    }
    // Vulkan divides long work by the bucket, and one far above the true count would leave the GPU idle.
    return static_cast<int>(std::bit_ceil<unsigned>(std::min(keys, AttentionArguments::kNoLimit)));
  }

  // Does all that may allocate, and then queues the run's arguments.
  RunShape begin(const RunArguments& arguments) {
    if (arguments.poll != nullptr && *arguments.poll) (*arguments.poll)();
    segments_ = arguments.segments;
    const int later_steps = arguments.chain != nullptr ? arguments.chain->steps - 1 : 0;
    int most_keys = 0;
    for (const Segment& segment : segments_) {
      const int length = segment.position + segment.rows + later_steps;
      most_keys = std::max({most_keys, length, segment.memory_length});
      for (const CacheId id : written_) model_.caches.prepare_writes(segment.sequence, id, segment.position, length);
      for (const StateId id : states_) model_.caches.prepare_state(segment.sequence, id);
    }
    const auto bucket = [&](Rows rows, int most) {
      return std::min(static_cast<int>(std::bit_ceil<unsigned>(order_.count(rows))), most);
    };
    const int rows = bucket(Rows::kAll, program_.max_rows);
    const RunShape shape{.bucket = rows,
                         .last_bucket = bucket(Rows::kLast, program_.max_last_rows),
                         .segments = rows <= kFewRows ? rows : static_cast<int>(std::bit_ceil(segments_.size())),
                         .most_keys = keys_bucket(most_keys),
                         .chained = arguments.chain != nullptr};
    if (frame_.write(arguments, order_.count(Rows::kLast), shape.bucket, model_.caches)) {
      for (Stage& stage : stages_) stage.recordings.clear();
    }
    for (Stage& stage : stages_) {
      if (!is_recorded(stage, arguments.profile) || stage.recordings.contains(shape)) continue;
      stage.recordings.emplace(shape, stream_.capture([&] { launcher_.launch_all(stage.nodes, shape); }));
    }
    frame_.upload(stream_);
    for (const ValueId id : inputs_) {
      stream_.upload(launcher_.view(id).data, arguments.inputs[program_.placements[id].input],
                     sizeof(float) * arguments.tokens.size() * width(id));
    }
    return shape;
  }

  bool is_recorded(const Stage& stage, const Profile* profile) const {
    return model_.options.graphs && profile == nullptr && !stage.nodes.empty();
  }

  void enqueue(Stage& stage, RunShape shape, Profile* profile) {
    if (is_recorded(stage, profile)) return stream_.replay(stage.recordings.at(shape));
    if (profile == nullptr) return launcher_.launch_all(stage.nodes, shape);
    std::vector<Event> marks;
    while (marks.size() <= stage.nodes.size()) marks.emplace_back(model_.driver);
    stream_.record(marks[0]);
    for (std::size_t i = 0; i < stage.nodes.size(); ++i) {
      launcher_.launch(stage.nodes[i], shape);
      stream_.record(marks[i + 1]);
    }
    for (std::size_t i = 0; i < stage.nodes.size(); ++i) {
      add_to_profile(*profile, model_.graph, stage.nodes[i], segments_, marks[i + 1].seconds_since(marks[i]));
    }
  }

  // Nothing follows the last stage, so a second stream would only delay its outputs.
  void download(Stage& stage) {
    const bool beside = &stage != &stages_.back();
    Stream& stream = beside ? model_.copies : stream_;
    if (beside) {
      stream_.record(stage.computed);
      stream.wait(stage.computed);
    }
    for (const Output& output : stage.outputs) {
      stream.download(pinned_.as<float>() + output.offset, launcher_.view(output.value).data,
                      sizeof(float) * floats_of(output));
    }
    if (beside) stream.record(stage.copied);
  }

  ResidentModel& model_;
  Stream& stream_;
  Program program_;
  RowOrder order_;
  FrameBuffer frame_;
  NodeLauncher launcher_;
  std::vector<ValueId> inputs_;
  std::vector<CacheId> written_;
  std::vector<StateId> states_;
  PinnedMemory pinned_;
  std::vector<Stage> stages_;
  std::span<const Segment> segments_;  ///< of the current run
};

}  // namespace

std::unique_ptr<Executable> make_replay(ResidentModel& model, Program program) {
  return std::make_unique<GraphReplay>(model, std::move(program));
}

}  // namespace strop::gpu
