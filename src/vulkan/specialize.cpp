#include "vulkan/specialize.h"

namespace strop::vulkan {
namespace {

// From SPIR-V's specification. An instruction's first word has its length in the high half, and its opcode in the low.
constexpr std::size_t kHeaderWords = 5;
constexpr std::uint32_t kOpConstantTrue = 41, kOpConstantFalse = 42, kOpConstant = 43;
constexpr std::uint32_t kOpSpecConstantTrue = 48, kOpSpecConstantFalse = 49, kOpSpecConstant = 50;
constexpr std::uint32_t kOpDecorate = 71, kSpecIdDecoration = 1;

}  // namespace

std::vector<std::uint32_t> specialize(std::span<const std::uint32_t> spirv,
                                      const std::map<std::uint32_t, int>& values) {
  std::vector<std::uint32_t> result(spirv.begin(), spirv.begin() + kHeaderWords);
  std::map<std::uint32_t, std::uint32_t> by_result_id;
  for (std::size_t at = kHeaderWords; at < spirv.size(); at += spirv[at] >> 16) {
    const auto words = spirv.subspan(at, spirv[at] >> 16);
    const std::uint32_t opcode = words[0] & 0xFFFF, length = words[0] - opcode;
    if (opcode == kOpDecorate && words[2] == kSpecIdDecoration) {
      by_result_id[words[1]] = values.at(words[3]);
    } else if (opcode == kOpSpecConstant) {
      result.insert(result.end(), {length | kOpConstant, words[1], words[2], by_result_id.at(words[2])});
    } else if (opcode == kOpSpecConstantTrue || opcode == kOpSpecConstantFalse) {
      const std::uint32_t plain = by_result_id.at(words[2]) != 0 ? kOpConstantTrue : kOpConstantFalse;
      result.insert(result.end(), {length | plain, words[1], words[2]});
    } else {
      result.insert(result.end(), words.begin(), words.end());
    }
  }
  return result;
}

}  // namespace strop::vulkan
