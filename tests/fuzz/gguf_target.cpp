#include <algorithm>

#include "formats/derived_tensors.h"
#include "formats/gguf_companions.h"
#include "formats/gguf_model.h"
#include "fuzz/trial.h"
#include "tokenizer/gguf_tokenizer.h"

namespace strop::fuzz {
namespace {

// The first, the last and some other row: a wrong row map shows at its ends.
void read_some_rows(const Tensor& tensor) {
  const auto decoder = decoder_of(tensor);
  ensure(decoder->rows() * decoder->width() == element_count(tensor.shape), "a decoder has its tensor's values");
  std::vector<float> values(decoder->width());
  for (const std::int64_t row : {std::int64_t{0}, decoder->rows() / 3, decoder->rows() - 1}) {
    decoder->read({.first = row}, values.data());
    const Coding coding = decoder->coding({.first = row});
    if (coding.is_float()) continue;
    CodedRow coded;
    decoder->read_codes({.first = row}, &coded);
    ensure(std::ssize(coded.codes) == decoder->width(), "a row has a code for each weight");
    ensure(std::ranges::max(coded.codes) >> coding.bits == 0, "codes fit their bits");
  }
}

}  // namespace

void try_gguf(Trial& trial) {
  // Data would only dilute the mutations, so it is put after the header here.
  constexpr std::size_t kDataBytes = 80'000;
  const std::string header = trial.input.get("header");
  trial.attempt([&] {
    // Unlike a mapped file, this copy ends where AddressSanitizer watches.
    const std::vector<char> copy(header.begin(), header.end());
    const GgufHeader parsed(std::as_bytes(std::span(copy)), "header");
    gguf_tokenizer_config(parsed);
  });
  trial.unpack();
  trial.write("model.gguf", header + std::string(kDataBytes, '\x2C'));
  const std::filesystem::path path = trial.folder / "model.gguf";
  trial.attempt([&] {
    if (has_gguf_tokenizer(path)) Json::parse(gguf_tokenizer_json(path), "tokenizer.json");
  });
  MappedFiles files;
  for (const auto& [name, tensor] : read_gguf_model(path, files).tensors) read_some_rows(tensor);
}

}  // namespace strop::fuzz
