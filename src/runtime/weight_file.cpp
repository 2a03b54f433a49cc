#include "runtime/weight_file.h"

#include <algorithm>
#include <map>
#include <set>

#include "formats/derived_tensors.h"
#include "formats/packed_names.h"
#include "models/packed_tensors.h"

namespace strop {
namespace {

// By name, whether a tensor that holds matrices holds only packed ones.
std::map<std::string, bool> packed_tensors(const WeightFilePlan& plan) {
  std::map<std::string, bool> tensors;
  const ModelGraph& model = plan.model();
  for (MatrixId id = 0; id < std::ssize(model.sources); ++id) {
    const MatrixLayout& layout = model.graph.matrices[id];
    for (int expert = 0; expert < layout.experts; ++expert)
      tensors.try_emplace(model.sources[id].expert(layout, expert).tensor, true).first->second &= plan.packs(id);
  }
  return tensors;
}

}  // namespace

// Packed tensors come first. Every block is a multiple of 32 bytes, so they all start aligned for vector loads.
WeightFilePlan::WeightFilePlan(const ModelGraph& model, Formats formats) : model_(model), formats_(std::move(formats)) {
  for (MatrixId id = 0; id < std::ssize(formats_.matrices); ++id) {
    if (packs(id)) matrices_.push_back(id);
    matrix_offsets_.push_back(packs(id) ? append(packed_spec(model.roles[id], layout(id))) : 0);
  }
  if (model.ple_table && !info(formats_.table).is_float()) {
    RowTable table = *model.ple_table;
    table.format = formats_.table;
    table_offset_ = append(packed_spec(table));
  }
  make_header();
}

WeightFilePlan::WeightFilePlan(const ModelGraph& model, Formats formats, const Checkpoint& checkpoint)
    : WeightFilePlan(model, std::move(formats)) {
  std::map<std::string, bool> is_packed = packed_tensors(*this);
  const std::set<std::string_view> read(model.tensors_read.begin(), model.tensors_read.end());
  const auto& table = model.ple_table;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    if (!read.contains(name)) continue;
    TensorSpec spec{name, tensor.decoder ? "F32" : tensor.dtype, tensor.shape};
    const bool is_table = table && table->file == tensor.file && table->offset == tensor.offset;
    if (is_table ? !info(formats_.table).is_float() : is_packed[name]) {
      spec.shape.insert(spec.shape.begin(), 0);
      append(std::move(spec));
    } else {
      kept_.emplace_back(&tensor, append(std::move(spec)));
    }
  }
  make_header();
}

std::size_t WeightFilePlan::append(TensorSpec spec) {
  const std::size_t offset = data_bytes_;
  data_bytes_ += spec.bytes();
  specs_.push_back(std::move(spec));
  return offset;
}

void WeightFilePlan::make_header() {
  header_ = safetensors_header(specs_, {{"format", kQuantizationMethod}}, kCacheLine);
}

double WeightFilePlan::weights() const {
  std::size_t count = 0;
  for (const MatrixId id : matrices_) count += layout(id).weights();
  return static_cast<double>(count);
}

File WeightFilePlan::create(const std::filesystem::path& path, const Poll& poll) const {
  constexpr std::size_t kSliceBytes = 32U << 20;
  File file = File::create(path, bytes());
  file.write(0, std::as_bytes(std::span(header_)));
  for (const auto& [tensor, offset] : kept_) {
    if (tensor->decoder) {
      poll();
      const std::vector<float> values = values_of(*tensor);
      file.write(header_.size() + offset, std::as_bytes(std::span(values)));
      continue;
    }
    for (std::size_t done = 0; done < tensor->bytes.size(); done += kSliceBytes) {
      poll();
      const auto slice = tensor->bytes.subspan(done, std::min(kSliceBytes, tensor->bytes.size() - done));
      file.write(header_.size() + offset + done, slice);
      MappedFile::release(slice);
    }
  }
  return file;
}

ModelGraph WeightFilePlan::model_reading(const std::shared_ptr<const MappedFiles>& owner,
                                         const MappedFile& file) const {
  if (file.bytes().size() != bytes() || !file.text().starts_with(header_)) fail_as_changed("a file of packed weights");
  ModelGraph copy = model_;
  copy.files.add(owner);
  for (const MatrixId id : matrices_) {
    copy.graph.matrices[id] = layout(id);
    MatrixSource& source = copy.sources[id];
    source.data = file.bytes().data() + matrix_offset(id);
    source.mapped = source.packed = true;
    source.owner = owner;
    source.experts.clear();
  }
  return copy;
}

MatrixWriter::MatrixWriter(const WeightFilePlan& plan, const File& file, Phase& phase)
    : plan_(plan), file_(file), phase_(phase) {
  for (MatrixId id = 0; id < std::ssize(plan.model().sources); ++id)
    is_due_.emplace_back(plan.layout(id).experts, plan.packs(id));
}

bool MatrixWriter::awaits(MatrixId matrix) const { return std::ranges::count(is_due_[matrix], true) != 0; }

void MatrixWriter::write(MatrixId matrix, int expert, const Packer& pack) {
  if (!is_due_[matrix][expert]) return;
  const MatrixLayout layout = plan_.layout(matrix).one_expert();
  packed_.reserve(layout.bytes());
  pack(plan_.model().sources[matrix].expert(plan_.layout(matrix), expert), layout, packed_.data());
  file_.write(plan_.matrix_offset(matrix) + expert * layout.bytes(), {packed_.data(), layout.bytes()});
  is_due_[matrix][expert] = false;
  phase_.advance(static_cast<double>(layout.weights()));
}

void MatrixWriter::round_rest(ThreadPool& pool) {
  const Packer round = [&](const MatrixSource& source, const MatrixLayout& layout, std::byte* out) {
    pack_matrix(source, layout, out, pool);
  };
  for (const MatrixId id : plan_.matrices()) {
    for (int expert = 0; expert < plan_.layout(id).experts; ++expert) write(id, expert, round);
  }
}

}  // namespace strop
