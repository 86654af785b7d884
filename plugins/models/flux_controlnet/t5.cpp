// The encoder of T5 v1.1 (Raffel et al., 2020), with transformers' names.
#include "components/layer.h"
#include "encoders.h"
#include "keys/upstream.h"

namespace flux {
namespace {

using rt::Pass;
using rt::Stream;
using rt::Tensor;

struct T5Config {
  explicit T5Config(const keys::JsonConfig& stored) {
    static const keys::Table<T5Config> table{{
        {keys::size("vocab_size", ""), &T5Config::vocab_size},
        {keys::size("d_model", ""), &T5Config::d_model},
        {keys::size("d_kv", ""), &T5Config::d_kv},
        {keys::size("d_ff", ""), &T5Config::d_ff},
        {keys::size("num_layers", "").at_most(1 << 10), &T5Config::num_layers},
        {keys::size("num_heads", ""), &T5Config::num_heads},
        {keys::size("relative_attention_num_buckets", "").at_least(4), &T5Config::buckets},
        {keys::size("relative_attention_max_distance", ""), &T5Config::max_distance},
        {rt::Option::real("layer_norm_epsilon", "").at_least(0), &T5Config::eps},
    }};
    stored.family("model_type", {"t5"});
    // transformers derives the other two keys from the first, unless the file has them.
    const auto kind = stored.get<std::string>("feed_forward_proj", "relu");
    const auto activation =
        stored.get<std::string>("dense_act_fn", kind == "gated-gelu" ? "gelu_new" : kind);
    if (!stored.get("is_gated_act", kind.starts_with("gated-")) ||
        (activation != "gelu_new" && activation != "gelu_pytorch_tanh"))
      stored.refuse(
          "has a feed_forward_proj, is_gated_act or dense_act_fn that gives no gated tanh GELU; "
          "Flux takes T5 v1.1 or Flan-T5");
    stored.expect({{"is_decoder", false}});
    table.read(stored, *this);
    // The encoder is frozen and has no dropout, and T5's decoder is not used.
    keys::finish_transformers(
        stored,
        "dropout_rate initializer_factor n_positions num_decoder_layers scale_decoder_outputs");
    if (max_distance <= buckets / 4)
      stored.refuse("has too small a relative_attention_max_distance");
  }

  // Each direction has half of the buckets: half of those for exact distances, the rest log-spaced.
  int64_t bucket(int64_t key_minus_query) const {
    const int64_t half = buckets / 2, exact = half / 2, distance = std::abs(key_minus_query);
    const int64_t first = key_minus_query > 0 ? half : 0;
    if (distance < exact) return first + distance;
    const auto log_of = [&](int64_t x) {
      return std::log(static_cast<float>(x) / static_cast<float>(exact));
    };
    const float steps = log_of(distance) / log_of(max_distance) * static_cast<float>(half - exact);
    return first + std::min(half - 1, exact + static_cast<int64_t>(steps));
  }

  int64_t vocab_size = 32128, d_model = 512, d_kv = 64, d_ff = 2048, num_layers = 6, num_heads = 8;
  int64_t buckets = 32, max_distance = 128;
  double eps = 1e-6;
};

constexpr components::LayerNames kNames{
    "layer.0.layer_norm",          "layer.0.SelfAttention.q",     "layer.0.SelfAttention.k",
    "layer.0.SelfAttention.v",     "layer.0.SelfAttention.o",     "layer.1.layer_norm",
    "layer.1.DenseReluDense.wi_0", "layer.1.DenseReluDense.wi_1", "layer.1.DenseReluDense.wo"};

// Returns [heads, length, length].
Tensor position_bias(const T5Config& config, const Tensor& table, int64_t length) {
  std::vector<int64_t> by_offset;
  for (int64_t offset = -length; offset <= length; ++offset)
    by_offset.push_back(config.bucket(offset));
  const Tensor values = rt::index_select(table, 0, Tensor::of(by_offset, {std::ssize(by_offset)}));
  const Tensor places = rt::arange(length, RT_INT64);
  const Tensor offsets =
      places - rt::reshape(places, {length, 1}) + rt::op<"full_like">()(places, length);
  const Tensor bias =
      rt::index_select(rt::permute(values, {1, 0}), 1, rt::reshape(offsets, {length * length}));
  return rt::reshape(bias, {config.num_heads, length, length});
}

}  // namespace

rt::Field add_t5(rt::Model& model, const Config& config, const Rows& captions) {
  const keys::JsonConfig stored(config.source, "t5_from",
                                keys::folder_of(*config.t5_path) / "config.json");
  const T5Config t5(stored);
  const int64_t width = t5.d_model;
  if (width != config.base.joint_attention_dim)
    stored.refuse(rt::text("has d_model = ", width, ", but model.joint_attention_dim is ",
                           config.base.joint_attention_dim));
  const rt::Field ids = model.add_field({"t5_ids",
                                         RT_INT64,
                                         {{"caption", config.max_sequence_length}},
                                         t5.vocab_size,
                                         RT_FIELD_OPTIONAL | RT_FIELD_ALTERNATIVE,
                                         1});
  model.add_property("t5_ids.tokenizer", config.t5_tokenizer);
  model.add_property("t5_ids.length", rt::text(config.max_sequence_length));

  components::Component part(model, "text_encoder_2", components::kFrozen);
  const rt::Parameter table =
      part.add("shared.weight", {t5.vocab_size, width}, rt::Init::normal(1));
  const rt::Parameter biases =
      part.add("encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight",
               {t5.buckets, t5.num_heads}, rt::Init::constant(0));
  model.add_unit(
      {"text_encoder_2.shared", part.take_added(), {}, {"t5", "t5 bias"}}, [=](const Pass& pass) {
        const Stream rows = captions(pass);
        pass.write("t5", rt::embedding(rows, pass[ids].tensor(), table));
        pass.write("t5 bias", position_bias(t5, pass[biases], rows.info().longest_sample));
      });

  // Padding is attended to like any token, and scores are not scaled.
  for (int64_t index = 0; index < t5.num_layers; ++index) {
    const std::string name = rt::text("encoder.block.", index);
    const components::Layer layer(
        part, name, kNames,
        {width, t5.num_heads, t5.num_heads, t5.d_kv, t5.d_ff, RT_NORM_RMS, t5.eps, RT_GELU_TANH});
    model.add_unit({"text_encoder_2." + name,
                    part.take_added(),
                    {"t5", "t5 bias"},
                    {"t5"},
                    layer.flops_per_row(),
                    static_cast<double>(4 * t5.num_heads * t5.d_kv)},
                   [=](const Pass& pass) {
                     pass.write("t5", layer(captions(pass), pass.read("t5"),
                                            {.scale = 1, .bias = pass.read("t5 bias")}));
                   });
  }

  const rt::Norm norm = part.norm("encoder.final_layer_norm", RT_NORM_RMS, width, t5.eps);
  model.add_unit(
      {"text_encoder_2.final_layer_norm", part.take_added(), {"t5"}, {"t5"}},
      [=](const Pass& pass) { pass.write("t5", rt::norm(captions(pass), pass.read("t5"), norm)); });
  part.start_from("t5_from", config.t5_path);
  return ids;
}

}  // namespace flux
