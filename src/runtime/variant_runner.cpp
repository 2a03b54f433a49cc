#include "runtime/variant_runner.h"

#include <algorithm>
#include <list>
#include <map>

#include "base/buffer.h"
#include "program/cache_size.h"
#include "program/detours.h"

namespace strop {
namespace {

// The variants that can start at the same op.
struct Start {
  std::vector<ValueId> carried;  ///< what the later ops read of the earlier ones' values; empty to run them all
  std::vector<std::size_t> variants;
};

class VariantRunner {
 public:
  VariantRunner(Session& session, const ModelInput& input, std::span<const BoundEdits> variants, int first_wanted,
                const VariantVisitor& visit, const Poll& poll)
      : session_(session),
        model_(session.model()),
        input_(input),
        length_(static_cast<int>(input.tokens.size())),
        variants_(variants),
        first_wanted_(first_wanted),
        visit_(visit),
        poll_(poll),
        nodes_(needed_nodes(model_.graph, model_.graph.nodes,
                            {.outputs = {model_.logits}, .fill = Fill::kNone, .inputs = model_.inputs()})),
        writers_(model_.graph.values.size(), kAbsent) {
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      for (const ValueId value : outputs_of(nodes_[index].op)) writers_[value] = index;
    }
  }

  void run() {
    std::map<int, Start> starts;
    for (std::size_t variant = 0; variant < variants_.size(); ++variant)
      starts[first_node(variants_[variant])].variants.push_back(variant);
    for (auto& [node, start] : starts) {
      start.carried = carried_into(node);
      for (const ValueId value : start.carried) plain_rows_[value].resize(length_ * width(value));
    }
    read_plain_input();
    for (const auto& [node, start] : starts) run_all(start);
  }

 private:
  // Each takes at least a page of every later layer's cache.
  static constexpr std::size_t kMostRunning = 32;

  struct Running {
    std::size_t variant;
    Sequence sequence;
    Sequence memory;  ///< only if it edits the encoder
  };

  std::size_t width(ValueId value) const { return model_.graph.values[value].width; }

  static bool edits_encoder(const BoundEdits& edits) {
    return std::ranges::count(edits.all(), Stack::kEncoder, &BoundEdit::stack) != 0;
  }

  // An edited value is supplied as it was, and its site changes it. A detour is supplied with what it reads.
  int first_node(const BoundEdits& edits) const {
    int first = writers_[model_.logits];
    for (const BoundEdit& edit : edits.all()) {
      const ValueId value = model_.edit_sites[edit.target().site].value;
      const Detour* detour = detour_of(model_.graph, value);
      if (detour == nullptr) {
        first = std::min(first, writers_[value] + 1);
        continue;
      }
      for (const Node& node : detour->nodes) {
        for (const ValueId input : inputs_of(node.op)) {
          if (input < detour->first_value) first = std::min(first, writers_[input] + 1);
        }
      }
    }
    return first;
  }

  int first_position(const BoundEdits& edits) const {
    if (edits_encoder(edits)) return 0;
    int first = first_wanted_;
    for (const BoundEdit& edit : edits.all()) first = std::min(first, edit.first_from(0).value_or(first));
    return first;
  }

  std::vector<ValueId> carried_into(int first) const {
    std::vector<ValueId> carried;
    std::vector<bool> is_attended(model_.graph.caches.size());
    for (int index = static_cast<int>(nodes_.size()) - 1; index >= 0; --index) {
      const Op& op = nodes_[index].op;
      // A variant has to write its own keys, even where the write comes before its first op.
      const auto* write = std::get_if<CacheWrite>(&op);
      if (index < first && (write == nullptr || !is_attended[write->cache])) continue;
      if (const auto* attention = std::get_if<Attention>(&op)) is_attended[attention->cache] = true;
      for (const ValueId value : inputs_of(op)) {
        // The session supplies the model's own inputs only to a pass that has no others.
        if (writers_[value] == kAbsent) return {};
        if (writers_[value] < first && std::ranges::count(carried, value) == 0) carried.push_back(value);
      }
    }
    return carried;
  }

  void encode(Sequence& memory, const BoundEdits* edits) {
    const Feed source{.sequence = &memory, .tokens = input_.source, .edits = edits};
    encode_sources(session_, {&source, 1}, poll_);
  }

  void read_plain_input() {
    if (model_.encoder) encode(plain_memory_, nullptr);
    std::vector<ValueId> values;
    for (const auto& [value, rows] : plain_rows_) values.push_back(value);
    while (plain_.length() < length_) {
      const int rows = std::min(length_ - plain_.length(), Backend::kMaxRows);
      std::vector<float*> results;
      for (auto& [value, all] : plain_rows_) results.push_back(all.data() + plain_.length() * width(value));
      const Feed feed{.sequence = &plain_,
                      .tokens = input_.tokens.subspan(plain_.length(), rows),
                      .last_rows = rows,
                      .memory = model_.encoder ? &plain_memory_ : nullptr};
      session_.run({.feeds = {&feed, 1}, .outputs = values, .results = results}, poll_);
    }
  }

  Running begin(std::size_t variant) {
    Running running{.variant = variant, .sequence = plain_.fork()};
    running.sequence.truncate(first_position(variants_[variant]));
    if (edits_encoder(variants_[variant])) encode(running.memory, &variants_[variant]);
    return running;
  }

  void run_all(const Start& start) {
    std::list<Running> running;
    auto next = start.variants.begin();
    const std::size_t most = most_running();
    while (next != start.variants.end() || !running.empty()) {
      int rows = 0;
      for (const Running& one : running) rows += length_ - one.sequence.length();
      for (; next != start.variants.end() && running.size() < most && rows < Backend::kMaxRows; ++next) {
        // A function may look across rows, so it gets a prompt whole if a pass can hold that.
        if (variants_[*next].has_function() && rows != 0 && rows + length_ > Backend::kMaxRows) break;
        rows += length_ - running.emplace_back(begin(*next)).sequence.length();
      }
      run_pass(start, running);
      std::erase_if(running, [&](const Running& one) { return one.sequence.length() == length_; });
    }
  }

  // A variant takes at most as much memory as the plain input does.
  std::size_t most_running() const {
    std::size_t bytes = state_bytes(model_.graph);
    const int longest = std::max(length_, static_cast<int>(input_.source.size()));
    for (const CacheLayout& cache : model_.graph.caches)
      bytes += bytes_per_position(cache) * kPagePositions * pages_for(cache, longest);
    return std::clamp<std::size_t>(session_.cache_budget() / 2 / std::max<std::size_t>(bytes, 1), 1, kMostRunning);
  }

  void run_pass(const Start& start, std::list<Running>& running) {
    std::vector<Feed> feeds;
    int room = Backend::kMaxRows;
    std::size_t wanted_rows = 0;
    for (Running& one : running) {
      const int position = one.sequence.length();
      const int rows = std::min(length_ - position, room);
      room -= rows;
      feeds.push_back({.sequence = &one.sequence,
                       .tokens = input_.tokens.subspan(position, rows),
                       // Without an output the pass would compute nothing, and later rows need these ones' keys.
                       .last_rows = std::clamp(position + rows - first_wanted_, 1, rows),
                       .memory = !model_.encoder            ? nullptr
                                 : one.memory.length() != 0 ? &one.memory
                                                            : &plain_memory_,
                       .edits = &variants_[one.variant]});
      wanted_rows += feeds.back().last_rows;
    }

    supplied_.resize(start.carried.size());
    std::vector<const float*> supplied;
    for (const ValueId value : start.carried) {
      std::vector<float>& rows = supplied_[supplied.size()];
      rows.clear();
      for (const Feed& feed : feeds) {
        const float* first = plain_rows_.at(value).data() + feed.sequence->length() * width(value);
        rows.insert(rows.end(), first, first + feed.tokens.size() * width(value));
      }
      supplied.push_back(rows.data());
    }
    const std::size_t vocab_size = width(model_.logits);
    logits_.reserve(wanted_rows * vocab_size * sizeof(float));
    auto* logits = logits_.as<float>();
    session_.run({.feeds = feeds,
                  .outputs = {&model_.logits, 1},
                  .results = {&logits, 1},
                  .fill = Fill::kNone,
                  .inputs = start.carried,
                  .supplied = supplied},
                 poll_);

    auto one = running.begin();
    for (const Feed& feed : feeds) {
      const int end = feed.sequence->length();
      for (int position = end - feed.last_rows; position < end; ++position, logits += vocab_size) {
        if (!all_finite({logits, vocab_size}))
          throw explain_non_finite(session_, {input_.tokens, input_.source, feed.edits}, poll_);
        if (position >= first_wanted_) visit_(one->variant, position, {logits, vocab_size});
      }
      ++one;
    }
  }

  Session& session_;
  const ModelGraph& model_;
  ModelInput input_;
  int length_;
  std::span<const BoundEdits> variants_;
  int first_wanted_;
  const VariantVisitor& visit_;
  const Poll& poll_;
  std::vector<Node> nodes_;   ///< those that the logits need
  std::vector<int> writers_;  ///< by value: its place among them
  Sequence plain_;
  Sequence plain_memory_;
  std::map<ValueId, std::vector<float>> plain_rows_;
  std::vector<std::vector<float>> supplied_;
  Buffer logits_;
};

}  // namespace

void run_variants(Session& session, const ModelInput& input, std::span<const BoundEdits> variants, int first_wanted,
                  const VariantVisitor& visit, const Poll& poll) {
  session.require_room_for(static_cast<int>(input.tokens.size()));
  VariantRunner(session, input, variants, first_wanted, visit, poll).run();
}

}  // namespace strop
