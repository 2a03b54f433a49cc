#pragma once

#include <cstdint>
#include <vector>

#include "models/model_graph.h"
#include "strop/embed.h"
#include "tokenizer/control_tokens.h"
#include "tokenizer/post_processor.h"

namespace strop {

/// A text, or a query and a text, as the model reads it. It fits the model.
struct PooledInput {
  std::vector<TokenId> ids;
  std::vector<std::uint8_t> types;  ///< of the tokens; empty if all are 0
  std::size_t unpooled = 0;         ///< tokens at the start that pooling leaves out
  bool is_truncated = false;
};

class TextTooLong : public Error {
 public:
  using Error::Error;
};

enum class EmbedTask { kEmbed, kRerank };

/// Makes such inputs. Each call takes the name by which its errors call the text, such as "text 3".
class InputMaker {
 public:
  /// Throws Error if the model cannot do the task or follow the options. `truncate_option` is how the caller's users
  /// ask to truncate.
  InputMaker(const Model& model, EmbedTask task, const EmbedOptions& options, std::string truncate_option,
             Poll poll = {});

  PooledInput of_text(std::string_view text, std::string_view name) const;
  PooledInput of_ids(std::span<const TokenId> ids, std::string_view name) const;
  /// The ids of a query, for of_pair().
  std::vector<TokenId> query_ids(std::string_view query) const;
  PooledInput of_pair(std::span<const TokenId> query, std::string_view text, std::string_view name) const;

 private:
  struct Words {
    std::vector<TokenId> ids;
    bool is_whole;
  };

  /// Without special tokens. Of a text that is far too long, it gives only enough of the start.
  Words words_of(std::string_view prompt, std::string_view text, std::string_view name) const;
  std::span<const TokenId> cut(std::span<const TokenId> ids, std::size_t size) const;
  std::size_t room_beside(std::size_t special_tokens) const;
  [[noreturn]] void refuse_length(std::string_view subject, std::size_t tokens, bool is_whole) const;
  PooledInput checked(PooledInput input, std::string_view name) const;

  const Model& model_;
  const ModelGraph& graph_;
  const Embedder& embedder_;
  EmbedOptions options_;
  std::string truncate_option_;
  Poll poll_;
  std::string prompt_;
  ControlTokens control_;
  std::vector<PairPart> pair_frame_;
  std::size_t unpooled_ = 0;
};

}  // namespace strop
