#include "strop/translate_document.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace strop::python {

void bind_translate_document(nb::module_& module) {
  nb::enum_<DocumentFormat>(module, "DocumentFormat")
      .value("TEXT", DocumentFormat::kText)
      .value("SRT", DocumentFormat::kSrt)
      .value("WEBVTT", DocumentFormat::kWebVtt)
      .value("ASS", DocumentFormat::kAss)
      .value("MARKDOWN", DocumentFormat::kMarkdown)
      .value("HTML", DocumentFormat::kHtml);
  nb::class_<DocumentLoss>(module, "DocumentLoss")
      .def_ro("line", &DocumentLoss::line)
      .def_ro("incomplete_sentences", &DocumentLoss::incomplete_sentences)
      .def_ro("unknown_characters", &DocumentLoss::unknown_characters)
      .def_ro("untranslated", &DocumentLoss::untranslated);
  nb::class_<DocumentTranslation>(module, "DocumentTranslation")
      .def_ro("text", &DocumentTranslation::text)
      .def_ro("source_tokens", &DocumentTranslation::source_tokens)
      .def_ro("output_tokens", &DocumentTranslation::output_tokens)
      .def_ro("losses", &DocumentTranslation::losses);

  module.def("document_format_named", [](const std::string& name) { return document_format_named(name); });
  module.def("translate_document", [](const Model& model, const nb::bytes& content, DocumentFormat format,
                                      const TranslateOptions& options, const DocumentProgress& progress) {
    const std::string_view bytes(content.c_str(), content.size());
    const GilReleased released;
    return TranslatableDocument(bytes, format).translate(model, options, signal_poll(), progress);
  });
  module.def(
      "translate_file",
      [](const Model& model, const nb::bytes& input, const std::optional<nb::bytes>& output,
         std::optional<DocumentFormat> format, const TranslateOptions& options, const DocumentProgress& progress) {
        const std::string from = string_of(input);
        const std::optional<std::string> to = output ? std::optional(string_of(*output)) : std::nullopt;
        const GilReleased released;
        if (to) return translate_file(model, from, *to, format, options, signal_poll(), progress);
        return TranslatableDocument::read(from, format).translate(model, options, signal_poll(), progress);
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace strop::python
