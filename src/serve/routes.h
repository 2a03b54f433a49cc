#pragma once

#include "serve/call.h"

// Each has a row in the table of service.cpp.
namespace strop::serve {

// status_routes.cpp
Reply health(Call& call);
Reply show_metrics(Call& call);
Reply list_models(Call& call);
Reply describe_served_model(Call& call);

// page_routes.cpp
Reply page_html(Call& call);
Reply page_css(Call& call);
Reply page_js(Call& call);

// openai.cpp
Reply chat_completions(Call& call);
Reply completions(Call& call);

// embedding_routes.cpp
Reply embeddings(Call& call);
Reply rerank_documents(Call& call);

// responses.cpp
Reply responses(Call& call);

// anthropic.cpp
Reply anthropic_messages(Call& call);
Reply anthropic_count_tokens(Call& call);

// translation_routes.cpp
Reply libre_translate(Call& call);
Reply libre_translate_file(Call& call);
Reply libre_download(Call& call);
Reply libre_detect(Call& call);
Reply libre_languages(Call& call);
Reply libre_settings(Call& call);
Reply sugoi(Call& call);

}  // namespace strop::serve
