#include <strop/model.h>

#include <iostream>

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: continue_text MODEL PROMPT\n";
    return 2;
  }
  try {
    const strop::Model model(argv[1]);
    strop::Stream stream = model.stream(model.tokenizer().encode(argv[2]), {.max_tokens = 20});
    while (const auto piece = stream.next()) std::cout << *piece << std::flush;
    std::cout << '\n';
  } catch (const strop::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
