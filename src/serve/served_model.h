#pragma once

#include <optional>

#include "strop/chat.h"
#include "strop/translate.h"

namespace strop {
struct ModelGraph;
}

namespace strop::serve {

/// Decides which routes a model answers.
enum class ModelKind { kText, kTranslation, kEmbedding, kReranking };

ModelKind kind_of(const ModelGraph& graph);
/// Such as "translation".
const char* to_string(ModelKind kind);

/// What is known of a model whether it is in memory or not.
struct ModelListing {
  /// The server's own, ready for translate().
  TranslateOptions translate_options() const;

  std::string name;  ///< what clients call it
  std::string folder;
  ModelKind kind = ModelKind::kText;
  Languages known_languages;
  TranslateOptions translation;  ///< as the server was given them
};

/// A model in memory, with what its routes need besides.
struct ServedModel {
  ServedModel(Model loaded, const ModelListing& listed);

  /// Throws Refusal for a prompt that is far past the context, having tokenised only its beginning.
  void refuse_oversized(std::string_view prompt) const;

  const Model model;
  const ModelListing& listing;
  GenerateOptions sampling;  ///< what a request starts from
  std::optional<Chat> chat;
  std::string chat_problem;  ///< why there is no template
};

}  // namespace strop::serve
