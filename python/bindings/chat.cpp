#include "strop/chat.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace strop::python {

void bind_chat(nb::module_& module) {
  nb::class_<ChatTemplate>(module, "ChatTemplate")
      .def(nb::init<const Tokenizer&>())
      .def("render_json", &ChatTemplate::render_json, WithoutGil())
      .def(
          "encode_json",
          [](const ChatTemplate& self, std::string_view variables) {
            return self.encode_json(variables, signal_poll());
          },
          WithoutGil());

  nb::enum_<ToolChoice>(module, "ToolChoice")
      .value("auto", ToolChoice::kAuto)
      .value("none", ToolChoice::kNone)
      .value("required", ToolChoice::kRequired);

  nb::class_<ToolOptions>(module, "ToolOptions")
      .def("__init__",
           [](ToolOptions* self, std::string_view tools, ToolChoice choice, const std::string& only, bool is_parallel) {
             new (self) ToolOptions{
                 .tools = tools_from_json(tools), .choice = choice, .only = only, .is_parallel = is_parallel};
           });

  nb::class_<ToolCall>(module, "ToolCall")
      .def_ro("id", &ToolCall::id)
      .def_ro("name", &ToolCall::name)
      .def_ro("arguments", &ToolCall::arguments);

  nb::class_<ChatReply, Generation>(module, "ChatReply")
      .def_ro("reasoning", &ChatReply::reasoning)
      .def_ro("tool_calls", &ChatReply::tool_calls);

  nb::class_<Chat>(module, "Chat")
      .def(nb::init<const Model&>())
      .def("defaults", &Chat::defaults, nb::rv_policy::copy)
      .def(
          "reply",
          [](const Chat& self, std::string_view variables, const GenerateOptions& options, const ToolOptions& tools) {
            const Poll poll = signal_poll();
            return self.reply(self.prompt_json(variables, tools, poll), options, tools, poll);
          },
          WithoutGil());
}

}  // namespace strop::python
