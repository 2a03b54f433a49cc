#pragma once

#include <array>

namespace strop {

/// What a checkpoint without a tokenizer.json may have instead, relative to its folder.
inline constexpr std::array kOtherTokenizerFiles = {
    // T5
    "spiece.model",
    // Marian
    "source.spm", "target.spm", "target_vocab.json",
    // M2M100 and NLLB
    "sentencepiece.bpe.model",
    // BART and RoBERTa
    "merges.txt",
    // BERT
    "vocab.txt",
    // The ModernBERT translator, whose encoder's config lies beside its tokenizer
    "tokenizer/tokenizer.json", "tokenizer/config.json", "joint.model",
    // Several of them
    "vocab.json", "added_tokens.json", "special_tokens_map.json"};

}  // namespace strop
