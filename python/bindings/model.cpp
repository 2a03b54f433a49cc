#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "generate/model_state.h"

namespace strop::python {
namespace {

using Logits = nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

void bind_generation(nb::module_& module) {
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init<>())
      .def_rw("max_tokens", &GenerateOptions::max_tokens)
      .def_rw("min_tokens", &GenerateOptions::min_tokens)
      .def_rw("temperature", &GenerateOptions::temperature)
      .def_rw("top_k", &GenerateOptions::top_k)
      .def_rw("top_p", &GenerateOptions::top_p)
      .def_rw("min_p", &GenerateOptions::min_p)
      .def_rw("repetition_penalty", &GenerateOptions::repetition_penalty)
      .def_rw("seed", &GenerateOptions::seed)
      .def_rw("stop", &GenerateOptions::stop)
      .def_rw("cache_scope", &GenerateOptions::cache_scope)
      .def_rw("schema", &GenerateOptions::schema)
      .def_rw("regex", &GenerateOptions::regex)
      .def_rw("edits", &GenerateOptions::edits)
      .def_rw("beams", &GenerateOptions::beams);

  nb::class_<Generation>(module, "Generation")
      .def_ro("text", &Generation::text)
      .def_ro("ids", &Generation::ids)
      .def_ro("cached_tokens", &Generation::cached_tokens)
      .def_ro("drafted_tokens", &Generation::drafted_tokens)
      .def_ro("accepted_tokens", &Generation::accepted_tokens)
      .def_prop_ro("finish_reason", [](const Generation& self) { return to_string(self.finish_reason); });

  nb::class_<Stream>(module, "Stream")
      .def(
          "next", [](Stream& self) { return self.next(signal_poll()); }, WithoutGil())
      .def("result", &Stream::result, nb::rv_policy::copy);
}

}  // namespace

void bind_model(nb::module_& module) {
  bind_generation(module);
  nb::class_<Model>(module, "Model")
      .def_prop_ro("vocab_size", &Model::vocab_size)
      .def_prop_ro("context_length", &Model::context_length)
      .def_prop_ro("has_tokenizer", &Model::has_tokenizer)
      .def_prop_ro("is_encoder_decoder", &Model::is_encoder_decoder)
      .def(
          "encode", [](const Model& self, const std::string& text) { return encode_prompt(self, text); }, WithoutGil())
      .def("tokenizer", &Model::tokenizer, nb::rv_policy::copy, WithoutGil())
      .def(
          "logits",
          [](const Model& self, const Ids& ids, const Logits& out, const std::vector<Edit>& edits) {
            self.logits(span_of(ids), {out.data(), out.size()}, signal_poll(), edits);
          },
          WithoutGil())
      .def(
          "decoder_logits",
          [](const Model& self, const Ids& ids, const Ids& decoder_ids, const Logits& out,
             const std::vector<Edit>& edits) {
            self.logits(span_of(ids), span_of(decoder_ids), {out.data(), out.size()}, signal_poll(), edits);
          },
          WithoutGil())
      .def(
          "generate",
          [](const Model& self, const Ids& ids, const GenerateOptions& options) {
            return self.generate(span_of(ids), options, signal_poll());
          },
          WithoutGil())
      .def(
          "generate_batch",
          [](const Model& self, const std::vector<Ids>& prompts, const GenerateOptions& options) {
            std::vector<std::vector<TokenId>> copies;
            for (const Ids& ids : prompts) copies.emplace_back(span_of(ids).begin(), span_of(ids).end());
            return self.generate_batch(copies, options, signal_poll());
          },
          WithoutGil())
      .def_prop_ro("parallel", &Model::parallel)
      .def(
          "clear_cache", [](const Model& self) { self.clear_cache(signal_poll()); }, WithoutGil())
      .def(
          "stream",
          [](const Model& self, const Ids& ids, const GenerateOptions& options) {
            return self.stream(span_of(ids), options);
          },
          WithoutGil());

  module.def("load_model", [](const nb::bytes& path_or_name, const nb::bytes& weights, const std::string& kv,
                              const std::string& device, int threads, const nb::bytes& tuning,
                              std::optional<int> ple_hot, const nb::bytes& ple_text, const nb::bytes& draft,
                              const nb::bytes& draft_weights, bool graphs, int parallel, double cache_mb,
                              bool long_context, const std::string& revision, const nb::bytes& adapter) {
    const std::string name = string_of(path_or_name);
    const LoadOptions options{.weights = string_of(weights),
                              .kv = kv,
                              .device = device,
                              .threads = threads,
                              .tuning = string_of(tuning),
                              .ple_hot = ple_hot,
                              .ple_text = string_of(ple_text),
                              .graphs = graphs,
                              .draft = string_of(draft),
                              .draft_weights = string_of(draft_weights),
                              .parallel = parallel,
                              .cache_mb = cache_mb,
                              .long_context = long_context,
                              .revision = revision,
                              .adapter = string_of(adapter)};
    const GilReleased released;
    return Model(name, options, signal_poll());
  });
}

}  // namespace strop::python
