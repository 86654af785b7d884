#include "head.h"

#include <algorithm>
#include <cmath>

namespace esm2 {

using rt::Init;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

rt::Norm add_norm(rt::Model& model, const Config& config, const std::string& prefix) {
  return {model.add_parameter({prefix + ".weight", {config.hidden_size}, Init::constant(1)}),
          model.add_parameter({prefix + ".bias", {config.hidden_size}}), config.layer_norm_eps};
}

rt::Linear add_linear(rt::Model& model, const Config& config, const std::string& prefix,
                      int64_t out, int64_t in, const std::vector<rt_segment>& split) {
  const bool splits_output = !split.empty() && split[0].dimension == 0;
  return {model.add_parameter(
              {prefix + ".weight", {out, in}, Init::normal(config.initializer_range), split}),
          model.add_parameter(
              {prefix + ".bias", {out}, {}, splits_output ? split : std::vector<rt_segment>()})};
}

Head::Head(rt::Model& model, const Config& config, const Task& task, rt_dimension length)
    : config_(config),
      task_(task),
      loss_(model.add_term(task.name(), task.has_head() ? 0 : RT_TERM_CROSS_ENTROPY)) {
  if (task.kind == Task::kSequenceRegression) {
    labels_ = model.add_field({"labels", RT_FLOAT32, {{nullptr, width()}}});
    rank_metrics_.emplace(model, task.labels);
  } else {
    labels_ = model.add_field({"labels",
                               RT_INT64,
                               {task.is_per_sequence() ? rt_dimension{nullptr, 1} : length},
                               width(),
                               RT_FIELD_LABELS});
    if (task.has_head()) class_metrics_.emplace(model, width());
  }
  if (!task.has_head()) return;
  std::string lines;
  for (const std::string& label : task.labels) lines += label + '\n';
  model.add_property("labels.names", lines);
  model.add_property("labels.kind", task.label_kind());
  model.add_property("lora.task_type", task.is_per_sequence() ? "SEQ_CLS" : "TOKEN_CLS");
  model.add_property("lora.head", name());
  model.add_export_file(kLabelFile, task.label_keys().dump(2) + '\n');
}

std::vector<rt::Parameter> Head::add_layers(rt::Model& model, rt::Parameter table) {
  const int64_t hidden = config_.hidden_size;
  const rt::Parameter first = model.next_parameter();
  if (task_.kind != Task::kTokenClassification)
    dense_ = add_linear(model, config_, rt::text(name(), ".dense"), hidden, hidden);
  if (task_.has_head()) {
    output_ = add_linear(model, config_, task_.is_per_sequence() ? "classifier.out_proj" : name(),
                         width(), hidden);
    if (!task_.loads_head)
      model.add_source({name(), "", std::nullopt, model.parameters_since(first)});
    return model.parameters_since(first);
  }
  norm_ = add_norm(model, config_, "lm_head.layer_norm");
  output_ = {table,
             model.add_parameter({"lm_head.bias", {width()}, {}, {{0, "vocab", width(), 1}}})};
  std::vector<rt::Parameter> parameters = model.parameters_since(first);
  parameters.push_back(table);
  return parameters;
}

double Head::flops_per_row() const {
  return static_cast<double>(2 * config_.hidden_size *
                             ((dense_.weight ? config_.hidden_size : 0) + width()));
}

int64_t Head::scored_rows(const rt::SampleView& sample) const {
  if (rank_metrics_) return 1;
  const std::span labels = rt::elements<int64_t>(sample[labels_]);
  return std::ssize(labels) - std::ranges::count(labels, RT_IGNORED_LABEL);
}

int64_t Head::loss_terms(const rt::SampleView& sample) const {
  if (!rank_metrics_) return scored_rows(sample);
  for (const float label : rt::elements<float>(sample[labels_])) {
    if (!std::isfinite(label)) rt::refuse("labels holds ", label, ", expected finite numbers");
  }
  return width();
}

// A sequence's head reads only <cls>, the first token.
std::vector<uint8_t> Head::scored(const Pass& pass, const std::vector<int64_t>& lengths) const {
  std::vector<uint8_t> marks;
  const rt::BatchField labels = pass[labels_];
  if (rank_metrics_) {
    marks.assign(lengths.size(), 1);
  } else {
    for (const int64_t label : labels.values<int64_t>())
      marks.push_back(label != RT_IGNORED_LABEL ? 1 : 0);
  }
  if (!task_.is_per_sequence()) return marks;
  std::vector<uint8_t> by_token;
  for (size_t sample = 0; sample < lengths.size(); ++sample) {
    by_token.push_back(marks[sample]);
    by_token.insert(by_token.end(), lengths[sample] - 1, 0);
  }
  return by_token;
}

Tensor Head::features(const Stream& rows, const Tensor& x) const {
  if (!task_.has_head())
    return rt::norm(rows, rt::activation(rows, RT_GELU, rt::linear(rows, x, dense_)), norm_);
  const double dropout = config_.hidden_dropout_prob;
  Tensor dropped = rt::dropout(rows, "input", x, dropout);
  if (!task_.is_per_sequence()) return dropped;
  return rt::dropout(rows, "hidden", rt::op<"tanh">()(rt::linear(rows, dropped, dense_)), dropout);
}

Tensor Head::outputs(const Stream& rows, const Tensor& x) const {
  return rt::to(rt::linear(rows, features(rows, x), output_), RT_FLOAT32);
}

void Head::add_loss(const Pass& pass, const Stream& rows, const Tensor& x) const {
  if (rank_metrics_) {
    const Tensor labels =
        rows.take(rt::reshape(pass[labels_].tensor(), {pass.sample_count(), width()}));
    const Tensor predictions = outputs(rows, x), error = predictions - labels;
    pass.add_loss(loss_, rows, rt::sum(error * error, 1));
    return rank_metrics_->add(pass, rows, predictions, labels);
  }
  std::vector<int64_t> kept;
  std::ranges::remove_copy(pass[labels_].values<int64_t>(), std::back_inserter(kept),
                           RT_IGNORED_LABEL);
  const Tensor whole_labels = Tensor::of(kept, {std::ssize(kept)});
  if (!class_metrics_)
    return rt::add_cross_entropy(loss_, rows, features(rows, x), output_, whole_labels);
  const Tensor logits = outputs(rows, x), labels = rows.take(whole_labels);
  constexpr int kNoReduction = 0;
  pass.add_loss(loss_, rows,
                rt::op<"cross_entropy_loss">()(logits, labels, rt::None(), kNoReduction));
  class_metrics_->add(pass, rows, logits, labels);
}

}  // namespace esm2
