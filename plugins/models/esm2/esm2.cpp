// ESM-2 (Lin et al., 2023), a masked protein language model. Parameters have transformers' names.
#include <runtime/model.hpp>

#include <algorithm>
#include <tuple>

#include "config.h"
#include "import.h"

namespace esm2 {
namespace {

using rt::Init;
using rt::Linear;
using rt::Norm;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

// This fraction of tokens was not <mask> in pre-training: 1 - 15% x 80%.
constexpr float kTrainedKeepRate = 0.88F;

struct Block {
  Norm attention_norm;
  Linear query, key, value, output;
  Norm mlp_norm;
  Linear up, down;
};

struct Head {
  Norm encoder_norm;
  Linear dense;
  Norm norm;
  Linear decoder;
};

class Esm2 : public rt::Model {
 public:
  static constexpr const char* name = "esm2";
  static constexpr const char* summary = "ESM-2, the masked protein language model";
  static std::vector<rt::Option> options() { return Config::options(); }

  Esm2(const rt::Options& options, rt_blueprint* blueprint) : Model(blueprint), config_(options) {
    const rt_dimension length{"length", 1024};
    input_ids_ = add_field({"input_ids", RT_INT64, {length}, config_.vocab_size});
    labels_ = add_field({"labels", RT_INT64, {length}, config_.vocab_size, RT_FIELD_LABELS});
    loss_ = add_term("masked_lm", RT_TERM_CROSS_ENTROPY);
    add_property("vocabulary", config_.vocabulary());
    for (const auto& [file, contents] : config_.export_files())
      add_export_file(file.c_str(), contents);

    add_embedding();
    for (int64_t layer = 0; layer < config_.num_hidden_layers; ++layer) add_block(layer);
    add_head();
    if (const auto source = options.find<std::string>("from")) {
      for (const auto& [tensor, shape] : carried_tensors(config_, *source))
        add_parameter({.name = tensor, .shape = shape, .flags = RT_PARAMETER_FROZEN});
    }
  }

  rt::Counts count(const rt::SampleView& sample) const {
    const std::span labels = rt::elements<int64_t>(sample[labels_]);
    return {std::ssize(labels),
            {std::ssize(labels) - std::ranges::count(labels, RT_IGNORED_LABEL)}};
  }

  // In the last block, tokens with no label get only their keys and values.
  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const {
    const auto labelled = static_cast<double>(count(sample).terms[0]);
    const double key_share =
        static_cast<double>(config_.hidden_size) /
        static_cast<double>(2 * config_.hidden_size + config_.intermediate_size);
    rt_unit_work& last = units[config_.num_hidden_layers];
    last = {labelled + (last.rows - labelled) * key_share, labelled * last.rows};
    units.back().rows = labelled;
  }

  Tensor import_parameter(const rt::Archive& archive, rt::Parameter parameter) const {
    return import_tensor(archive, config_, declaration(parameter).name);
  }
  static bool ignores_stored(std::string_view stored_name) { return is_unused(stored_name); }

 private:
  // ---- The forward pass ----

  Stream tokens(const Pass& pass) const { return pass.stream("tokens", pass[input_ids_].sizes()); }

  // In the last block, tokens with no label reach the loss only as keys and values.
  Stream labelled_tokens(const Pass& pass) const {
    const rt::BatchField labels = pass[labels_];
    std::vector<uint8_t> keep;
    for (const int64_t label : labels.values<int64_t>())
      keep.push_back(label != RT_IGNORED_LABEL ? 1 : 0);
    return tokens(pass).select("labelled tokens", keep);
  }

  void embed(const Pass& pass) const {
    const Stream rows = tokens(pass);
    const rt::BatchField ids = pass[input_ids_];
    Tensor x = rt::embedding(rows, ids.tensor(), table_, config_.pad_token_id);  // [rows, width]
    if (config_.token_dropout) x = rt::to(x * rows.take(token_dropout_scales(ids)), x.dtype());
    pass.write("x", x);

    const Tensor positions = rt::arange(rows.info().longest_sample, RT_FLOAT32);
    const Tensor angles = rt::outer(positions, pass[frequencies_]);  // [positions, head size / 2]
    pass.write("cos", rt::cos(angles));
    pass.write("sin", rt::sin(angles));
  }

  // Returns [whole rows, 1] scales: zero at <mask>, and elsewhere the factor that compensates for
  // that protein's masked tokens.
  Tensor token_dropout_scales(const rt::BatchField& ids) const {
    std::span<const int64_t> remaining = ids.values<int64_t>();
    std::vector<float> scales;
    for (const int64_t length : ids.sizes()) {
      const std::span<const int64_t> protein = remaining.first(length);
      const int64_t kept = length - std::ranges::count(protein, config_.mask_token_id);
      const float scale = kTrainedKeepRate * static_cast<float>(length) /
                          static_cast<float>(std::max<int64_t>(kept, 1));
      for (const int64_t id : protein) scales.push_back(id == config_.mask_token_id ? 0 : scale);
      remaining = remaining.subspan(length);
    }
    return Tensor::of(scales, {std::ssize(scales), 1});
  }

  void run_block(const Pass& pass, const Block& block, bool is_last) const {
    const Stream all = tokens(pass), rows = is_last ? labelled_tokens(pass) : all;
    const double dropout = config_.hidden_dropout_prob;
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
                             {.head_size = config_.head_size(),
                              .cos = pass.read("cos"),
                              .sin = pass.read("sin"),
                              .key_rows = all});
    y = rt::dropout(rows, "attention", rt::linear(rows, y, block.output), dropout);

    const auto [normed, residual] = rt::add_norm(rows, y, x, block.mlp_norm);
    y = rt::activation(rows, RT_GELU, rt::linear(rows, normed, block.up));  // [rows, MLP width]
    y = rt::dropout(rows, "mlp", rt::linear(rows, y, block.down), dropout);
    pass.write("x", residual + y);
  }

  void predict(const Pass& pass, const Head& head) const {
    const Stream rows = labelled_tokens(pass);
    std::vector<int64_t> labels;
    std::ranges::remove_copy(pass[labels_].values<int64_t>(), std::back_inserter(labels),
                             RT_IGNORED_LABEL);
    Tensor x = rt::norm(rows, pass.read("x"), head.encoder_norm);
    x = rt::norm(rows, rt::activation(rows, RT_GELU, rt::linear(rows, x, head.dense)), head.norm);
    rt::add_cross_entropy(loss_, rows, x, head.decoder, Tensor::of(labels, {std::ssize(labels)}));
  }

  // ---- Declarations ----

  static std::string layer_name(int64_t layer) { return rt::text("esm.encoder.layer.", layer); }

  Norm add_norm(const std::string& prefix) {
    return {add_parameter({prefix + ".weight", {config_.hidden_size}, Init::constant(1)}),
            add_parameter({prefix + ".bias", {config_.hidden_size}}), config_.layer_norm_eps};
  }

  // `split` is the axis of the [out, in] weight that strategies may split, if any.
  Linear add_linear(const std::string& prefix, int64_t out, int64_t in,
                    const std::vector<rt_segment>& split = {}) {
    const bool splits_output = !split.empty() && split[0].dimension == 0;
    return {add_parameter(
                {prefix + ".weight", {out, in}, Init::normal(config_.initializer_range), split}),
            add_parameter(
                {prefix + ".bias", {out}, {}, splits_output ? split : std::vector<rt_segment>()})};
  }

  rt_segment vocabulary_axis() const { return {0, "vocab", config_.vocab_size, 1}; }

  void add_embedding() {
    table_ = add_parameter({.name = "esm.embeddings.word_embeddings.weight",
                            .shape = {config_.vocab_size, config_.hidden_size},
                            .init = Init::normal(config_.initializer_range),
                            .segments = {vocabulary_axis()},
                            .zero_row = config_.pad_token_id});
    // The published files repeat the frequencies in every layer.
    std::vector<std::string> copies(config_.num_hidden_layers);
    for (int64_t layer = 0; layer < config_.num_hidden_layers; ++layer) {
      copies[layer] = layer_name(layer) + ".attention.self.rotary_embeddings.inv_freq";
    }
    frequencies_ = add_parameter({.name = "esm.rotary_embeddings.inv_freq",
                                  .shape = {config_.head_size() / 2},
                                  .init = Init::of(rotary_frequencies(config_)),
                                  .flags = RT_PARAMETER_FROZEN | RT_PARAMETER_FLOAT32,
                                  .export_names = copies});
    add_unit({.name = "esm.embeddings",
              .parameters = {table_, frequencies_},
              .writes = {"x", "cos", "sin"}},
             [this](const Pass& pass) { embed(pass); });
  }

  void add_block(int64_t layer) {
    const std::string prefix = layer_name(layer);
    const bool is_last = layer + 1 == config_.num_hidden_layers;
    const int64_t width = config_.hidden_size, inner = config_.intermediate_size;
    const auto heads = [&](int32_t axis) {
      return rt_segment{axis, "heads", width, config_.head_size()};
    };
    const auto mlp = [&](int32_t axis) { return rt_segment{axis, "mlp", inner, 1}; };
    const rt::Parameter first = next_parameter();
    const Block block{add_norm(prefix + ".attention.LayerNorm"),
                      add_linear(prefix + ".attention.self.query", width, width, {heads(0)}),
                      add_linear(prefix + ".attention.self.key", width, width, {heads(0)}),
                      add_linear(prefix + ".attention.self.value", width, width, {heads(0)}),
                      add_linear(prefix + ".attention.output.dense", width, width, {heads(1)}),
                      add_norm(prefix + ".LayerNorm"),
                      add_linear(prefix + ".intermediate.dense", inner, width, {mlp(0)}),
                      add_linear(prefix + ".output.dense", width, inner, {mlp(1)})};
    add_unit({.name = prefix,
              .parameters = parameters_since(first),
              .reads = {"x", "cos", "sin"},
              .writes = {"x"},
              .flops_per_token = static_cast<double>(2 * width * (4 * width + 2 * inner)),
              .flops_per_token_pair = static_cast<double>(4 * width),
              .flags = RT_UNIT_BLOCK},
             [this, block, is_last](const Pass& pass) { run_block(pass, block, is_last); });
  }

  void add_head() {
    const int64_t width = config_.hidden_size;
    const rt::Parameter first = next_parameter();
    const Head head{
        add_norm("esm.encoder.emb_layer_norm_after"),
        add_linear("lm_head.dense", width, width),
        add_norm("lm_head.layer_norm"),
        {table_, add_parameter({"lm_head.bias", {config_.vocab_size}, {}, {vocabulary_axis()}})}};
    std::vector<rt::Parameter> parameters = parameters_since(first);
    parameters.push_back(table_);
    add_unit({.name = "lm_head",
              .parameters = parameters,
              .reads = {"x"},
              .flops_per_token = static_cast<double>(2 * width * (width + config_.vocab_size))},
             [this, head](const Pass& pass) { predict(pass, head); });
  }

  Config config_;
  rt::Field input_ids_, labels_;
  rt::Term loss_;
  rt::Parameter table_, frequencies_;
};

}  // namespace
}  // namespace esm2

RT_MODEL_PLUGIN(esm2::Esm2)
