#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "capture/batch.h"
#include "models/model_graph.h"
#include "strop/capture.h"

namespace strop {

/// Turns documents into the windows that a model's first stack reads.
class WindowCutter {
 public:
  /// Uses `context`, `prepend_bos`, `from` and `to`.
  WindowCutter(const Checkpoint& checkpoint, const ModelGraph& model, const CaptureOptions& options);

  int context() const { return context_; }
  bool adds_bos() const { return bos_.has_value(); }
  /// Sorted.
  const std::vector<TokenId>& special_ids() const { return special_ids_; }

  /// Gives a conversation its ids, and leaves other documents alone. `place` names the document in errors.
  void apply_template(CaptureDocument& document, const std::string& place);
  /// Each window of a text gets the tokenizer's special tokens, such as BOS, and each of a conversation the BOS that
  /// its template wrote. Ids get none, but for `prepend_bos`.
  void cut(const CaptureDocument& document, std::int64_t number, const std::string& place,
           const std::function<void(const Window&)>& visit) const;

 private:
  void find_frame();
  std::vector<TokenId> opening_for(std::span<const TokenId> before) const;

  std::string folder_;
  int vocab_size_;
  int context_;
  std::function<std::vector<TokenId>(std::string_view)> encode_;  ///< empty without a tokenizer
  std::optional<Tokenizer> tokenizer_;                            ///< of a model that has no separate encoder
  std::optional<ChatTemplate> chat_template_;                     ///< read for the first conversation
  std::optional<TokenId> bos_;                                    ///< with `prepend_bos`
  std::vector<TokenId> before_;
  std::vector<TokenId> after_;
  std::vector<TokenId> special_ids_;
};

}  // namespace strop
