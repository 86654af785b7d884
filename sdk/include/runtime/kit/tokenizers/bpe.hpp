// Byte-pair encoding (Sennrich et al., 2016).
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::tokenizers {

// Maps each byte to the printable character that represents it in byte-level vocabularies.
std::vector<std::string> byte_symbols(std::string_view bytes);

// Refuses a `model` of tokenizer.json that has an unknown key or uses BPE dropout.
void check_bpe_keys(const Json& model);

class Bpe {
 public:
  Bpe() = default;
  // Takes both in tokenizer.json's format: a map from tokens to ids, and a list of "a b" or ["a",
  // "b"].
  Bpe(const Json& vocabulary, const Json& merges);

  std::optional<int64_t> find(const std::string& token) const;
  const std::unordered_map<std::string, int64_t>& vocabulary() const { return ids_; }
  // Merges adjacent symbols, lowest rank first, until no merge applies.
  Ids merge(Ids symbols) const;

 private:
  struct Merge {
    int64_t rank, result;
  };

  std::unordered_map<std::string, int64_t> ids_;
  std::map<std::pair<int64_t, int64_t>, Merge> merges_;
};

}  // namespace rt::tokenizers
