#pragma once

#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include "base/report.h"

namespace strop::cli {

/// The reader of standard output has gone, as `head` does once it has its lines.
class OutputClosed : public std::exception {};

/// Writes to standard output at once. A terminal gets control characters as escapes, so that no text can steer it.
/// Throws OutputClosed, or Error if the write fails otherwise.
void write_output(std::string_view text);
void write_report(const Report& report, bool json);
/// Then throws `failure`, if there is one, as an Error: a closed pipe must not turn it into a success.
void write_report(const Report& report, bool json, const std::optional<std::string>& failure);
/// Writes part of a model's reasoning to standard error at once, dimmed and escaped if that is a terminal.
void write_reasoning(std::string_view text);
/// One line on standard error, with control characters escaped.
void write_note(std::string_view text);
/// The same from any thread, but the line is dropped if standard error is not being read.
void write_note_without_waiting(std::string_view text);

}  // namespace strop::cli
