// A small causal transformer. It knows nothing of ranks: it names what may be split, and
// the strategies do the rest.
#include <runtime/model.hpp>

namespace {

using rt::Init;
using rt::Linear;
using rt::Option;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

struct Block {
  rt::Norm attention_norm;
  Linear query, key, value, output;
  rt::Norm mlp_norm;
  Linear up, down;
};

class Transformer : public rt::Model {
 public:
  static constexpr const char* name = "@NAME@";
  static constexpr const char* summary = "A small causal transformer";

  // These are the keys of [model].
  static std::vector<Option> options() {
    return {
        Option::integer("vocab_size", "The number of token ids").defaults_to("33").at_least(1),
        Option::integer("layers", "The number of transformer blocks").defaults_to("2").at_least(1),
        Option::integer("heads", "Attention heads").defaults_to("4").at_least(1),
        Option::integer("head_size", "The width of each head").defaults_to("16").at_least(2),
    };
  }

  // The constructor only declares. The host allocates, and each rank holds only its shard.
  Transformer(const rt::Options& options, rt_blueprint* blueprint)
      : Model(blueprint),
        vocabulary_(options.get<int64_t>("vocab_size")),
        head_size_(options.get<int64_t>("head_size")),
        width_(options.get<int64_t>("heads") * head_size_) {
    if (head_size_ % 2 != 0) options.refuse("head_size", "rotary positions need an even size");
    // A field has a name, a dtype, dimensions and a limit on its values. "length" varies by sample,
    // and 32 is only its typical size.
    ids_ = add_field({"input_ids", RT_INT64, {{"length", 32}}, vocabulary_});
    labels_ = add_field({"labels", RT_INT64, {{"length", 32}}, vocabulary_, RT_FIELD_LABELS});
    loss_ = add_term("tokens", RT_TERM_CROSS_ENTROPY);
    add_embedding();
    for (int64_t layer = 0; layer < options.get<int64_t>("layers"); ++layer) add_block(layer);
    add_head();
  }

  // Returns a sample's number of tokens, and how many values it adds to each loss term.
  rt::Counts count(const rt::SampleView& sample) const {
    const std::span labels = rt::elements<int64_t>(sample[labels_]);
    const int64_t ignored = std::ranges::count(labels, RT_IGNORED_LABEL);
    return {std::ssize(labels), {std::ssize(labels) - ignored}};
  }

 private:
  // Activations are [rows, width]: the tokens of all samples are packed together, with no padding.
  Stream tokens(const Pass& pass) const { return pass.stream("tokens", pass[ids_].sizes()); }

  // A strategy may split the matrix as `split` says: {dimension, name, size, granule}.
  rt::Parameter add_matrix(const std::string& key, int64_t out, int64_t in, rt_segment split) {
    return add_parameter({key + ".weight", {out, in}, Init::normal(0.05), {split}});
  }

  rt::Norm add_norm(const std::string& key) {
    return {.weight = add_parameter({key + ".weight", {width_}, Init::constant(1)}),
            .kind = RT_NORM_RMS};
  }

  // A unit lists its parameters, and the keys that it reads from and writes for other units.
  void add_embedding() {
    const rt::Parameter table =
        add_matrix("embedding", vocabulary_, width_, {0, "vocab", vocabulary_, 1});
    add_unit({.name = "embedding", .parameters = {table}, .writes = {"x"}},
             [=, this](const Pass& pass) {
               pass.write("x", rt::embedding(tokens(pass), pass[ids_].tensor(), table));
             });
  }

  void add_block(int64_t layer) {
    const std::string key = rt::text("blocks.", layer);
    const int64_t inner = 4 * width_;
    const rt::Parameter first = next_parameter();
    const Block block{
        .attention_norm = add_norm(key + ".attention_norm"),
        .query = {add_matrix(key + ".query", width_, width_, {0, "heads", width_, head_size_})},
        .key = {add_matrix(key + ".key", width_, width_, {0, "heads", width_, head_size_})},
        .value = {add_matrix(key + ".value", width_, width_, {0, "heads", width_, head_size_})},
        .output = {add_matrix(key + ".output", width_, width_, {1, "heads", width_, head_size_})},
        .mlp_norm = add_norm(key + ".mlp_norm"),
        .up = {add_matrix(key + ".up", inner, width_, {0, "mlp", inner, 1})},
        .down = {add_matrix(key + ".down", width_, inner, {1, "mlp", inner, 1})},
    };
    const auto width = static_cast<double>(width_);
    add_unit({.name = key,
              .parameters = parameters_since(first),
              .reads = {"x"},
              .writes = {"x"},
              .flops_per_token = 24 * width * width,  // pp balances its stages by FLOPs
              .flops_per_token_pair = 2 * width,
              .flags = RT_UNIT_BLOCK},
             [=, this](const Pass& pass) { run_block(pass, block); });
  }

  void run_block(const Pass& pass, const Block& block) const {
    const Stream rows = tokens(pass);
    Tensor x = pass.read("x");
    const auto [query, key, value] = rt::linear(rows, rt::norm(rows, x, block.attention_norm),
                                                {block.query, block.key, block.value});
    const Tensor mixed = rt::attention(rows, query, key, value, causal_attention(rows));
    x = x + rt::linear(rows, mixed, block.output);

    const Tensor hidden = rt::linear(rows, rt::norm(rows, x, block.mlp_norm), block.up);
    const Tensor branch = rt::linear(rows, rt::activation(rows, RT_GELU, hidden), block.down);
    pass.write("x", x + branch);
  }

  // This adds rotary positions. rt::op calls any ATen operator by name.
  rt::Attention causal_attention(const Stream& rows) const {
    const Tensor exponents = rt::arange(head_size_ / 2, RT_FLOAT32) * -2 / head_size_;
    const Tensor angles = rt::outer(rt::arange(rows.info().longest_sample, RT_FLOAT32),
                                    rt::op<"pow.Scalar">()(10000.0, exponents));
    return {
        .head_size = head_size_, .cos = rt::cos(angles), .sin = rt::sin(angles), .causal = true};
  }

  void add_head() {
    const rt::Parameter first = next_parameter();
    const rt::Norm norm = add_norm("head.norm");
    const Linear head{add_matrix("head", vocabulary_, width_, {0, "vocab", vocabulary_, 1})};
    add_unit({.name = "head", .parameters = parameters_since(first), .reads = {"x"}},
             [=, this](const Pass& pass) {
               const Stream rows = tokens(pass);
               const Tensor x = rt::norm(rows, pass.read("x"), norm);
               const Tensor labels = pass[labels_].tensor();
               rt::add_cross_entropy(loss_, rows, x, head, labels);
             });
  }

  int64_t vocabulary_, head_size_, width_;
  rt::Field ids_, labels_;
  rt::Term loss_;
};

}  // namespace

RT_MODEL_PLUGIN(Transformer)
