#include "language/model.h"

#include <algorithm>

#include "keys/keys.h"

namespace language {
namespace {

using rt::Option;
using rt::Tensor;

constexpr int64_t kTypicalLength = 1024;

// A sample's first label has nothing before it to predict it.
int64_t count_answers(std::span<const int64_t> labels) {
  return labels.empty() ? 0 : std::ranges::count_if(labels.subspan(1), [](int64_t label) {
    return label != RT_IGNORED_LABEL;
  });
}

}  // namespace

// ---- Declarations ----

std::vector<Option> Model::options() {
  return {
      Option::path("tokenizer", "A folder with tokenizer.json. Default: model.from")
          .or_hub_tokenizer(),
      Option::boolean("loss_per_token",
                      "Average the loss over answer tokens. If false, weight each sample equally")
          .defaults_to("true"),
      Option::real("z_loss_coeff",
                   "The weight of the z-loss, the mean squared log-sum-exp of the logits")
          .defaults_to("0.0")
          .at_least(0),
      Option::string("chat_format", "A built-in format that replaces the model's chat template")
          .one_of("chatml|llama3|mistral|vicuna|plain|raw"),
      Option::string("system_prompt", "The system prompt for conversations that have none"),
      keys::harmless_keys(),
  };
}

Model::Model(const char* plugin, const rt::Options& options, rt_blueprint* handle)
    : rt::Model(handle),
      plugin_name(plugin),
      blueprint(handle),
      loss_per_token_(options.get<bool>("loss_per_token")),
      z_loss_coeff_(options.get<double>("z_loss_coeff")) {}

void Model::add_fields_and_terms(int64_t input_vocab_size, int64_t output_vocab_size) {
  const rt_dimension length{"length", std::min(kTypicalLength, max_length().value_or(INT64_MAX))};
  ids_ = add_field({"input_ids", RT_INT64, {length}, input_vocab_size});
  labels_ = add_field({"labels", RT_INT64, {length}, output_vocab_size, RT_FIELD_LABELS});
  add_property("input_ids.max_length", rt::text(max_length().value_or(context_length())));
  loss_ = add_term("next_token", RT_TERM_CROSS_ENTROPY);
  if (z_loss_coeff_ > 0) z_loss_ = add_term("z", 0, z_loss_coeff_);
}

void Model::describe_head(rt::Parameter weight, const std::optional<TiedHead>& tied) {
  const std::string stored = declaration(weight).name;
  add_property("output.head", stored);
  add_property("lora.task_type", "CAUSAL_LM");
  if (tied)
    add_property(("lora.tied." + stored).c_str(), rt::text(tied->name, " ", tied->loaded_name));
}

void Model::add_preparer_unit() {
  if (task() == "prepare") add_unit({"fields"}, {});
}

// ---- Training ----

rt::Counts Model::count(const rt::SampleView& sample) const {
  const int64_t length = std::ssize(rt::elements<int64_t>(sample[ids_]));
  if (const auto limit = max_length(); limit && length > *limit)
    rt::refuse("got ", length, " tokens, but the model has only ", *limit,
               " positions; shorten the samples, for example with data.max_length");
  const int64_t answers = count_answers(rt::elements<int64_t>(sample[labels_]));
  rt::Counts counts{length, {loss_per_token_ ? answers : std::min<int64_t>(answers, 1)}};
  if (z_loss_coeff_ > 0) counts.terms.push_back(count_scored(sample));
  return counts;
}

int64_t Model::count_scored(const rt::SampleView& sample) const {
  const std::span<const int64_t> labels = rt::elements<int64_t>(sample[labels_]);
  return z_loss_coeff_ > 0 ? std::max<int64_t>(std::ssize(labels) - 1, 0) : count_answers(labels);
}

Model::Scored Model::scored(const rt::Pass& pass) const {
  const rt::BatchField field = pass[labels_];
  std::span<const int64_t> rest = field.values<int64_t>();
  std::vector<uint8_t> is_scored;
  std::vector<int64_t> targets;
  std::vector<float> weights;
  for (const int64_t length : field.sizes()) {
    const std::span labels = rest.first(length);
    rest = rest.subspan(length);
    const float weight =
        loss_per_token_ ? 1 : 1 / static_cast<float>(std::max<int64_t>(count_answers(labels), 1));
    for (int64_t next = 1; next <= length; ++next) {
      const bool is_answer = next < length && labels[next] != RT_IGNORED_LABEL;
      is_scored.push_back(is_answer || (next < length && z_loss_coeff_ > 0) ? 1 : 0);
      if (is_scored.back() == 0) continue;
      targets.push_back(is_answer ? labels[next] : 0);
      weights.push_back(is_answer ? weight : 0);
    }
  }
  return {tokens(pass).select("scored", is_scored), std::move(targets), std::move(weights)};
}

void Model::add_loss(const Scored& scored, const Tensor& hidden, const rt::Linear& head,
                     double softcap) const {
  const auto& [rows, targets, weights] = scored;
  if (z_loss_coeff_ == 0)
    return rt::add_cross_entropy(loss_, rows, hidden, head, as_tensor(targets),
                                 rows.take(as_tensor(weights)), softcap);
  const Tensor parts =
      rt::linear_cross_entropy(rows, hidden, head, as_tensor(targets), /*in_parts=*/true, softcap);
  add_loss_of_parts(scored, rt::select(parts, 1, 0), rt::select(parts, 1, 1));
}

void Model::add_loss_of_logits(const Scored& scored, const Tensor& logits) const {
  const Tensor exact = rt::to(logits, RT_FLOAT32),
               targets =
                   rt::reshape(scored.rows.take(as_tensor(scored.targets)), {exact.size(0), 1});
  add_loss_of_parts(scored, rt::op<"logsumexp">()(exact, rt::Shape{1}),
                    rt::select(rt::op<"gather">()(exact, 1, targets), 1, 0));
}

void Model::add_loss_of_parts(const Scored& scored, const Tensor& log_sum,
                              const Tensor& target_logit) const {
  const rt::Stream& rows = scored.rows;
  const rt::Pass pass(rows.pass());
  pass.add_loss(loss_, rows, (log_sum - target_logit) * rows.take(as_tensor(scored.weights)));
  if (z_loss_coeff_ > 0) pass.add_loss(z_loss_, rows, log_sum * log_sum);
}

}  // namespace language
