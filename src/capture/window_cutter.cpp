#include "capture/window_cutter.h"

#include <algorithm>
#include <limits>
#include <set>

#include "base/error.h"
#include "base/ordered_json.h"
#include "generate/model_state.h"
#include "tokenizer/text_codec.h"

namespace strop {
namespace {

int choose_context(int asked, int most) {
  constexpr int kUsual = 1024;
  if (asked < 0 || asked > most)
    fail("a context of {} was asked for, but the model's holds from 1 to {} tokens", asked, most);
  return asked != 0 ? asked : std::min(most, kUsual);
}

void add_special_ids(const Tokenizer& tokenizer, std::set<TokenId>& ids) {
  for (TokenId id = 0; id < tokenizer.vocab_size(); ++id) {
    if (tokenizer.decode({&id, 1}, true).empty() && !tokenizer.decode({&id, 1}, false).empty()) ids.insert(id);
  }
}

// As in TransformerLens, the end-of-text token serves a model that has no BOS.
TokenId opening_token(const Checkpoint& checkpoint, const ModelGraph& model) {
  if (model.encoder) fail("{}: an encoder's input has no BOS. Leave out --prepend-bos", checkpoint.folder().string());
  if (const Json bos = checkpoint.bos_id(); bos.is_number()) return bos.integer(0, model.dimensions.vocab_size - 1);
  const auto stops = checkpoint.stop_ids();
  if (stops.empty()) fail("{}: its config names no BOS token. Leave out --prepend-bos", checkpoint.folder().string());
  return stops.front();
}

bool is_chat(const CaptureDocument& document) { return !document.messages.empty() || !document.chat_json.empty(); }

// A table gives every message each key that any has, and a template may take the mere key "tool_calls" for a call.
void tidy_message(OrderedJson& message) {
  // Most templates would print nothing for a message of another form, such as ShareGPT's.
  const OrderedJson* role = message.find("role");
  const bool says_something = message.find("content") != nullptr || message.find("tool_calls") != nullptr;
  if (role == nullptr || !role->is(OrderedJson::Kind::kString) || !says_something) {
    fail("each message must have a \"role\" and its \"content\", found {:.80}", message.dump());
  }
  for (std::size_t i = message.keys.size(); i-- > 0;) {
    if (!message.items[i].is(OrderedJson::Kind::kNull) || message.keys[i] == "content") continue;
    message.keys.erase(message.keys.begin() + static_cast<std::ptrdiff_t>(i));
    message.items.erase(message.items.begin() + static_cast<std::ptrdiff_t>(i));
  }
}

// A table holds tools, whose schemas have no common shape, as JSON text.
std::string template_variables(const std::string& chat_json) {
  OrderedJson chat = OrderedJson::parse(chat_json, "the conversation");
  for (std::size_t i = 0; i < chat.keys.size(); ++i) {
    OrderedJson& value = chat.items[i];
    if (chat.keys[i] == "messages") std::ranges::for_each(value.items, tidy_message);
    if (chat.keys[i] == "tools" && value.is(OrderedJson::Kind::kString)) {
      value = value.text.empty() ? OrderedJson() : OrderedJson::parse(value.text, "the text of its tools");
    }
  }
  return chat.dump();
}

}  // namespace

WindowCutter::WindowCutter(const Checkpoint& checkpoint, const ModelGraph& model, const CaptureOptions& options)
    : folder_(checkpoint.folder().string()) {
  const Dimensions& dimensions = model.encoder ? model.encoder->dimensions : model.dimensions;
  vocab_size_ = dimensions.vocab_size;
  context_ = choose_context(options.context, dimensions.context_length);
  std::set<TokenId> special;
  if (model.encoder) {
    if (const std::shared_ptr<const TextCodec> codec =
            load_codec(checkpoint.location().tokenizer(), checkpoint.config())) {
      const TranslateOptions languages{.from = options.from, .to = options.to};
      encode_ = [codec, languages](std::string_view text) { return codec->encode_raw(text, languages).ids; };
      add_special_ids(codec->tokenizer(), special);
    }
  } else if (!options.from.empty() || !options.to.empty()) {
    fail("{}: only an encoder-decoder model is told its languages. Leave them out", folder_);
  } else if (const std::optional<Tokenizer> tokenizer = tokenizer_in(checkpoint.location().tokenizer())) {
    encode_ = [tokenizer = *tokenizer](std::string_view text) { return tokenizer.encode(text); };
    add_special_ids(*tokenizer, special);
    tokenizer_ = tokenizer;
  }
  if (encode_) {
    find_frame();
  } else {
    for (const int id : checkpoint.stop_ids()) special.insert(id);
    if (const Json bos = checkpoint.bos_id(); bos.is_number()) special.insert(static_cast<TokenId>(bos.integer()));
  }
  if (options.prepend_bos) {
    bos_ = before_.empty() || model.encoder ? opening_token(checkpoint, model) : before_.front();
    special.insert(*bos_);
  }
  const std::size_t size = opening_for(before_).size() + after_.size();
  if (size >= static_cast<std::size_t>(context_)) {
    fail("a context of {} leaves no room beside each window's {} special tokens. Raise it", context_, size);
  }
  special_ids_.assign(special.begin(), special.end());
}

// The tokens that surround every text are those that an empty text and a short one share.
void WindowCutter::find_frame() {
  const std::vector<TokenId> frame = encode_("");
  const std::vector<TokenId> filled = encode_("a");
  const auto middle = std::ranges::mismatch(frame, filled).in1;
  before_.assign(frame.begin(), middle);
  const auto ending = std::mismatch(frame.rbegin(), std::reverse_iterator(middle), filled.rbegin(), filled.rend());
  after_.assign(ending.first.base(), frame.end());
}

std::vector<TokenId> WindowCutter::opening_for(std::span<const TokenId> before) const {
  if (before.empty() && bos_) return {*bos_};
  return {before.begin(), before.end()};
}

void WindowCutter::apply_template(CaptureDocument& document, const std::string& place) {
  if (!is_chat(document)) return;
  if (!chat_template_ && tokenizer_) chat_template_ = ChatTemplate::find(*tokenizer_);
  if (!chat_template_) {
    fail("{} is a conversation, but {} has no chat template. Use a chat model, or give text", place, folder_);
  }
  try {
    document.ids = document.messages.empty() ? chat_template_->encode_json(template_variables(document.chat_json))
                                             : chat_template_->encode(document.messages, false);
  } catch (const Error& error) {
    fail("{}: {}", place, error.what());
  }
}

void WindowCutter::cut(const CaptureDocument& document, std::int64_t number, const std::string& place,
                       const std::function<void(const Window&)>& visit) const {
  std::span<const TokenId> rest = document.ids;
  std::span<const TokenId> before;
  std::span<const TokenId> after;
  std::vector<TokenId> encoded;
  if (!document.text.empty()) {
    if (!encode_) {
      fail("{} is text, but {} has no tokenizer. Add one, or give JSON Lines with a list of token ids on each line",
           place, folder_);
    }
    try {
      encoded = encode_(document.text);
    } catch (const Error& error) {
      fail("{}: {}", place, error.what());
    }
    before = before_;
    after = after_;
    if (encoded.size() <= before.size() + after.size()) return;
    rest = std::span(encoded).subspan(before.size(), encoded.size() - before.size() - after.size());
  } else if (is_chat(document) && std::ranges::mismatch(before_, rest).in1 == before_.end()) {
    before = before_;
    rest = rest.subspan(before.size());
  }
  if (before.empty() && !rest.empty() && rest.front() == bos_) rest = rest.subspan(1);
  const std::vector<TokenId> opening = opening_for(before);
  before = opening;
  Window window{number};
  while (!rest.empty()) {
    const auto body = rest.first(std::min(rest.size(), context_ - before.size() - after.size()));
    rest = rest.subspan(body.size());
    window.ids.clear();
    for (const auto part : {before, body, after}) window.ids.insert(window.ids.end(), part.begin(), part.end());
    if (const auto [least, largest] = std::ranges::minmax(window.ids); least < 0 || largest >= vocab_size_) {
      fail("{} has the token id {}, outside the model's vocabulary of {}. Use the model's own tokenizer", place,
           least < 0 ? least : largest, vocab_size_);
    }
    if (window.position > std::numeric_limits<std::int32_t>::max() - context_)
      fail("{} has too many tokens. Split it", place);
    visit(window);
    window.position += static_cast<std::int32_t>(window.ids.size());
  }
}

}  // namespace strop
