#include <algorithm>
#include <cmath>

#include "formats/checkpoint.h"
#include "formats/safetensors.h"
#include "fuzz/trial.h"
#include "quantize/inspection.h"
#include "strop/translate.h"
#include "weights/policy.h"

namespace strop::fuzz {
namespace {

void check_tensors(const std::string& file) {
  // Unlike a mapped file, this copy ends where AddressSanitizer watches.
  const std::vector<char> copy(file.begin(), file.end());
  const std::span<const std::byte> bytes = std::as_bytes(std::span(copy));
  std::vector<TensorSpec> specs;
  std::string values;
  for (const Tensor& tensor : parse_safetensors(bytes, "tensors")) {
    specs.push_back({tensor.name, tensor.dtype, tensor.shape});
    ensure(specs.back().bytes() == tensor.bytes.size(), "a tensor has the bytes that its shape needs");
    ensure(tensor.bytes.data() == bytes.data() + tensor.offset, "a tensor lies at its offset");
    values.append(reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size());
  }
  const std::string written = safetensors_header(specs) + values;
  ensure(parse_safetensors(std::as_bytes(std::span(written)), "again").size() == specs.size(),
         "tensors that are written again read the same");
}

void use_model(Trial& trial, const LoadOptions& options) {
  trial.attempt([&] { to_text(inspect_model(trial.folder, options)); });
  const Model model(trial.folder, options);
  const std::vector<TokenId> ids{0, model.vocab_size() / 2, model.vocab_size() - 1};
  // An encoder may have a smaller vocabulary.
  const std::vector<TokenId> prompt{0, model.is_encoder_decoder() ? 0 : ids[1]};
  trial.attempt([&] {
    std::vector<float> logits(ids.size() * model.vocab_size());
    model.is_encoder_decoder() ? model.logits(prompt, ids, logits) : model.logits(ids, logits);
    ensure(std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }), "logits are finite");
  });
  for (int beams = 1; beams <= (model.is_encoder_decoder() ? 2 : 1); ++beams) {
    trial.attempt([&] {
      for (const TokenId id : model.generate(prompt, {.max_tokens = 3, .beams = beams}).ids) {
        ensure(id >= 0 && id < model.vocab_size(), "generated ids are in the vocabulary");
      }
    });
  }
  // Only a translation follows the checkpoint's own search.
  if (!model.is_encoder_decoder() || !model.has_tokenizer()) return;
  const TranslateOptions request{.from = trial.input.get("from"), .to = trial.input.get("to"), .max_tokens = 3};
  translate(model, std::vector<std::string>{"Hi."}, request, impatient_poll());
}

LoadOptions load_options(const Trial& trial) {
  LoadOptions options{.weights = trial.input.get("weights", "exact"),
                      .kv = trial.input.get("kv"),
                      .threads = 1,
                      .quick_start = trial.input.find("quick_start") != nullptr,
                      .tuning = "none"};
  // An input may name no file but its own.
  if (options.weights.ends_with(".json") || options.weights.ends_with(".JSON")) {
    options.weights = trial.folder / "policy.json";
  }
  return options;
}

}  // namespace

void try_safetensors(Trial& trial) {
  Bundle& input = trial.input;
  // The length is put before the header here, so that a mutation of the header need not get it right.
  if (const std::string* header = input.find("header")) {
    std::string length;
    for (int i = 0; i < 8; ++i) length += static_cast<char>(header->size() >> (8 * i));
    input.sections.push_back({"model.safetensors", length + *header + input.get("data")});
  }
  trial.attempt([&] { check_tensors(input.get("model.safetensors")); });
  trial.unpack();
  const Checkpoint checkpoint(trial.folder);
  checkpoint.stop_ids();
  checkpoint.bos_id();
}

void try_model(Trial& trial) {
  trial.unpack();
  use_model(trial, load_options(trial));
}

void try_policy(Trial& trial) {
  trial.unpack();
  const LoadOptions options = load_options(trial);
  const Policy policy(options.weights, options.kv);
  const std::string kv = policy.kv().name();
  ensure(KvPolicy(kv, KvFormat::kF32).name() == kv && KvPolicy(kv, KvFormat::kF16).name() == kv,
         "a KV policy's name reads the same");
  const Policy again(policy.to_json(), "");
  ensure(again.to_json() == policy.to_json() && again.kv().name() == kv, "a policy's JSON reads the same");
  if (trial.input.find("copy") != nullptr) use_model(trial, options);
}

}  // namespace strop::fuzz
