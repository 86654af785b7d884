// LlamaGen's class-conditional GPT (Sun et al., 2024): a Llama that predicts an image's codes, row
// by row, from one class token. Parameters have LlamaGen's names.
#include <runtime/model.hpp>

#include "tasks.h"

namespace gpt_c2i {
namespace {

using rt::Init;
using rt::Linear;
using rt::Norm;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

struct Block {
  Norm attention_norm;
  Linear query_key_value, output;
  Norm mlp_norm;
  Linear gate, up, down;
  double drop_path_rate;
};

class Gpt : public rt::Model, public Predictor {
 public:
  static constexpr const char* name = "gpt_c2i";
  static constexpr const char* summary = "LlamaGen's class-conditional image GPT";
  static std::vector<rt::Option> options() { return Config::options(); }
  using Sampler = gpt_c2i::Sampler;
  using Preparer = gpt_c2i::Preparer;

  Gpt(const rt::Options& options, rt_blueprint* blueprint) : Model(blueprint), config_(options) {
    codes_ = add_field({"codes", RT_INT64, {{nullptr, config_.block_size}}, config_.vocab_size});
    label_ = add_field({"label", RT_INT64, {{nullptr, 1}}, config_.num_classes});
    loss_ = add_term("next_code", RT_TERM_CROSS_ENTROPY);
    if (config_.downsample_size != 0)
      add_property("image_size", rt::text(config_.grid_size() * config_.downsample_size));
    add_export_file("config.json", config_.to_json());

    add_embedding();
    for (int64_t layer = 0; layer < config_.n_layer; ++layer) add_block(layer);
    add_head();
    fill_rotary_tables();
  }

  rt::Counts count(const rt::SampleView& /*sample*/) const {
    return {config_.block_size, {config_.block_size}};
  }

  Tensor import_parameter(const rt::Archive& archive, rt::Parameter parameter) const {
    return archive.read(declaration(parameter).name);
  }
  static bool ignores_stored(std::string_view stored_name) {
    return stored_name == "freqs_cis" || stored_name.find(".kv_cache.") != std::string_view::npos;
  }

  const Config& config() const override { return config_; }
  void load(const rt::Task& task) const override { task.load(0, unit_count()); }

  Tensor next_logits(const rt::Batch& batch, const Tensor& ids, bool are_classes) const override {
    int32_t unit = 0;
    batch.run(unit++, [&](const Pass& pass) {
      pass.write("x",
                 rt::embedding(tokens(pass, 1), ids, are_classes ? class_table_ : code_table_));
      if (are_classes) write_rotary_tables(pass);
    });
    for (const Block& block : blocks_)
      batch.run(unit++, [&](const Pass& pass) { run_block(pass, tokens(pass, 1), block); });
    Tensor logits;
    batch.run(unit, [&](const Pass& pass) {
      const Stream rows = tokens(pass, 1);
      logits = rt::linear(rows, rt::norm(rows, pass.read("x"), head_norm_), head_);
    });
    return rt::to(logits, RT_FLOAT32);
  }

 private:
  // ---- The forward pass ----

  static Stream tokens(const Pass& pass, int64_t length) {
    return pass.stream("tokens", std::vector(pass.sample_count(), length));
  }
  Stream tokens(const Pass& pass) const { return tokens(pass, config_.block_size); }

  // Position 0 holds the class, and position n + 1 holds code n.
  void embed(const Pass& pass) const {
    const Stream rows = tokens(pass);
    Tensor labels = pass[label_].tensor();  // [samples]
    if (pass.training()) {
      const Tensor uniforms =
          rt::reshape(rt::random(pass.samples(), "class", RT_UNIFORM, 1), labels.shape());
      labels = rt::op<"masked_fill.Scalar">()(labels, uniforms < config_.class_dropout_prob,
                                              config_.num_classes);
    }
    const Tensor classes = rows.broadcast(rt::embedding(pass.samples(), labels, class_table_));
    const Tensor codes =
        rt::embedding(rows, rt::op<"roll">()(pass[codes_].tensor(), rt::Shape{1}), code_table_);

    const int64_t count = rows.info().whole_rows;
    const Tensor positions =
        rt::op<"remainder.Scalar">()(rt::arange(count, RT_INT64), config_.block_size);
    const Tensor x = rt::where(rows.take(rt::reshape(positions, {count, 1})) < 1, classes, codes);
    pass.write("x", rt::dropout(rows, "tokens", x, config_.token_dropout_p));  // [rows, width]
    write_rotary_tables(pass);
  }

  void write_rotary_tables(const Pass& pass) const {
    const rt::Shape shape{config_.block_size, config_.head_size() / 2};
    pass.write("cos", Tensor::of(cos_, shape));
    pass.write("sin", Tensor::of(sin_, shape));
  }

  // Drops a whole branch for some samples, and scales it up for the others.
  static Tensor drop_path(const Stream& rows, const char* site, const Tensor& branch, double rate) {
    const Pass pass(rows.pass());
    if (!pass.training() || rate == 0) return branch;
    const Tensor is_kept = rt::random(pass.samples(), site, RT_UNIFORM, 1) >= rate;
    return branch * rows.broadcast(rt::to(is_kept, branch.dtype()) / (1 - rate));
  }

  void run_block(const Pass& pass, const Stream& rows, const Block& block) const {
    const auto [input, x] = rt::add_norm(rows, pass.read("x"), {}, block.attention_norm);
    const auto share = [&](int32_t part) {
      return pass.segment_size(block.query_key_value.weight, part);
    };
    const std::vector<Tensor> qkv = rt::split(rt::linear(rows, input, block.query_key_value),
                                              {share(0), share(1), share(2)}, 1);
    Tensor y = rt::attention(rows, qkv[0], qkv[1], qkv[2],
                             {.head_size = config_.head_size(),
                              .cos = pass.read("cos"),
                              .sin = pass.read("sin"),
                              .pairing = RT_ROTARY_ADJACENT,
                              .causal = true});
    y = rt::dropout(rows, "attention", rt::linear(rows, y, block.output), config_.resid_dropout_p);
    y = drop_path(rows, "attention path", y, block.drop_path_rate);

    const auto [normed, residual] = rt::add_norm(rows, y, x, block.mlp_norm);
    const auto [gate, up] = rt::linear(rows, normed, {block.gate, block.up}, rt::Outputs::kJoined);
    y = rt::linear(rows, rt::activation(rows, RT_SILU, gate, up), block.down);
    y = rt::dropout(rows, "mlp", y, config_.ffn_dropout_p);
    pass.write("x", residual + drop_path(rows, "mlp path", y, block.drop_path_rate));
  }

  void predict(const Pass& pass) const {
    const Stream rows = tokens(pass);
    const Tensor x = rt::norm(rows, pass.read("x"), head_norm_);
    rt::add_cross_entropy(loss_, rows, x, head_, pass[codes_].tensor());
  }

  // ---- Declarations ----

  // Half of a head's pairs rotate with the code's row, and half with its column. The class position
  // keeps cos = sin = 0, which zeroes its query and key. Published weights rely on that.
  void fill_rotary_tables() {
    const int64_t per_axis = config_.head_size() / 4, grid = config_.grid_size();
    cos_.resize(2 * per_axis);
    sin_.resize(2 * per_axis);
    for (int64_t code = 0; code + 1 < config_.block_size; ++code) {
      for (const int64_t place : {code / grid, code % grid}) {
        for (int64_t pair = 0; pair < per_axis; ++pair) {
          const double exponent = -static_cast<double>(pair) / static_cast<double>(per_axis);
          const double angle = static_cast<double>(place) * std::pow(config_.rope_base, exponent);
          cos_.push_back(static_cast<float>(std::cos(angle)));
          sin_.push_back(static_cast<float>(std::sin(angle)));
        }
      }
    }
  }

  Norm add_norm(const std::string& prefix) {
    return {.weight = add_parameter({prefix + ".weight", {config_.dim}, Init::constant(1)}),
            .eps = config_.norm_eps,
            .kind = RT_NORM_RMS};
  }

  rt::Parameter add_matrix(const std::string& full_name, const rt::Shape& shape,
                           const std::vector<rt_segment>& split = {}) {
    return add_parameter({full_name, shape, Init::normal(config_.initializer_range), split});
  }

  rt_segment vocabulary_axis() const { return {0, "vocab", config_.vocab_size, 1}; }

  void add_embedding() {
    class_table_ = add_matrix(
        kClassTable, {config_.num_classes + (config_.has_null_class ? 1 : 0), config_.dim});
    code_table_ =
        add_matrix("tok_embeddings.weight", {config_.vocab_size, config_.dim}, {vocabulary_axis()});
    add_unit({.name = "embeddings",
              .parameters = {class_table_, code_table_},
              .writes = {"x", "cos", "sin"}},
             [this](const Pass& pass) { embed(pass); });
  }

  void add_block(int64_t layer) {
    const std::string prefix = rt::text("layers.", layer);
    const int64_t width = config_.dim, inner = config_.feed_forward_size();
    const int64_t key_width = config_.n_kv_head * config_.head_size();
    const auto heads = [&](int32_t axis, int64_t size) {
      return rt_segment{axis, "heads", size, config_.head_size()};
    };
    const auto mlp = [&](int32_t axis) { return rt_segment{axis, "mlp", inner, 1}; };
    const double depth =
        static_cast<double>(layer) / static_cast<double>(std::max<int64_t>(config_.n_layer - 1, 1));
    const rt::Parameter first = next_parameter();
    blocks_.push_back(
        {add_norm(prefix + ".attention_norm"),
         {add_matrix(prefix + ".attention.wqkv.weight", {width + 2 * key_width, width},
                     {heads(0, width), heads(0, key_width), heads(0, key_width)})},
         {add_matrix(prefix + ".attention.wo.weight", {width, width}, {heads(1, width)})},
         add_norm(prefix + ".ffn_norm"),
         {add_matrix(prefix + ".feed_forward.w1.weight", {inner, width}, {mlp(0)})},
         {add_matrix(prefix + ".feed_forward.w3.weight", {inner, width}, {mlp(0)})},
         {add_matrix(prefix + ".feed_forward.w2.weight", {width, inner}, {mlp(1)})},
         config_.drop_path_rate * depth});
    add_unit({.name = prefix,
              .parameters = parameters_since(first),
              .reads = {"x", "cos", "sin"},
              .writes = {"x"},
              .flops_per_token =
                  static_cast<double>(2 * width * (2 * width + 2 * key_width + 3 * inner)),
              .flops_per_token_pair = static_cast<double>(2 * width),
              .flags = RT_UNIT_BLOCK},
             [this, layer](const Pass& pass) { run_block(pass, tokens(pass), blocks_[layer]); });
  }

  // The head starts at zero, so the first loss is the log of the vocabulary's size.
  void add_head() {
    head_norm_ = add_norm("norm");
    head_ = {add_parameter({"output.weight",
                            {config_.vocab_size, config_.dim},
                            Init::constant(0),
                            {vocabulary_axis()}})};
    add_unit({.name = "output",
              .parameters = {head_norm_.weight, head_.weight},
              .reads = {"x"},
              .flops_per_token = static_cast<double>(2 * config_.dim * config_.vocab_size)},
             [this](const Pass& pass) { predict(pass); });
  }

  Config config_;
  rt::Field codes_, label_;
  rt::Term loss_;
  rt::Parameter class_table_, code_table_;
  std::vector<Block> blocks_;
  Norm head_norm_;
  Linear head_;
  std::vector<float> cos_, sin_;  // [positions, head size / 2]
};

}  // namespace
}  // namespace gpt_c2i

RT_MODEL_PLUGIN(gpt_c2i::Gpt)
