#include <numeric>
#include <queue>

#include <runtime/kit/tokenizers/bpe.hpp>

namespace rt::tokenizers {

// Printable Latin-1 bytes map to themselves, and the others to consecutive code points from U+0100.
std::vector<std::string> byte_symbols(std::string_view bytes) {
  static const std::vector<std::string> table = [] {
    std::vector<std::string> symbols;
    for (int32_t byte = 0, spare = 0x100; byte < 0x100; ++byte) {
      const bool is_printable = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      symbols.push_back(utf8_of(is_printable ? byte : spare++));
    }
    return symbols;
  }();
  std::vector<std::string> symbols;
  for (const unsigned char byte : bytes) symbols.push_back(table[byte]);
  return symbols;
}

void check_bpe_keys(const Json& model) {
  check_keys(model, "its model",
             {"type", "vocab", "merges", "dropout", "unk_token", "fuse_unk", "byte_fallback",
              "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix"});
  if (const Json dropout = model.value("dropout", Json()); !dropout.is_null() && dropout != 0)
    rt::refuse("its BPE has dropout = ", dropout, ", which is not supported; set it to null");
}

Bpe::Bpe(const Json& vocabulary, const Json& merges) {
  ids_.reserve(vocabulary.size());
  for (const auto& [token, id] : vocabulary.get_ref<const Json::object_t&>())
    ids_.emplace(token, id_of(id));
  int64_t rank = 0;
  for (const Json& merge : merges) {
    const std::string both = merge.is_string() ? merge : merge.at(0);
    const size_t space = merge.is_string() ? both.find(' ') : both.size();
    if (space == std::string::npos) rt::refuse("got the merge ", merge, ", expected two tokens");
    const std::string left = both.substr(0, space);
    const std::string right =
        merge.is_string() ? both.substr(space + 1) : merge.at(1).get<std::string>();
    const auto id = [&](const std::string& token) { return vocabulary.at(token).get<int64_t>(); };
    merges_[{id(left), id(right)}] = {rank++, id(left + right)};
  }
}

std::optional<int64_t> Bpe::find(const std::string& token) const {
  const auto found = ids_.find(token);
  return found != ids_.end() ? std::optional(found->second) : std::nullopt;
}

Ids Bpe::merge(Ids symbols) const {
  constexpr int64_t kGone = -1;
  const int64_t count = std::ssize(symbols);
  std::vector<int64_t> previous(count), next(count);
  std::iota(previous.begin(), previous.end(), -1);
  std::iota(next.begin(), next.end(), 1);
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || next[left] == count) return nullptr;
    const auto found = merges_.find({symbols[left], symbols[next[left]]});
    return found != merges_.end() ? &found->second : nullptr;
  };

  using Candidate = std::pair<int64_t, int64_t>;  // rank, position
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto offer = [&](int64_t left) {
    if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left);
  };
  for (int64_t left = 0; left < count; ++left) offer(left);
  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const Merge* merge = merge_at(left);
    if (merge == nullptr || merge->rank != rank) continue;  // a neighbour has changed since
    symbols[left] = merge->result;
    symbols[next[left]] = kGone;
    next[left] = next[next[left]];
    if (next[left] < count) previous[next[left]] = left;
    offer(previous[left]);
    offer(left);
  }
  std::erase(symbols, kGone);
  return symbols;
}

}  // namespace rt::tokenizers
