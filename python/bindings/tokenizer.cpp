#include "strop/tokenizer.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "formats/model_location.h"

namespace strop::python {

void bind_tokenizer(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def(
          "encode",
          [](const Tokenizer& self, std::string_view text, bool add_special_tokens) {
            return self.encode(text, add_special_tokens, signal_poll());
          },
          WithoutGil())
      .def(
          "decode",
          [](const Tokenizer& self, const Ids& ids, bool skip_special) {
            return self.decode(span_of(ids), skip_special);
          },
          WithoutGil())
      .def("token", &Tokenizer::token)
      .def_prop_ro("vocab_size", &Tokenizer::vocab_size);

  module.def("load_tokenizer", [](const nb::bytes& path_or_name, const std::string& revision) {
    const std::string name = string_of(path_or_name);
    const GilReleased released;
    return Tokenizer(locate_tokenizer(name, {.revision = revision}, signal_poll()));
  });
}

}  // namespace strop::python
