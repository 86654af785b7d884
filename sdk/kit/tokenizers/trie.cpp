#include <algorithm>
#include <queue>
#include <span>

#include <runtime/kit/tokenizers/trie.hpp>

namespace rt::tokenizers {

Trie::Trie(const TokenIds& tokens) : bytes_(1, '\0') {
  using Entry = std::pair<std::string_view, int64_t>;
  std::vector<Entry> sorted(tokens.begin(), tokens.end());
  std::ranges::sort(sorted);
  // A node stands for the tokens that share their first `depth` bytes.
  std::queue<std::pair<std::span<const Entry>, size_t>> waiting;
  for (waiting.emplace(sorted, 0); !waiting.empty(); waiting.pop()) {
    auto [below, depth] = waiting.front();
    const bool is_token = !below.empty() && below[0].first.size() == depth;
    ids_.push_back(is_token ? static_cast<int32_t>(below[0].second) : -1);
    first_child_.push_back(bytes_.size());
    for (below = below.subspan(is_token ? 1 : 0); !below.empty();) {
      const char byte = below[0].first[depth];
      size_t count = 1;
      while (count < below.size() && below[count].first[depth] == byte) ++count;
      bytes_ += byte;
      waiting.emplace(below.first(count), depth + 1);
      below = below.subspan(count);
    }
  }
  first_child_.push_back(bytes_.size());
}

Trie::Match Trie::longest_prefix(std::string_view text) const {
  Match longest;
  for_each_prefix(text, [&](Match match) { longest = match; });
  return longest;
}

}  // namespace rt::tokenizers
