#include "strop/lens.h"

#include <nanobind/stl/string.h>

#include "bindings.h"

namespace strop::python {

void bind_lens(nb::module_& module) {
  module.def("lens_page", [](const Model& model, const Ids& ids, const std::string& title, const nb::bytes& output) {
    const LensOptions options{.title = title, .output = string_of(output)};
    const GilReleased released;
    return lens_page(model, span_of(ids), options, signal_poll());
  });
}

}  // namespace strop::python
