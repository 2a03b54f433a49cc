#pragma once

#include "serve/choices.h"

// A reply as a row of blocks, which is how the Responses protocol and Anthropic's both give it.
namespace strop::serve {

struct Block {
  enum class Kind { kReasoning, kText, kCall };

  Kind kind = Kind::kText;
  std::string text{};  ///< so far; for a call, its arguments
  std::string call_id{};
  std::string name{};
  bool is_cut = false;  ///< the last one, if the token limit or the context ended it
};

/// Hears of each block in turn. `index` counts them from 0.
class BlockListener {
 public:
  virtual ~BlockListener() = default;
  virtual void open(std::size_t index, const Block& block) = 0;
  virtual void extend(std::size_t index, const Block& block, const std::string& more) = 0;
  virtual void close(std::size_t index, const Block& block) = 0;
};

struct BlockReply {
  std::vector<Block> blocks;  ///< with at least one that is not reasoning, unless the reply was cut off in that
  Outcome outcome;
};

/// Produces the next choice. The listener may be null.
BlockReply produce_blocks(Choices& choices, BlockListener* listener);

}  // namespace strop::serve
