#include "gpu/frame_buffer.h"

#include <algorithm>
#include <cstring>

namespace strop::gpu {

static_assert(std::is_same_v<TokenId, int> && sizeof(Frame) % alignof(RowState) == 0);

bool FrameBuffer::write(const RunArguments& arguments, int last_rows, int bucket, KvCaches& caches) {
  lay_out(arguments, last_rows, bucket, caches);
  if (used_ <= device_.size()) return false;
  constexpr std::size_t kLeastBytes = 64U << 10;
  const std::size_t bytes = std::max(2 * used_, kLeastBytes);
  host_ = PinnedMemory(driver_, bytes, "a run's arguments");
  device_ = DeviceMemory(driver_, bytes, "a run's arguments");
  lay_out(arguments, last_rows, bucket, caches);
  return true;
}

void FrameBuffer::put(std::size_t offset, const void* data, std::size_t bytes) {
  if (bytes != 0 && offset + bytes <= device_.size()) std::memcpy(host_.data() + offset, data, bytes);
}

template <class T>
const T* FrameBuffer::append_all(std::span<const T> items) {
  const std::size_t offset = round_up(used_, alignof(T));
  used_ = offset + items.size_bytes();
  put(offset, items.data(), items.size_bytes());
  return used_ <= device_.size() ? reinterpret_cast<const T*>(device_.data() + offset) : nullptr;
}

// The spare room holds kNoToken.
TokenList FrameBuffer::append(std::span<const TokenId> ids, std::size_t spare) {
  const std::size_t offset = used_;
  used_ += sizeof(TokenId) * (ids.size() + spare);
  if (used_ > device_.size()) return {};
  auto* list = reinterpret_cast<TokenId*>(host_.data() + offset);
  std::fill_n(std::ranges::copy(ids, list).out, spare, Chain::kNoToken);
  return {reinterpret_cast<TokenId*>(device_.data() + offset), static_cast<int>(ids.size())};
}

void FrameBuffer::lay_out_chain(const Chain& chain, Frame& frame) {
  frame.rows_in_chain = frame.rows;
  frame.min_tokens = chain.min_tokens;
  frame.no_repeat_ngram = chain.no_repeat_ngram;
  frame.no_source_ngram = chain.no_source_ngram;
  frame.stops = append(chain.stops);
  std::vector<TokenId> words;
  std::vector<int> ends;
  for (const std::vector<TokenId>& sequence : chain.banned) {
    words.insert(words.end(), sequence.begin(), sequence.end());
    ends.push_back(static_cast<int>(words.size()));
  }
  frame.banned_words = append(words);
  frame.banned_ends = append(ends);
}

void FrameBuffer::lay_out_stretches(std::span<const Segment> segments, Frame& frame) {
  std::vector<Stretch> stretches;
  int first = 0;
  for (const Segment& segment : segments) {
    const std::size_t index = std::ranges::find(sequences_, segment.sequence) - sequences_.begin();
    if (index == sequences_.size()) {
      sequences_.push_back(segment.sequence);
      stretches.push_back({.first_late_row = first});
    } else {
      stretches[index].early_rows = segment.rows;
    }
    stretches[index].position = segment.position;
    stretches[index].rows += segment.rows;
    stretches[index].first_row = first;
    first += segment.rows;
  }
  frame.sequences = static_cast<int>(stretches.size());
  frame.stretches = append_all<Stretch>(stretches);
}

void FrameBuffer::lay_out(const RunArguments& arguments, int last_rows, int bucket, KvCaches& caches) {
  used_ = sizeof(Frame) + bucket * sizeof(RowState);
  Frame frame{.rows = static_cast<int>(arguments.tokens.size()), .last_rows = last_rows};
  const Chain* chain = arguments.chain;
  const std::size_t steps = chain != nullptr ? chain->steps : 0;
  if (chain != nullptr) lay_out_chain(*chain, frame);
  sequences_.clear();
  if (caches.has_states()) lay_out_stretches(arguments.segments, frame);
  put(0, &frame, sizeof frame);
  chosen_offset_ = used_;
  TokenId* chosen = append({}, frame.rows * steps).ids;

  int row = 0;
  const auto add = [&](const RowState& state) { put(sizeof(Frame) + row++ * sizeof state, &state, sizeof state); };
  for (const Segment& segment : arguments.segments) {
    const auto stretch = std::ranges::find(sequences_, segment.sequence) - sequences_.begin();
    std::byte* const* table = append_all(caches.table(segment.sequence));
    std::byte* const* memory_table = segment.memory_length != 0 ? append_all(caches.table(segment.memory)) : nullptr;
    for (int i = 0; i < segment.rows; ++i) {
      RowState state{.token = arguments.tokens[row],
                     .position = segment.position + i,
                     .length = segment.length(),
                     .memory_length = segment.memory_length,
                     .segment = static_cast<int>(&segment - arguments.segments.data()),
                     .stretch = static_cast<int>(stretch),
                     .table = table,
                     .memory_table = memory_table};
      std::size_t most_bans = 0;
      if (chain != nullptr) {
        const auto [history, source] = chain->rows[row];
        state.in_chain = true;
        state.history = append(history, steps);
        state.source = append(source);
        state.chosen.ids = chosen != nullptr ? chosen + row * steps : nullptr;
        // Each n-gram, banned sequence and stop token bans at most one.
        most_bans = (chain->no_repeat_ngram != 0 ? history.size() + steps : 0) + source.size() + chain->banned.size() +
                    chain->stops.size();
      }
      if (row < std::ssize(arguments.rules)) {
        const ChoiceRule& rule = arguments.rules[row];
        state.candidates = rule.count;
        state.log_softmax = rule.log_softmax;
        state.renormalize = rule.renormalize;
        state.penalty = static_cast<float>(rule.penalty);
        state.penalized = append(rule.penalized, steps);
        state.banned = append(rule.banned, most_bans);
      }
      add(state);
    }
  }
  while (row < bucket) add({});
}

void FrameBuffer::read_chosen(Stream& stream, std::span<TokenId> chosen) const {
  stream.download(host_.data() + chosen_offset_, device_.data() + chosen_offset_, chosen.size_bytes());
  stream.synchronize();
  std::memcpy(chosen.data(), host_.data() + chosen_offset_, chosen.size_bytes());
}

}  // namespace strop::gpu
