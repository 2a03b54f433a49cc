#include "text/text_stream.h"

#include <unicode/ucnv.h>
#include <unicode/ustring.h>

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace strop {
namespace {

struct BinaryFormat {
  std::size_t offset;
  std::string_view signature;
  std::string_view advice;
};

constexpr BinaryFormat kBinaryFormats[] = {
    {0, "PAR1",
     "a Parquet file. Convert it to JSON Lines, for example with "
     "pandas.read_parquet(FILE).to_json(\"text.jsonl\", orient=\"records\", lines=True)"},
    {0, "ARROW1", "an Arrow file. Convert it to JSON Lines, for example with the to_json of pandas or datasets"},
    {0, "\xFF\xFF\xFF\xFF", "an Arrow stream. Convert it to JSON Lines, for example with the to_json of datasets"},
    {0, "PK\x03\x04", "a zip archive, as .xlsx and .docx files are. Unpack it, or save it as text or CSV"},
    {0, "%PDF-", "a PDF file. Take its text out, for example with pdftotext"},
    {257, "ustar", "a tar archive. Unpack it"},
};
constexpr std::size_t kOpeningBytes = 512;

}  // namespace

class TextStream::Converter {
 public:
  /// Takes the byte-order mark off `opening`.
  explicit Converter(std::string_view& opening) {
    UErrorCode status = U_ZERO_ERROR;
    std::int32_t mark = 0;
    const char* marked = ucnv_detectUnicodeSignature(opening.data(), opening.size(), &mark, &status);
    encoding_ = marked != nullptr ? marked : "UTF-8";
    opening.remove_prefix(mark);
    status = U_ZERO_ERROR;
    icu_.reset(ucnv_open(encoding_, &status));
    ucnv_setToUCallBack(icu_.get(), UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
    if (U_FAILURE(status) != 0) fail("cannot decode {}: {}", encoding_, u_errorName(status));
  }

  const char* encoding() const { return encoding_; }

  /// Appends as far as the bytes are valid, and returns whether all are. An empty block is the end.
  bool append(std::string_view block, std::string& text) {
    // A character that the block before left unfinished may add two units.
    units_.resize(block.size() + 2);
    UChar* end = units_.data();
    const char* source = block.empty() ? "" : block.data();
    UErrorCode decoded = U_ZERO_ERROR;
    ucnv_toUnicode(icu_.get(), &end, end + units_.size(), &source, source + block.size(), nullptr,
                   static_cast<UBool>(block.empty()), &decoded);
    const auto count = static_cast<std::int32_t>(end - units_.data());
    const std::size_t kept = text.size();
    text.resize(kept + 3 * count);
    std::int32_t size = 0;
    UErrorCode encoded = U_ZERO_ERROR;
    u_strToUTF8(text.data() + kept, 3 * count, &size, units_.data(), count, &encoded);
    text.resize(kept + size);
    return U_SUCCESS(decoded) != 0 && U_SUCCESS(encoded) != 0;
  }

 private:
  const char* encoding_;
  std::unique_ptr<UConverter, void (*)(UConverter*)> icu_{nullptr, ucnv_close};
  std::u16string units_;
};

TextStream::TextStream(ByteStream bytes, LineEnds line_ends) : bytes_(std::move(bytes)), line_ends_(line_ends) {}
TextStream::~TextStream() = default;

bool TextStream::append_to(std::string& out) {
  if (ended_) return false;
  std::string_view block = bytes_.next_block();
  ended_ = block.empty();
  if (!converter_) {
    opening_ = block.substr(0, kOpeningBytes);
    converter_ = std::make_unique<Converter>(block);
    if (block.empty()) return true;
  }
  std::string text(std::exchange(held_cr_, false) ? 1 : 0, '\r');
  const bool valid = converter_->append(block, text);
  if (const std::size_t nul = text.find('\0'); nul != std::string::npos) {
    reject(text.substr(0, nul), "has a NUL byte, as in binary data or UTF-16 with no byte-order mark");
  }
  if (!valid) reject(text, fmt::format("is not {}", converter_->encoding()));
  if (line_ends_ == LineEnds::kKeep) {
    out += text;
  } else {
    append_with_lf(text, out);
  }
  lines_ += std::ranges::count(text, '\n');
  return true;
}

void TextStream::append_with_lf(std::string& text, std::string& out) {
  // A CRLF may straddle two blocks.
  held_cr_ = !ended_ && text.ends_with('\r');
  if (held_cr_) text.pop_back();
  if (!cr_ends_lines_ && text.find('\n') != std::string::npos) cr_ends_lines_ = false;
  if (!cr_ends_lines_ && text.find('\r') != std::string::npos) cr_ends_lines_ = true;
  std::string_view rest = text;
  for (std::size_t end = 0; (end = rest.find('\r')) != std::string_view::npos; rest.remove_prefix(end + 1)) {
    out += rest.substr(0, end);
    if (!rest.substr(end).starts_with("\r\n")) out += *cr_ends_lines_ ? '\n' : '\r';
  }
  out += rest;
}

void TextStream::reject(std::string_view text_before, std::string_view problem) const {
  for (const auto& [offset, signature, advice] : kBinaryFormats) {
    if (opening_.size() > offset && std::string_view(opening_).substr(offset).starts_with(signature)) {
      fail("{}: this is {}", bytes_.name(), advice);
    }
  }
  fail("{}: line {} {}. Save the file as UTF-8, for example with `iconv -f ENCODING -t UTF-8`", bytes_.name(),
       lines_ + 1 + std::ranges::count(text_before, '\n'), problem);
}

}  // namespace strop
