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

  nb::class_<ChatReply, Generation>(module, "ChatReply").def_ro("reasoning", &ChatReply::reasoning);

  nb::class_<Chat>(module, "Chat")
      .def(nb::init<const Model&>())
      .def("defaults", &Chat::defaults, nb::rv_policy::copy)
      .def(
          "reply",
          [](const Chat& self, std::string_view variables, const GenerateOptions& options) {
            const Poll poll = signal_poll();
            return self.reply(self.prompt_json(variables, poll), options, poll);
          },
          WithoutGil());
}

}  // namespace strop::python
