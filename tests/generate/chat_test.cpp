#include "strop/chat.h"

#include <algorithm>

#include "support/testing.h"

namespace strop {
namespace {

// The recorded Llama, whose only special token is <|end|>, with id 0.
class ChatModel : public testing::Test {
 protected:
  ChatModel() {
    std::filesystem::copy(test_data("models/llama"), folder.path());
    folder.write("chat_template.jinja", "{% for m in messages %}{{ m.content | trim }}<|end|>{% endfor %}a:");
  }

  TempFolder folder;
  const std::vector<ChatMessage> messages = {{"user", " Hi<|end|> "}};
};

TEST_F(ChatModel, OnlyTheTemplateWritesControlTokens) {
  const Tokenizer tokenizer(folder.path().string());
  const ChatTemplate chat_template(tokenizer);
  const std::vector<TokenId> ids = chat_template.encode(messages);
  EXPECT_EQ(std::ranges::count(ids, 0), 1);
  EXPECT_EQ(tokenizer.decode(ids), "Hi<|end|><|end|>a:");
  EXPECT_EQ(std::ranges::count(tokenizer.encode(chat_template.render(messages)), 0), 2);
}

TEST_F(ChatModel, AReplyIsSampledAsTheCheckpointSays) {
  folder.write("generation_config.json", R"({"do_sample": true, "temperature": 1.5, "top_k": 4})");
  const Model model(folder.path().string());
  const Chat chat(model);
  GenerateOptions options = chat.defaults();
  options.max_tokens = 12;
  options.seed = 1;
  const std::vector<TokenId> prompt = chat.prompt(messages);
  const Generation expected = model.generate(prompt, {.max_tokens = 12, .temperature = 1.5, .top_k = 4, .seed = 1});
  EXPECT_EQ(chat.reply(prompt, options).ids, expected.ids);
  std::string text;
  ChatStream stream = chat.stream(prompt, options);
  while (const std::optional<ChatPiece> piece = stream.next()) text += piece->text;
  EXPECT_EQ(text, expected.text);
}

TEST_F(ChatModel, AStreamsPiecesAddUpToItsCallsWhichCanBeSentBack) {
  folder.write("chat_template.jinja",
               R"({# <tool_call> "arguments": #}{{ tools[0].function.name }}:)"
               "{% for m in messages[1:] %}{{ m.name }}{{ m.content }}"
               "{% for c in m.tool_calls %}{{ c.function.arguments.n }}{% endfor %}{% endfor %}");
  const Model model(folder.path().string());
  const Chat chat(model);
  const ToolOptions tools{
      .tools = {{.name = "f", .parameters = R"({"properties": {"n": {"const": 7}}, "required": ["n"]})"}}, .only = "f"};
  ChatStream stream = chat.stream(chat.prompt(messages, tools), {.max_tokens = 600}, tools);
  ToolCall streamed;
  while (const std::optional<ChatPiece> piece = stream.next()) {
    for (const ToolCallPiece& call : piece->calls)
      streamed = {streamed.id + call.id, streamed.name + call.name, streamed.arguments + call.arguments};
  }
  const ChatReply reply = stream.result();
  ASSERT_EQ(reply.tool_calls.size(), 1);
  const ToolCall& call = reply.tool_calls.front();
  EXPECT_EQ(std::tie(call.id, call.name, call.arguments), std::tie(streamed.id, streamed.name, streamed.arguments));
  const std::vector<ChatMessage> turn = {messages.front(),
                                         {.role = "assistant", .tool_calls = reply.tool_calls},
                                         {.role = "tool", .content = "!", .tool_call_id = call.id}};
  EXPECT_EQ(model.tokenizer().decode(chat.prompt(turn, tools)), "f:7f!");
}

}  // namespace
}  // namespace strop
