#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/document.h"
#include "text/json_records.h"
#include "text/table_records.h"
#include "text/text_file.h"

namespace strop {

/// What a command makes of a plain text file. JSON and tables give every command the same documents.
enum class Prose : std::uint8_t {
  kWhole,        ///< one document, without its final newlines. It comes in parts of whole characters
  kLines,        ///< one for each line. A line from a pipe is given without waiting for the next
  kFilledLines,  ///< one for each line that is not blank
};

/// Reads the documents of a file or a pipe, whatever its form, in as much memory as the longest takes.
class DocumentReader {
 public:
  /// "-" is standard input. Nothing is read yet.
  DocumentReader(const std::string& path, TextForm form, Prose prose);

  /// Returns false after the last.
  bool next(Document& document);
  /// As next(), for a command that cannot use token ids: they are an Error.
  bool next_text(std::string& text);
  /// Whether the next document has arrived, as far as can be told without reading it.
  bool has_arrived() const;
  /// "FILE: line N", for the last one read.
  std::string place() const { return json_ ? json_->place() : lines_.place(); }

 private:
  std::string read_opening();
  void recognise();
  bool next_part(Document& document);

  std::string extension_;
  TextForm form_;
  Prose prose_;
  LineReader lines_;
  std::optional<JsonRecords> json_;
  std::optional<TableRecords> table_;
  bool recognised_ = false;
  bool ended_ = false;
  std::size_t held_newlines_ = 0;
};

/// All the documents of a file, each in one piece.
std::vector<Document> read_documents(const std::string& path, const TextForm& form = {}, Prose prose = Prose::kWhole);

}  // namespace strop
