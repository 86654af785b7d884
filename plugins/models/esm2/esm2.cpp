#include "esm2.h"

#include <algorithm>
#include <tuple>

#include "import.h"
#include "predict/predictor.h"

namespace esm2 {
namespace {

using rt::Init;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

// This fraction of tokens was not <mask> in pre-training: 1 - 15% x 80%.
constexpr float kTrainedKeepRate = 0.88F;
constexpr rt_dimension kLength{"length", 1024};

std::string layer_name(int64_t layer) {
  return rt::text("esm.encoder.layer.", layer);
}

}  // namespace

std::vector<rt::Option> Esm2::options() {
  std::vector<rt::Option> all = Task::options();
  std::ranges::copy(Config::options(), std::back_inserter(all));
  return all;
}

Esm2::Esm2(const rt::Options& options, rt_blueprint* blueprint)
    : Model(blueprint),
      config(options),
      objective(options, config.published, *this),
      input_ids_(add_field({"input_ids", RT_INT64, {kLength}, config.vocab_size})),
      head_(*this, config, objective, kLength) {
  if (task() == "predict") wanted_ = add_field({"wanted", RT_INT64, {kLength}});
  add_property("vocabulary", config.vocabulary());
  for (const auto& [file, contents] : config.export_files(objective))
    add_export_file(file.c_str(), contents);

  add_embedding();
  for (int64_t layer = 0; layer < config.num_hidden_layers; ++layer) add_block(layer);
  add_head();
  if (const auto source = options.find<std::string>("from")) {
    for (const auto& [tensor, shape] : carried_tensors(config, *source))
      add_parameter({.name = tensor, .shape = shape, .flags = RT_PARAMETER_FROZEN});
  }
}

rt::Counts Esm2::count(const rt::SampleView& sample) const {
  const int64_t length = rt::element_count(sample[input_ids_]);
  if (length == 0 && objective.is_per_sequence())
    rt::refuse("input_ids is empty, expected at least <cls>");
  return {length, {head_.loss_terms(sample)}};
}

// In the last block, tokens that are not scored get only their keys and values.
void Esm2::count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const {
  const auto scored = static_cast<double>(head_.scored_rows(sample));
  const double key_share = static_cast<double>(config.hidden_size) /
                           static_cast<double>(2 * config.hidden_size + config.intermediate_size);
  rt_unit_work& last = units[config.num_hidden_layers];
  last = {scored + (last.rows - scored) * key_share, scored * last.rows};
  units.back().rows = scored;
}

Tensor Esm2::import_parameter(const rt::Archive& archive, rt::Parameter parameter) const {
  return import_tensor(archive, config, declaration(parameter).name);
}

// A head for another task, or for other labels, is left behind.
bool Esm2::ignores_stored(std::string_view stored_name) const {
  return is_unused(stored_name) ||
         (objective.has_head() &&
          (stored_name.starts_with("lm_head.") ||
           (!objective.loads_head && stored_name.starts_with("classifier."))));
}

// ---- The forward pass ----

Stream Esm2::tokens(const Pass& pass) const {
  return pass.stream("tokens", pass[input_ids_].sizes());
}

Stream Esm2::scored_tokens(const Pass& pass) const {
  if (!wanted_)
    return tokens(pass).select("labelled tokens", head_.scored(pass, pass[input_ids_].sizes()));
  const std::span wanted = pass[*wanted_].values<int64_t>();
  return tokens(pass).select("wanted tokens", {wanted.begin(), wanted.end()});
}

void Esm2::embed(const Pass& pass) const {
  const Stream rows = tokens(pass);
  const rt::BatchField ids = pass[input_ids_];
  Tensor x = rt::embedding(rows, ids.tensor(), table_, config.pad_token_id);  // [rows, width]
  if (config.token_dropout) x = rt::to(x * rows.take(token_dropout_scales(ids)), x.dtype());
  pass.write("x", x);

  const Tensor positions = rt::arange(rows.info().longest_sample, RT_FLOAT32);
  const Tensor angles = rt::outer(positions, pass[frequencies_]);  // [positions, head size / 2]
  pass.write("cos", rt::cos(angles));
  pass.write("sin", rt::sin(angles));
}

// Returns [whole rows, 1] scales: zero at <mask>, and elsewhere the factor that compensates for
// that protein's masked tokens.
Tensor Esm2::token_dropout_scales(const rt::BatchField& ids) const {
  std::span<const int64_t> remaining = ids.values<int64_t>();
  std::vector<float> scales;
  for (const int64_t length : ids.sizes()) {
    const std::span<const int64_t> protein = remaining.first(length);
    const int64_t kept = length - std::ranges::count(protein, config.mask_token_id);
    const float scale = kTrainedKeepRate * static_cast<float>(length) /
                        static_cast<float>(std::max<int64_t>(kept, 1));
    for (const int64_t id : protein) scales.push_back(id == config.mask_token_id ? 0 : scale);
    remaining = remaining.subspan(length);
  }
  return Tensor::of(scales, {std::ssize(scales), 1});
}

void Esm2::run_block(const Pass& pass, const Block& block, bool is_last) const {
  const Stream all = tokens(pass), rows = is_last ? scored_tokens(pass) : all;
  const double dropout = config.hidden_dropout_prob;
  auto [input, x] = rt::add_norm(all, pass.read("x"), {}, block.attention_norm);
  Tensor q, k, v;
  if (is_last) {
    x = rows.filter(x);
    q = rt::linear(rows, rows.filter(input), block.query);
    std::tie(k, v) = std::tuple_cat(rt::linear(all, input, {block.key, block.value}));
  } else {
    std::tie(q, k, v) = std::tuple_cat(
        rt::linear(all, input, {block.query, block.key, block.value}, rt::Outputs::kJoined));
  }
  Tensor y = rt::attention(rows, q, k, v,
                           {.head_size = config.head_size(),
                            .cos = pass.read("cos"),
                            .sin = pass.read("sin"),
                            .key_rows = all});
  y = rt::dropout(rows, "attention", rt::linear(rows, y, block.output), dropout);

  const auto [normed, residual] = rt::add_norm(rows, y, x, block.mlp_norm);
  y = rt::activation(rows, RT_GELU, rt::linear(rows, normed, block.up));  // [rows, MLP width]
  y = rt::dropout(rows, "mlp", rt::linear(rows, y, block.down), dropout);
  pass.write("x", residual + y);
}

Tensor Esm2::hidden_states(const Pass& pass) const {
  return rt::norm(scored_tokens(pass), pass.read("x"), final_norm_);
}

// ---- Declarations ----

void Esm2::add_embedding() {
  table_ = add_parameter({.name = "esm.embeddings.word_embeddings.weight",
                          .shape = {config.vocab_size, config.hidden_size},
                          .init = Init::normal(config.initializer_range),
                          .segments = {{0, "vocab", config.vocab_size, 1}},
                          .zero_row = config.pad_token_id});
  // The published files repeat the frequencies in every layer.
  std::vector<std::string> copies(config.num_hidden_layers);
  for (int64_t layer = 0; layer < config.num_hidden_layers; ++layer) {
    copies[layer] = layer_name(layer) + ".attention.self.rotary_embeddings.inv_freq";
  }
  frequencies_ = add_parameter({.name = "esm.rotary_embeddings.inv_freq",
                                .shape = {config.head_size() / 2},
                                .init = Init::of(rotary_frequencies(config)),
                                .flags = RT_PARAMETER_FROZEN | RT_PARAMETER_FLOAT32,
                                .export_names = copies});
  add_unit({.name = "esm.embeddings",
            .parameters = {table_, frequencies_},
            .writes = {"x", "cos", "sin"}},
           [this](const Pass& pass) { embed(pass); });
}

void Esm2::add_block(int64_t layer) {
  const std::string prefix = layer_name(layer);
  const bool is_last = layer + 1 == config.num_hidden_layers;
  const int64_t width = config.hidden_size, inner = config.intermediate_size;
  const auto heads = [&](int32_t axis) {
    return std::vector<rt_segment>{{axis, "heads", width, config.head_size()}};
  };
  const auto mlp = [&](int32_t axis) { return std::vector<rt_segment>{{axis, "mlp", inner, 1}}; };
  const auto linear = std::bind_front(add_linear, std::ref(*this), std::cref(config));
  const rt::Parameter first = next_parameter();
  const Block block{add_norm(*this, config, prefix + ".attention.LayerNorm"),
                    linear(prefix + ".attention.self.query", width, width, heads(0)),
                    linear(prefix + ".attention.self.key", width, width, heads(0)),
                    linear(prefix + ".attention.self.value", width, width, heads(0)),
                    linear(prefix + ".attention.output.dense", width, width, heads(1)),
                    add_norm(*this, config, prefix + ".LayerNorm"),
                    linear(prefix + ".intermediate.dense", inner, width, mlp(0)),
                    linear(prefix + ".output.dense", width, inner, mlp(1))};
  add_unit({.name = prefix,
            .parameters = parameters_since(first),
            .reads = {"x", "cos", "sin"},
            .writes = {"x"},
            .flops_per_token = static_cast<double>(2 * width * (4 * width + 2 * inner)),
            .flops_per_token_pair = static_cast<double>(4 * width),
            .flags = RT_UNIT_BLOCK},
           [this, block, is_last](const Pass& pass) { run_block(pass, block, is_last); });
}

void Esm2::add_head() {
  final_norm_ = add_norm(*this, config, "esm.encoder.emb_layer_norm_after");
  std::vector<rt::Parameter> parameters{final_norm_.weight, final_norm_.bias};
  std::ranges::copy(head_.add_layers(*this, table_), std::back_inserter(parameters));
  add_unit(
      {.name = head_.name(),
       .parameters = parameters,
       .reads = {"x"},
       .flops_per_token = head_.flops_per_row()},
      [this](const Pass& pass) { head_.add_loss(pass, scored_tokens(pass), hidden_states(pass)); });
}

}  // namespace esm2

RT_MODEL_PLUGIN(esm2::Esm2)
