#include "cli/translate_options.h"

#include <limits>

#include "models/generation_config.h"

namespace strop::cli {

void TranslateArguments::declare(Command& command) {
  command.option("--prefix", options_.prefix, "Put before each sentence, such as \"translate English to German: \"")
      .option("--from", options_.from, "The source's language, or auto to detect it")
      .option("--to", options_.to, "The language to translate into")
      .option("--beams", beams_, 1, kMostBeams, "1 is greedy (default: the checkpoint's own setting)")
      .option("-n,--max-tokens", max_tokens_, 1, std::numeric_limits<int>::max(),
              "Most tokens for each sentence (default: three times its own, plus ten)")
      .flag("--no-split", whole_lines_, "Do not split lines into sentences")
      .option("--protect", options_.protect, "Keep what this regular expression matches as it is; may be repeated")
      .option("--glossary", glossary_, "A file with a term, a tab and its fixed translation on each line");
}

TranslateOptions TranslateArguments::options() const {
  TranslateOptions options = options_;
  options.beams = beams_.value_or(0);
  options.max_tokens = max_tokens_.value_or(0);
  options.split_sentences = !whole_lines_;
  if (glossary_) options.glossary = read_glossary(*glossary_);
  return options;
}

}  // namespace strop::cli
