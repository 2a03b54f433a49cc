#include "generate/grammar_constraint.h"

#include <unordered_map>

#include "base/error.h"
#include "grammar/token_table.h"

namespace strop {
namespace {

class GrammarConstraint final : public Constraint {
 public:
  GrammarConstraint(std::shared_ptr<const Grammar> grammar, const TokenTable& tokens, std::span<const TokenId> stops)
      : shared_(std::make_shared<Shared>(Shared{Matcher(std::move(grammar))})),
        tokens_(tokens),
        stops_(stops),
        state_(shared_->matcher.start()) {}

  void mask(std::span<const TokenId> /*tokens*/, Mask& mask) const override {
    mask.is_complete = !shared_->matcher.continues(state_);
    if (mask.is_complete) return;
    if (shared_->masks.size() >= kMostMasks) shared_->masks.clear();
    std::shared_ptr<const TokenSet>& known = shared_->masks[state_];
    if (!known) known = std::make_shared<TokenSet>(allowed());
    mask.allowed = known;
  }
  void accept(TokenId id) override { state_ = shared_->matcher.next(state_, tokens_.bytes(id)); }
  std::unique_ptr<Constraint> clone() const override { return std::make_unique<GrammarConstraint>(*this); }

 private:
  static constexpr std::size_t kMostMasks = 64;
  struct Shared {
    Matcher matcher;
    std::unordered_map<Matcher::State, std::shared_ptr<const TokenSet>> masks{};
  };

  TokenSet allowed() const {
    shared_->matcher.shed();
    TokenSet set = tokens_.allowed(shared_->matcher, state_);
    for (const TokenId id : stops_) {
      if (id < 0 || id >= tokens_.size()) continue;
      shared_->matcher.accepts(state_) ? set.insert(id) : set.erase(id);
    }
    if (set.is_empty()) fail("the model's vocabulary has no token for what the schema, regex or tool needs next");
    return set;
  }

  std::shared_ptr<Shared> shared_;
  const TokenTable& tokens_;
  std::span<const TokenId> stops_;
  Matcher::State state_;
};

}  // namespace

std::unique_ptr<Constraint> grammar_constraint(std::shared_ptr<const Grammar> grammar, const TokenTable& tokens,
                                               std::span<const TokenId> stops) {
  return std::make_unique<GrammarConstraint>(std::move(grammar), tokens, stops);
}

}  // namespace strop
