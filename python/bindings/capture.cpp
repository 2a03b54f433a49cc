#include "strop/capture.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace strop::python {
namespace {

using TapArray = nb::ndarray<nb::numpy, float, nb::ndim<2>>;

std::vector<std::pair<std::string, TapArray>> activation_arrays(const Model& model, const Ids& ids,
                                                                const std::vector<std::string>& taps,
                                                                const Ids& decoder_ids) {
  std::vector<TapValues> results;
  {
    const GilReleased released;
    results = activations(model, span_of(ids), taps, span_of(decoder_ids), signal_poll());
  }
  std::vector<std::pair<std::string, TapArray>> arrays;
  for (TapValues& result : results) {
    auto* values = new std::vector<float>(std::move(result.values));
    const nb::capsule owner(values, [](void* held) noexcept { delete static_cast<std::vector<float>*>(held); });
    arrays.emplace_back(result.name, TapArray(values->data(), {result.rows, result.width}, owner));
  }
  return arrays;
}

}  // namespace

void bind_capture(nb::module_& module) {
  module.def("tap_names", &tap_names);
  module.def("activations", &activation_arrays);
  nb::class_<CaptureOptions>(module, "CaptureOptions")
      .def(nb::init<>())
      .def_rw("taps", &CaptureOptions::taps)
      .def_rw("dtype", &CaptureOptions::dtype)
      .def_rw("context", &CaptureOptions::context)
      .def_rw("format", &CaptureOptions::format)
      .def_rw("field", &CaptureOptions::field)
      .def_rw("source", &CaptureOptions::from)
      .def_rw("target", &CaptureOptions::to)
      .def_rw("skip_special", &CaptureOptions::skip_special)
      .def_rw("prepend_bos", &CaptureOptions::prepend_bos)
      .def_rw("part", &CaptureOptions::part)
      .def_rw("parts", &CaptureOptions::parts)
      .def_rw("shard_rows", &CaptureOptions::shard_rows);
  module.def("capture",
             [](const nb::bytes& path_or_name, const nb::bytes& input, const nb::bytes& output, CaptureOptions options,
                const nb::bytes& weights, const std::string& kv, int threads, const std::string& device, bool graphs,
                bool long_context, const std::string& revision, const nb::bytes& adapter) {
               const std::string name = string_of(path_or_name);
               options.input = string_of(input);
               options.output = string_of(output);
               const LoadOptions load{.weights = string_of(weights),
                                      .kv = kv,
                                      .device = device,
                                      .threads = threads,
                                      .graphs = graphs,
                                      .long_context = long_context,
                                      .revision = revision,
                                      .adapter = string_of(adapter)};
               const GilReleased released;
               capture(name, options, load, {}, signal_poll());
             });
}

}  // namespace strop::python
