#pragma once

#include <functional>
#include <string>
#include <vector>

#include "capture/batch.h"
#include "models/model_graph.h"
#include "strop/capture.h"
#include "text/document.h"

namespace strop {

/// Turns documents into the windows that a model's first stack reads.
class WindowCutter {
 public:
  /// Uses `context`, `from` and `to`.
  WindowCutter(const Checkpoint& checkpoint, const ModelGraph& model, const CaptureOptions& options);

  int context() const { return context_; }
  /// Sorted.
  const std::vector<TokenId>& special_ids() const { return special_ids_; }

  /// Each window of a text gets the tokenizer's special tokens, such as BOS. Ids are taken as they are.
  /// `place` names the document in errors.
  void cut(const Document& document, std::int64_t number, const std::string& place,
           const std::function<void(const Window&)>& visit) const;

 private:
  void find_frame();

  std::string folder_;
  int vocab_size_;
  int context_;
  std::function<std::vector<TokenId>(std::string_view)> encode_;  ///< empty without a tokenizer
  std::vector<TokenId> before_;
  std::vector<TokenId> after_;
  std::vector<TokenId> special_ids_;
};

}  // namespace strop
