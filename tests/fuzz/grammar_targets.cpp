#include "base/error.h"
#include "chat/reply_parser.h"
#include "fuzz/trial.h"
#include "grammar/answer_shape.h"
#include "grammar/marks.h"
#include "grammar/matcher.h"
#include "grammar/regex.h"
#include "text/utf8.h"

namespace strop::fuzz {
namespace {

// Goes on from `text` with the pieces that `choices` pick among those allowed. Nothing if it did not come to an end.
std::optional<std::string> follow_grammar(std::shared_ptr<const Grammar> grammar, std::span<const std::string> pieces,
                                          std::string_view choices, std::string text) {
  constexpr std::size_t kMostPieces = 400;
  Matcher matcher(std::move(grammar));
  Matcher::State state = matcher.next(matcher.start(), text);
  if (state == Matcher::kDead) fail("the grammar refuses the text");
  for (std::size_t step = 0; step < kMostPieces; ++step) {
    if (matcher.accepts(state) && (step >= choices.size() || !matcher.continues(state))) return text;
    std::vector<const std::string*> allowed;
    for (const std::string& piece : pieces) {
      if (matcher.next(state, piece) != Matcher::kDead) allowed.push_back(&piece);
    }
    ensure(!allowed.empty(), "a text that is not whole can go on");
    const std::size_t choice = step < choices.size() ? static_cast<std::uint8_t>(choices[step]) : step * step % 7;
    text += *allowed[choice % allowed.size()];
    state = matcher.next(state, *allowed[choice % allowed.size()]);
  }
  return std::nullopt;
}

// Those that close something come first.
std::vector<std::string> single_bytes() {
  std::vector<std::string> pieces = {"\"", "]", "}"};
  for (int byte = 0; byte < static_cast<std::uint8_t>(kPlainMark); ++byte)
    pieces.emplace_back(1, static_cast<char>(byte));
  return pieces;
}

void ensure_json(const std::string& text) {
  try {
    OrderedJson::parse(text, "the output");
  } catch (const Error& error) {
    ensure(std::string_view(error.what()).find("nests deeper") != std::string_view::npos, "what is written is JSON");
  }
}

Tokenizer tokenizer_with_marks(const Trial& trial) {
  std::string added;
  int id = 0;
  for (const std::string_view mark : reply_mark_spellings()) {
    if (trial.input.get("marks").find(mark) == std::string::npos) continue;
    ++id;
    added += fmt::format(R"({}{{"id": {}, "content": {}, "special": {}}})", added.empty() ? "" : ",", id,
                         json_quoted(mark), mark.find('|') != std::string_view::npos);
  }
  trial.write("tokenizer.json",
              R"({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}, "added_tokens": [)" + added + "]}");
  return Tokenizer(trial.folder / "tokenizer.json");
}

// The reasoning, the text, and the name and arguments of each call.
std::vector<std::string> read_reply(ReplyParser& parser, std::string_view reply, bool in_pieces) {
  std::vector<std::string> parts(2);
  do {
    std::size_t size = reply.size();
    if (in_pieces && size > 0) size = begins_mark(reply.front()) ? reply.find(kMarkEnd) + 1 : char_size(reply.front());
    const ChatPiece piece = parser.push(reply.substr(0, size), size == reply.size());
    reply.remove_prefix(size);
    ensure(is_utf8(piece.reasoning) && is_utf8(piece.text), "streamed text is UTF-8");
    parts[0] += piece.reasoning;
    parts[1] += piece.text;
    for (const ToolCallPiece& call : piece.calls) {
      ensure(is_utf8(call.arguments), "streamed arguments are UTF-8");
      if (!call.name.empty()) parts.insert(parts.end(), {call.name, ""});
      ensure(parts.size() == 2 * static_cast<std::size_t>(call.index) + 4, "calls are streamed one after another");
      parts.back() += call.arguments;
    }
  } while (!reply.empty());
  return parts;
}

}  // namespace

void try_grammar(Trial& trial) {
  GenerateOptions options;
  if (const std::string* regex = trial.input.find("regex")) {
    options.regex = *regex;
  } else {
    options.schema = trial.input.get("schema");
  }
  const std::optional<std::string> text =
      follow_grammar(answer_grammar(options), single_bytes(), trial.input.get("choices"), trial.input.get("text"));
  if (!text) return;
  ensure(is_utf8(*text), "what is written is UTF-8");
  if (options.schema) return ensure_json(*text);
  Effort effort;
  ensure(matching_whole(*options.regex, effort).contains(*text), "what is written matches");
}

void try_reply(Trial& trial) {
  trial.unpack();
  const ReplyMarks marks(tokenizer_with_marks(trial));
  ReplyPlan::Formats formats{.reasoning = marks.reasoning()};
  if (const ToolFormat* format = tool_format_of(trial.input.get("marks"))) formats.tools = marks.resolved(*format);
  ToolOptions tools{.tools = tools_from_json(trial.input.get("tools", "[]"))};
  const std::string reply = marks.resolved(repair_utf8(trial.input.get("reply")));
  ReplyParser whole(marks, formats, {}, {}, tools);
  ReplyParser cut(marks, formats, {}, {}, tools);
  ensure(read_reply(whole, reply, false) == read_reply(cut, reply, true), "a reply reads the same however it is cut");
  if (tools.tools.empty()) return;

  tools.choice = ToolChoice::kRequired;
  ReplyParser written(marks, formats, {}, {}, tools);
  std::vector<std::string> pieces = single_bytes();
  for (const std::string_view mark : reply_mark_spellings())
    pieces.insert(pieces.begin(), marks.resolved(std::string(mark)));
  const std::optional<std::string> text = follow_grammar(written.grammar(), pieces, trial.input.get("choices"), reply);
  // Reasoning may be any bytes, which a stream repairs.
  if (!text || !is_utf8(unmarked(*text))) return;
  written.push(*text, true);
  ensure(!written.calls().empty(), "a required call is found");
  for (const ToolCall& call : written.calls()) ensure_json(call.arguments);
}

}  // namespace strop::fuzz
