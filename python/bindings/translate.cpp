#include "strop/translate.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace strop::python {

void bind_translate(nb::module_& module) {
  nb::class_<Translation>(module, "Translation")
      .def_ro("text", &Translation::text)
      .def_prop_ro("finish_reason", [](const Translation& self) { return to_string(self.finish_reason); })
      .def_ro("source_tokens", &Translation::source_tokens)
      .def_ro("output_tokens", &Translation::output_tokens);

  module.def(
      "translate",
      [](const Model& model, const std::vector<std::string>& texts, const std::string& prefix, const std::string& from,
         const std::string& to, int beams, int max_tokens, bool split_sentences) {
        return translate(model, texts, {prefix, from, to, beams, max_tokens, split_sentences}, signal_poll());
      },
      WithoutGil());
  module.def("languages", [](const Model& model) {
    const Languages known = languages(model);
    return std::pair(known.sources, known.targets);
  });
}

}  // namespace strop::python
