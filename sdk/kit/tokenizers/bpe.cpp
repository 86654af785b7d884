// Byte-pair encoding (Sennrich et al., 2016).
#include <algorithm>
#include <numeric>
#include <queue>

#include "models.h"

namespace rt::tokenizers {
namespace {

class Bpe {
 public:
  Bpe(const Json& model, TokenIds vocabulary, const Fallback& fallback, std::set<int64_t> special);

  void operator()(const std::string& word, Ids& ids) const;

 private:
  struct Merge {
    int64_t rank, result;
  };

  static int64_t key_of(int64_t left, int64_t right) { return left << 32 | right; }
  void read_merges(const Json& merges);
  Ids symbols_of(std::string_view word) const;
  // Merges adjacent symbols, lowest rank first, until no merge applies.
  Ids merge(Ids symbols) const;

  TokenIds ids_;
  Fallback fallback_;
  std::set<int64_t> special_;
  std::string prefix_, suffix_;
  bool fuses_unknown_, takes_whole_words_;
  std::unordered_map<int64_t, Merge> merges_;
};

Bpe::Bpe(const Json& model, TokenIds vocabulary, const Fallback& fallback,
         std::set<int64_t> special)
    : ids_(std::move(vocabulary)),
      fallback_(fallback),
      special_(std::move(special)),
      prefix_(text_or_empty(model, "continuing_subword_prefix")),
      suffix_(text_or_empty(model, "end_of_word_suffix")),
      fuses_unknown_(model.value("fuse_unk", false)),
      takes_whole_words_(model.value("ignore_merges", false)) {
  // Byte fallback also spells these out, for each character.
  if (prefix_.size() + suffix_.size() > 64)
    rt::refuse("its continuing_subword_prefix and end_of_word_suffix have over 64 bytes");
  read_merges(model.at("merges"));
}

// A merge is "a b" or ["a", "b"].
void Bpe::read_merges(const Json& merges) {
  merges_.reserve(merges.size());
  int64_t rank = 0;
  for (const Json& merge : merges) {
    const std::string both = merge.is_string() ? merge : merge.at(0);
    const size_t space = merge.is_string() ? both.find(' ') : both.size();
    if (space == std::string::npos) rt::refuse("got the merge ", merge, ", expected two tokens");
    const std::string left = both.substr(0, space);
    const std::string right =
        merge.is_string() ? both.substr(space + 1) : merge.at(1).get<std::string>();
    const auto id = [&](const std::string& token) {
      const auto found = ids_.find(token);
      if (found == ids_.end())
        rt::refuse("its merge ", merge, " needs a token that is not in its vocabulary");
      return found->second;
    };
    const std::string joined = left + right.substr(std::min(prefix_.size(), right.size()));
    merges_[key_of(id(left), id(right))] = {rank++, id(joined)};
  }
}

void Bpe::operator()(const std::string& word, Ids& ids) const {
  const auto whole = takes_whole_words_ ? ids_.find(word) : ids_.end();
  if (whole != ids_.end() && !special_.contains(whole->second)) return ids.push_back(whole->second);
  std::ranges::copy(merge(symbols_of(word)), std::back_inserter(ids));
}

Ids Bpe::symbols_of(std::string_view word) const {
  Ids symbols;
  // The tokenizers library holds an unknown token back, even past the bytes of later characters.
  std::optional<int64_t> held;
  const auto release = [&] {
    if (held) symbols.push_back(*std::exchange(held, std::nullopt));
  };
  for (size_t at = 0; at < word.size();) {
    const std::string_view character = first_character(word.substr(at));
    std::string symbol = at > 0 ? prefix_ : "";
    symbol += character;
    at += character.size();
    if (at == word.size()) symbol += suffix_;
    if (const auto found = ids_.find(symbol); found != ids_.end()) {
      release();
      symbols.push_back(found->second);
    } else if (!fallback_.add_bytes(symbol, symbols) && fallback_.names_unknown()) {
      if (!fuses_unknown_) release();
      held = fallback_.unknown_id(character);
    }
  }
  release();
  return symbols;
}

Ids Bpe::merge(Ids symbols) const {
  constexpr int64_t kGone = -1;
  const int64_t count = std::ssize(symbols);
  std::vector<int64_t> previous(count), next(count);
  std::iota(previous.begin(), previous.end(), -1);
  std::iota(next.begin(), next.end(), 1);
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || symbols[left] == kGone || next[left] == count) return nullptr;
    const auto found = merges_.find(key_of(symbols[left], symbols[next[left]]));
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

}  // namespace

WordEncoder bpe_of(const Json& model, TokenIds vocabulary, const Fallback& fallback,
                   const std::set<int64_t>& special) {
  check_keys(model, "its model",
             {"type", "vocab", "merges", "dropout", "unk_token", "fuse_unk", "byte_fallback",
              "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix"});
  if (const Json dropout = model.value("dropout", Json()); !dropout.is_null() && dropout != 0)
    rt::refuse("its BPE has dropout = ", dropout, ", which is not supported; set it to null");
  return Bpe(model, std::move(vocabulary), fallback, special);
}

}  // namespace rt::tokenizers
