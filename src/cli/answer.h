#pragma once

#include "base/report.h"
#include "strop/chat.h"

// How `strop run` shows one answer.
namespace strop::cli {

struct Statistics {
  double load_seconds = 0;
  std::size_t prompt_tokens = 0;
  double first_token_seconds = 0;
  std::vector<double> step_seconds;  ///< without the time spent writing, which a slow reader decides
};

enum class Shown { kText, kIds, kNothing };

/// Runs the stream to its end, and writes it as it comes.
void drain(ChatStream& stream, Shown shown, const LoadOptions& loading, Statistics& statistics);

struct AnswerSummary {
  Report record;     ///< for --json
  std::string line;  ///< for people
};
AnswerSummary summarize(const Model& model, const LoadOptions& loading, const GenerateOptions& options,
                        const ChatReply& result, const Statistics& statistics);

}  // namespace strop::cli
