// Generates with a KV cache if the graph is packed. Any other graph reads the whole sample again
// for each token, since more than attention may depend on the earlier ones.
#include "transformers.h"

namespace transformers {

class Traced::Generation : public language::Generation {
 public:
  Generation(const Traced& model, const rt::Batch& batch) : model_(model), batch_(batch) {}

  rt::Tensor first() override {
    batch_.run(0, [&](const rt::Pass& pass) {
      const rt::BatchField field = pass[model_.ids()];
      std::span<const int64_t> rest = field.values<int64_t>();
      for (const int64_t length : field.sizes()) {
        texts_.emplace_back(rest.begin(), rest.begin() + length);
        rest = rest.subspan(length);
      }
    });
    cached_.assign(texts_.size(), 0);
    std::vector<int64_t> all(texts_.size());
    std::iota(all.begin(), all.end(), 0);
    return read(all);
  }

  rt::Tensor next(const std::vector<int64_t>& samples, const std::vector<int64_t>& ids) override {
    for (size_t i = 0; i < samples.size(); ++i) texts_[samples[i]].push_back(ids[i]);
    return read(samples);
  }

 private:
  // Runs the tokens that are not cached, and returns the logits after each sample's last one.
  rt::Tensor read(const std::vector<int64_t>& samples) {
    std::vector<int64_t> lengths(texts_.size()), ids, last_rows;
    std::string stream = "rows";
    for (const int64_t sample : samples) {
      ids.insert(ids.end(), texts_[sample].begin() + cached_[sample], texts_[sample].end());
      lengths[sample] = std::ssize(texts_[sample]) - cached_[sample];
      last_rows.push_back(std::ssize(ids) - 1);
      stream += rt::text(" ", sample, ":", lengths[sample]);
    }
    const rt::Tensor id_tensor = language::as_tensor(ids);
    const Graph& graph = model_.graph_;
    rt::Tensor logits;
    for (int32_t unit = 0; unit < std::ssize(graph.units); ++unit) {
      batch_.run(unit, [&](const rt::Pass& pass) {
        Interpreter interpreter(
            graph, model_.operators_, pass,
            {pass.stream(stream.c_str(), lengths), lengths, id_tensor, cached_});
        interpreter.run();
        if (unit + 1 == std::ssize(graph.units))
          logits = logits_of(
              pass, rt::index_select(interpreter.result(), 0, language::as_tensor(last_rows)));
      });
    }
    for (const int64_t sample : samples) cached_[sample] += graph.is_packed() ? lengths[sample] : 0;
    return logits;
  }

  rt::Tensor logits_of(const rt::Pass& pass, const rt::Tensor& result) const {
    const std::optional<Head>& head = model_.graph_.head;
    if (!head) return rt::to(result, RT_FLOAT32);
    const rt::Tensor logits =
        rt::to(rt::linear(pass.samples(), model_.scaled(result), model_.head()), RT_FLOAT32);
    return head->softcap > 0 ? rt::op<"tanh">()(logits / head->softcap) * head->softcap : logits;
  }

  const Traced& model_;
  const rt::Batch& batch_;
  std::vector<std::vector<int64_t>> texts_;
  std::vector<int64_t> cached_;  // the number of each text's tokens whose keys are cached
};

std::unique_ptr<language::Generation> Traced::generate(const rt::Batch& batch) const {
  return std::make_unique<Generation>(*this, batch);
}

}  // namespace transformers
