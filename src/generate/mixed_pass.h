#pragma once

#include <span>
#include <vector>

#include "base/buffer.h"
#include "generate/request.h"
#include "runtime/session.h"

namespace strop {

/// One pass over the weights for several requests: a row for each lane that is ready for a token, the rows of a draft,
/// and chunks of the prompts that are still being read.
class MixedPass {
 public:
  explicit MixedPass(Session& session) : session_(session) {}

  /// Does the long work, and touches nothing that a request's owner reads. If it throws, no token is lost or repeated.
  void compute(std::span<Request* const> requests, const Poll& poll);
  /// Gives each request its rows.
  void deliver();

 private:
  struct Part {
    Request* request;
    int prompt_rows = 0;                  ///< that it may read, if it has more than one unread token
    bool gets_rows = false;               ///< its lanes reach their ends in this pass
    std::span<const TokenId> draft;       ///< follows its one lane
    std::vector<TokenId> drafted_tokens;  ///< the lane's last token, and the draft
    std::vector<Mask> drafted_masks;
    float* rows = nullptr;
    bool is_finite = true;
    std::exception_ptr failure;
  };

  void run_parts(std::span<Request* const> requests, const Poll& poll);
  void encode_new_sources(std::span<Request* const> requests, const Poll& poll);
  bool plan_chain();
  void run_chain(const Poll& poll);
  int share_prompt_rows();
  void propose_draft(Part& part, const Poll& poll);
  void add_feeds(Part& part);
  void run_rows(const Poll& poll);
  void check_rows(Part& part, const Poll& poll);
  void pace_prompts(int prompt_rows, double seconds);
  void deliver_rows(const Part& part) const;
  void deliver_chain(const Part& part, std::span<const TokenId> chosen) const;

  Session& session_;
  std::vector<Part> parts_;
  Request::Input input_ = Request::Input::kLogits;
  std::size_t row_width_ = 0;
  std::vector<Feed> feeds_;
  std::vector<ChoiceRule> rules_;
  Buffer outputs_;
  bool is_chain_ = false;
  Chain chain_;
  std::vector<Chain::Row> chain_rows_;
  std::vector<TokenId> chained_;
  bool is_paced_ = false;  ///< a request is writing while a prompt is read
  int paced_rows_ = 0;
};

}  // namespace strop
