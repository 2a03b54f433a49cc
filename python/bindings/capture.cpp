#include "strop/capture.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace strop::python {
namespace {

using TapArray = nb::ndarray<nb::numpy, float>;
using TapArrays = std::vector<std::pair<std::string, TapArray>>;
using Matrix = nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

std::vector<std::vector<TokenId>> id_lists(const std::vector<Ids>& arrays) {
  std::vector<std::vector<TokenId>> lists;
  lists.reserve(arrays.size());
  for (const Ids& ids : arrays) lists.emplace_back(ids.data(), ids.data() + ids.size());
  return lists;
}

TapArray array_of(TapValues& result) {
  auto* values = new std::vector<float>(std::move(result.values));
  const nb::capsule owner(values, [](void* held) noexcept { delete static_cast<std::vector<float>*>(held); });
  return result.heads != 0 ? TapArray(values->data(), {result.heads, result.rows, result.width}, owner)
                           : TapArray(values->data(), {result.rows, result.width}, owner);
}

std::vector<TapArrays> activation_arrays(const Model& model, const std::vector<Ids>& ids,
                                         const std::vector<std::string>& taps, const std::vector<Ids>& decoder_ids,
                                         const std::vector<std::vector<Edit>>& edits) {
  std::vector<std::vector<TapValues>> batch;
  {
    const GilReleased released;
    batch = activations_batch(model, id_lists(ids), taps, id_lists(decoder_ids), signal_poll(), edits);
  }
  std::vector<TapArrays> arrays(batch.size());
  for (std::size_t input = 0; input < batch.size(); ++input) {
    for (TapValues& result : batch[input]) arrays[input].emplace_back(result.name, array_of(result));
  }
  return arrays;
}

}  // namespace

void bind_capture(nb::module_& module) {
  module.def("tap_names", &tap_names);
  module.def("tap_heads", &tap_heads);
  module.def("activations", &activation_arrays);
  module.def("residual_width", &residual_width);
  module.def(
      "unembed",
      [](const Model& model, const Matrix& rows, const Matrix& out) {
        unembed(model, {rows.data(), rows.size()}, {out.data(), out.size()}, signal_poll());
      },
      WithoutGil());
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
