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
      .def_ro("output_tokens", &Translation::output_tokens)
      .def_ro("unknown_characters", &Translation::unknown_characters)
      .def_ro("incomplete_sentences", &Translation::incomplete_sentences)
      .def_ro("alternatives", &Translation::alternatives);

  nb::class_<TranslateOptions>(module, "TranslateOptions")
      .def(nb::init<>())
      .def_rw("prefix", &TranslateOptions::prefix)
      .def_rw("source", &TranslateOptions::from)
      .def_rw("target", &TranslateOptions::to)
      .def_rw("beams", &TranslateOptions::beams)
      .def_rw("max_tokens", &TranslateOptions::max_tokens)
      .def_rw("split_sentences", &TranslateOptions::split_sentences)
      .def_rw("protect", &TranslateOptions::protect)
      .def_rw("glossary", &TranslateOptions::glossary)
      .def_rw("alternatives", &TranslateOptions::alternatives);

  module.def(
      "translate",
      [](const Model& model, const std::vector<std::string>& texts, const TranslateOptions& options) {
        return translate(model, texts, options, signal_poll());
      },
      WithoutGil());
  module.def("read_glossary", [](const nb::bytes& path) { return read_glossary({path.c_str(), path.size()}); });
  module.def("languages", [](const Model& model) {
    const Languages known = languages(model);
    return std::pair(known.sources, known.targets);
  });
}

}  // namespace strop::python
