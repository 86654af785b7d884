// Finds the tokens that a text starts with, in a time that does not depend on their number.
#pragma once

#include <unordered_map>

#include <runtime/kit/tokenizers/text.hpp>

namespace rt::tokenizers {

using TokenIds = std::unordered_map<std::string, int64_t>;

class Trie {
 public:
  struct Match {
    size_t size = 0;
    int64_t id = -1;
  };

  explicit Trie(const TokenIds& tokens = {});

  // Visits the matches from the shortest to the longest. An empty token never matches.
  template <typename Visit>
  void for_each_prefix(std::string_view text, const Visit& visit) const {
    for (size_t size = 0, node = 0; size < text.size();) {
      const size_t first = first_child_[node];
      const size_t child =
          std::string_view(bytes_).substr(first, first_child_[node + 1] - first).find(text[size++]);
      if (child == std::string_view::npos) return;
      node = first + child;
      if (ids_[node] >= 0) visit(Match{size, ids_[node]});
    }
  }
  // The size is 0 if nothing matches.
  Match longest_prefix(std::string_view text) const;

 private:
  // The nodes are in breadth-first order, so each one's children end where the next one's begin.
  std::vector<uint32_t> first_child_;
  std::string bytes_;
  std::vector<int32_t> ids_;
};

}  // namespace rt::tokenizers
