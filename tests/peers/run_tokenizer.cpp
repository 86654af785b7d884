// Runs the kit's tokenizer for the peer tests, which compare it with the tokenizers library.
//
// Each line of the input is {"file": tokenizer.json, "texts": [...], "ids": [[...], ...]}. Each
// line of the output has the texts' ids and the ids' texts, or else the refusal.
#include <ctime>
#include <iostream>

#include <runtime/kit/tokenizers.hpp>

namespace {

using rt::tokenizers::Ids;
using rt::tokenizers::Json;

// As in the library, a special token that the text spells becomes that token.
Ids ids_of(const rt::tokenizers::Tokenizer& tokenizer, std::string_view text) {
  Ids ids = tokenizer.prefix_ids();
  for (const auto& [piece, id] : tokenizer.added().split_at_special(text)) {
    std::ranges::copy(id ? Ids{*id} : tokenizer.encode(piece, piece.data() == text.data()),
                      std::back_inserter(ids));
  }
  std::ranges::copy(tokenizer.suffix_ids(), std::back_inserter(ids));
  return ids;
}

Json reply_to(const Json& request) {
  const rt::tokenizers::Tokenizer tokenizer(request.at("file"));
  Json reply;
  for (const std::string text : request.at("texts")) {
    const std::clock_t start = std::clock();
    reply["ids"].push_back(ids_of(tokenizer, text));
    reply["seconds"].push_back(static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC);
    reply["plain_ids"].push_back(tokenizer.encode(text, /*is_first=*/true));
  }
  for (const Ids ids : request.at("ids")) {
    reply["texts"].push_back(tokenizer.decode(ids));
    reply["continuations"].push_back(tokenizer.decode(ids, /*is_first=*/false));
  }
  return reply;
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << reply_to(Json::parse(line)) << '\n';
    } catch (const rt::Error& error) {
      if (error.code() != RT_BAD_INPUT) throw;
      std::cout << Json{{"refusal", error.what()}} << '\n';
    }
  }
}
