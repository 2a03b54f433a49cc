#include "fuzz/trial.h"
#include "support/stand_in_translator.h"
#include "text/utf8.h"
#include "translate/detect_language.h"

namespace strop::fuzz {

void try_document(Trial& trial) {
  const DocumentFormat format = document_format_named(trial.input.get("format")).value_or(DocumentFormat::kHtml);
  const std::string source = repair_utf8(trial.input.get("source"));
  detect_languages(source);
  const documents::ParsedDocument document(source, format, "the source");
  std::string answer = repair_utf8(trial.input.get("answer", "Wort"));
  const std::string result = document.translate(rewriting([&](const std::string&) { return answer; })).text;
  ensure(is_utf8(result), "a translated document is UTF-8");
}

}  // namespace strop::fuzz
