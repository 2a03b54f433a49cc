#pragma once

#include "chat/reply_formats.h"
#include "jinja/value.h"

namespace strop {

/// Turns the earlier calls and results among the variables' messages from the form of OpenAI's protocol into the form
/// that a format's templates read. `format` is null for a template of no known one. All of their text stays given.
void prepare_call_history(jinja::Members& variables, const ToolFormat* format);
bool has_earlier_calls(jinja::Members& variables);

}  // namespace strop
