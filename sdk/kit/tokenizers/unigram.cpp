// The unigram language model (Kudo, 2018), which picks the tokens with the highest total score.
#include <algorithm>

#include "models.h"

namespace rt::tokenizers {
namespace {

// An unknown character scores this much less than the rarest token, as in SentencePiece.
constexpr double kUnknownPenalty = 10;

class Unigram {
 public:
  Unigram(const Json& model, const TokenIds& tokens, const Fallback& fallback)
      : trie_(tokens), fallback_(fallback) {
    for (const Json& entry : model.at("vocab").get_ref<const Json::array_t&>())
      scores_.push_back(entry.at(1));
    if (scores_.empty()) rt::refuse("its vocabulary is empty");
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  }

  void operator()(std::string_view word, Ids& ids) const {
    const std::vector<Trie::Match> path = best_path(word);
    const auto is_unknown = [&](int64_t id) { return id < 0 || fallback_.is_unknown(id); };
    for (auto step = path.begin(); step != path.end();) {
      size_t size = 0;
      if (!is_unknown(step->id)) {
        ids.push_back(step->id);
        size = step++->size;
      } else {
        for (; step != path.end() && is_unknown(step->id); ++step) size += step->size;
        add_unknown(word.substr(0, size), ids);
      }
      word.remove_prefix(size);
    }
  }

 private:
  // Runs the Viterbi algorithm. An unknown character has a negative id.
  std::vector<Trie::Match> best_path(std::string_view word) const {
    std::vector<Trie::Match> last(word.size() + 1);  // the best path's last token, by its end
    std::vector<double> totals(word.size() + 1);
    for (size_t start = 0; start < word.size();) {
      const auto offer = [&](Trie::Match token) {
        const double total = totals[start] + (token.id < 0 ? unknown_score_ : scores_[token.id]);
        const size_t end = start + token.size;
        if (last[end].size > 0 && total <= totals[end]) return;
        last[end] = token;
        totals[end] = total;
      };
      const size_t character = first_character(word.substr(start)).size();
      bool is_known = false;
      trie_.for_each_prefix(word.substr(start), [&](Trie::Match token) {
        is_known = is_known || token.size == character;
        offer(token);
      });
      if (!is_known) offer({character});
      start += character;
    }
    std::vector<Trie::Match> path;
    for (size_t end = word.size(); end > 0; end -= last[end].size) path.push_back(last[end]);
    std::ranges::reverse(path);
    return path;
  }

  // A run of unknown characters becomes one token, or one for each byte.
  void add_unknown(std::string_view run, Ids& ids) const {
    if (const Trie::Match whole = trie_.longest_prefix(run); whole.size == run.size()) {
      ids.push_back(whole.id);
    } else if (!fallback_.add_bytes(run, ids)) {
      ids.push_back(fallback_.unknown_id(run));
    }
  }

  Trie trie_;
  Fallback fallback_;
  std::vector<double> scores_;
  double unknown_score_ = 0;
};

}  // namespace

WordEncoder unigram_of(const Json& model, const TokenIds& tokens, const Fallback& fallback) {
  check_keys(model, "its model", {"type", "vocab", "unk_id", "byte_fallback"});
  return Unigram(model, tokens, fallback);
}

}  // namespace rt::tokenizers
