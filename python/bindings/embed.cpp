#include "strop/embed.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <functional>

#include "bindings.h"

namespace strop::python {
namespace {

using VectorRows = nb::ndarray<nb::numpy, float, nb::ndim<2>>;

VectorRows rows_from(const std::function<Embeddings()>& compute) {
  Embeddings found;
  {
    const GilReleased released;
    found = compute();
  }
  auto* values = new std::vector<float>(std::move(found.values));
  const nb::capsule owner(values, [](void* held) noexcept { delete static_cast<std::vector<float>*>(held); });
  return VectorRows(values->data(), {values->size() / found.width, found.width}, owner);
}

}  // namespace

void bind_embed(nb::module_& module) {
  using Texts = std::vector<std::string>;
  nb::class_<EmbedOptions>(module, "EmbedOptions")
      .def(nb::init<>())
      .def_rw("prompt_name", &EmbedOptions::prompt_name)
      .def_rw("prompt", &EmbedOptions::prompt)
      .def_rw("truncate", &EmbedOptions::truncate)
      .def_rw("dimensions", &EmbedOptions::dimensions);
  nb::class_<EmbedderInfo>(module, "EmbedderInfo")
      .def_ro("is_reranker", &EmbedderInfo::is_reranker)
      .def_ro("width", &EmbedderInfo::width)
      .def_ro("max_tokens", &EmbedderInfo::max_tokens)
      .def_ro("prompts", &EmbedderInfo::prompts);

  module.def("embedder_info", &embedder_info);
  module.def("embed", [](const Model& model, const Texts& texts, const EmbedOptions& options) {
    return rows_from([&] { return embed(model, texts, options, signal_poll()); });
  });
  module.def("embed_ids", [](const Model& model, const std::vector<Ids>& arrays, const EmbedOptions& options) {
    std::vector<std::vector<TokenId>> ids;
    ids.reserve(arrays.size());
    for (const Ids& array : arrays) ids.emplace_back(array.data(), array.data() + array.size());
    return rows_from([&] { return embed(model, ids, options, signal_poll()); });
  });
  module.def("rerank",
             [](const Model& model, const std::string& query, const Texts& texts, const EmbedOptions& options) {
               return rows_from([&] {
                 return Embeddings{.width = 1, .values = rerank(model, query, texts, options, signal_poll()).scores};
               });
             });
}

}  // namespace strop::python
