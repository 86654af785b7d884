#pragma once

#include <array>
#include <string>
#include <vector>

#include <runtime/option.hpp>

namespace proteins {

constexpr int64_t kEndTokens = 2;  // <cls> and <eos>

struct Vocabulary {
  // `lines` has one token per line, in the order of their ids. An error is about the option `key`.
  Vocabulary(const std::string& lines, const rt::Options& options, const char* key);

  // Returns <cls>, the residues' ids and <eos>.
  std::vector<int64_t> encode(std::string_view residues) const;
  int64_t id_of(char residue) const { return by_letter[static_cast<unsigned char>(residue)]; }

  int64_t size, start, end, mask, unknown;
  std::array<int64_t, 256> by_letter{};
};

}  // namespace proteins
