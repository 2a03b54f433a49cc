#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "fuzz/bundle.h"
#include "strop/poll.h"

namespace strop::fuzz {

/// One run of a target on one input. Any exception other than Error that leaves it is a finding.
struct Trial {
  /// Fills an empty folder: with the folders of tests/data that the section "copy" lists, and then with the sections
  /// whose names have a dot. "NAME.shapes" is a map from tensors to [dtype, shape], and gives NAME.safetensors,
  /// whose values repeat the section "filling".
  void unpack() const;
  void write(const std::string& name, std::string_view content) const;
  /// A step whose Error does not end the trial.
  void attempt(const std::function<void()>& step);

  Bundle input;
  std::filesystem::path data;    ///< tests/data
  std::filesystem::path folder;  ///< for the trial's own use
  std::optional<std::string> first_error;
};

/// Reports a broken promise as a finding.
void ensure(bool holds, const char* promise);

/// Ends, with an Error, work whose length the input may rightly choose.
Poll impatient_poll();

struct Target {
  const char* name;
  void (*body)(Trial&);

  /// Returns the first Error's message.
  std::optional<std::string> run(std::string_view input, const std::filesystem::path& data,
                                 const std::filesystem::path& folder) const;
};

/// Null if there is none of that name.
const Target* find_target(std::string_view name);

void try_safetensors(Trial& trial);
void try_gguf(Trial& trial);
void try_model(Trial& trial);
void try_policy(Trial& trial);
void try_tokenizer(Trial& trial);
void try_template(Trial& trial);
void try_tuning(Trial& trial);
void try_store(Trial& trial);
void try_request(Trial& trial);
void try_document(Trial& trial);
void try_grammar(Trial& trial);
void try_reply(Trial& trial);

}  // namespace strop::fuzz
