#include "serve/blocks.h"

#include <algorithm>

namespace strop::serve {

BlockReply produce_blocks(Choices& choices, BlockListener* listener) {
  std::vector<Block> blocks;
  const auto close_last = [&] {
    if (listener != nullptr && !blocks.empty()) listener->close(blocks.size() - 1, blocks.back());
  };
  const auto open = [&](Block block) {
    close_last();
    blocks.push_back(std::move(block));
    if (listener != nullptr) listener->open(blocks.size() - 1, blocks.back());
  };
  const auto extend = [&](Block::Kind kind, const std::string& more) {
    if (more.empty()) return;
    if (blocks.empty() || blocks.back().kind != kind) open({.kind = kind});
    blocks.back().text += more;
    if (listener != nullptr) listener->extend(blocks.size() - 1, blocks.back(), more);
  };
  Outcome outcome = choices.produce_next([&](const Piece& piece) {
    extend(Block::Kind::kReasoning, piece.reasoning);
    extend(Block::Kind::kText, piece.text);
    for (const ToolCallPiece& call : piece.calls) {
      if (!call.name.empty()) open({.kind = Block::Kind::kCall, .call_id = call.id, .name = call.name});
      extend(Block::Kind::kCall, call.arguments);
    }
  });
  const bool has_stopped = outcome.finish_reason == FinishReason::kStop;
  // Clients read the answer's text without looking.
  if (blocks.empty() || (has_stopped && blocks.back().kind == Block::Kind::kReasoning))
    open({.kind = Block::Kind::kText});
  const bool ends_in_call = blocks.back().kind == Block::Kind::kCall;
  blocks.back().is_cut = ends_in_call
                             ? std::ranges::count(blocks, Block::Kind::kCall, &Block::kind) > std::ssize(outcome.calls)
                             : !has_stopped;
  close_last();
  return {.blocks = std::move(blocks), .outcome = std::move(outcome)};
}

}  // namespace strop::serve
