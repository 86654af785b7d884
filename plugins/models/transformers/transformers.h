// Any causal language model of transformers, run from its traced graph.
#pragma once

#include "config.h"
#include "interpreter.h"
#include "language/model.h"

namespace transformers {

class Traced : public language::Model {
 public:
  static constexpr const char* name = "transformers";
  static constexpr const char* summary = "Any causal language model of Hugging Face transformers";
  static std::vector<rt::Option> options() { return Config::options(); }

  Traced(const rt::Options& options, rt_blueprint* handle);

  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const;
  rt::Tensor import_parameter(const rt::Archive& archive, rt::Parameter parameter) const;
  bool ignores_stored(std::string_view stored_name) const;

  int64_t context_length() const override { return graph_.context_length; }
  std::optional<int64_t> max_length() const override { return graph_.max_length; }
  bool caches_keys() const override { return graph_.is_packed(); }
  std::unique_ptr<language::Generation> generate(const rt::Batch& batch) const override;

 private:
  class Generation;

  void declare(const Weight& weight);
  void add_units();
  void add_files();
  void forward(const rt::Pass& pass) const;
  rt::Tensor scaled(const rt::Tensor& hidden) const;
  rt::Linear head() const { return {{graph_.head->weight}, {graph_.head->bias}}; }

  const Config config_;
  const Graph graph_;
  const Operators operators_;
};

}  // namespace transformers
