#include "strop/model.h"

#include <chrono>

#include "base/error.h"
#include "formats/hub.h"
#include "generate/model_state.h"

namespace strop {

std::optional<Tokenizer> tokenizer_in(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "tokenizer.json";
  std::error_code ignored;
  // A broken link in the hub cache is a damaged file, not an absent one.
  if (!std::filesystem::exists(std::filesystem::symlink_status(file, ignored))) return std::nullopt;
  return Tokenizer(folder.string());
}

Model::State::State(const Checkpoint& checkpoint, const LoadOptions& options, const Poll& poll)
    : folder(checkpoint.folder()),
      stop_ids(checkpoint.stop_ids()),
      bos_id(checkpoint.bos_id()),
      tokenizer(tokenizer_in(folder)),
      decoder(checkpoint, options, poll) {}

std::unique_lock<std::timed_mutex> Model::State::take_turn(const Poll& poll) {
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock_for(std::chrono::milliseconds(50))) {
    if (poll) poll();
  }
  return lock;
}

Model::Model(const std::string& path_or_name, const LoadOptions& options, const Poll& poll)
    : state_(std::make_shared<State>(Checkpoint(resolve_model(path_or_name, ModelFiles::kAll, poll)), options, poll)) {}

int Model::vocab_size() const { return state_->decoder.model().dimensions.vocab_size; }
int Model::context_length() const { return state_->decoder.model().dimensions.context_length; }
bool Model::has_tokenizer() const { return state_->tokenizer.has_value(); }

const Tokenizer& Model::tokenizer() const {
  const std::optional<Tokenizer>& tokenizer = state_->tokenizer;
  if (!tokenizer) {
    fail("{}: there is no tokenizer.json, so text cannot be read or written. Add the file, or use token ids",
         state_->folder.string());
  }
  return *tokenizer;
}

void Model::logits(std::span<const TokenId> ids, std::span<float> out, const Poll& poll) const {
  const auto turn = state_->take_turn(poll);
  state_->decoder.all_logits(ids, out, poll);
}

}  // namespace strop
