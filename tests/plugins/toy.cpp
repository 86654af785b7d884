// A small model with all that esm2 lacks: dropout and noise; tied, frozen and unused parameters;
// causal attention with grouped keys; fused matrices; per-sample values and a per-sample loss; a
// carry key that skips units; a unit with no backward pass; and a kernel of its own.
#include <dlpack/dlpack.h>

#include <runtime/function.hpp>
#include <runtime/model.hpp>

#include <cmath>

namespace {

using rt::Init;
using rt::Linear;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

constexpr int64_t kVocabulary = 33, kWidth = 12, kHeadSize = 4, kInner = 13, kLayers = 3;

// x^3 / 3, on raw memory.
class Cube : public rt::Function {
 public:
  rt::Tensors forward(const rt::Tensors& inputs) override {
    x_ = inputs[0];
    Tensor y = rt::op<"clone">()(rt::contiguous(rt::to(x_, RT_FLOAT32)));
    DLManagedTensorVersioned* memory = nullptr;
    rt::check(rt::host().tensor_to_dlpack(y.get(), &memory));
    for (float& x : std::span(static_cast<float*>(memory->dl_tensor.data), y.numel()))
      x *= x * x / 3;
    memory->deleter(memory);
    return {rt::to(y, x_.dtype())};
  }
  rt::Tensors backward(const rt::Tensors& gradients) override { return {gradients[0] * x_ * x_}; }

 private:
  Tensor x_;
};

struct Block {
  rt::Norm norm, query_norm;
  Linear query, key_value, output, gate_up, down;
};

class Toy : public rt::Model {
 public:
  static constexpr const char* name = "toy";
  static constexpr const char* summary = "A model for tests";
  static std::vector<rt::Option> options() {
    return {
        rt::Option::real("dropout", "On each branch").defaults_to("0.5").at_least(0).below(1),
        rt::Option::integer("kv_heads", "Each serves two query heads").defaults_to("6").at_least(1),
        rt::Option::boolean("custom_kernel", "Cube with the kernel, not with operators")
            .defaults_to("true")};
  }

  Toy(const rt::Options& options, rt_blueprint* blueprint)
      : Model(blueprint),
        dropout_(options.get<double>("dropout")),
        key_width_(options.get<int64_t>("kv_heads") * kHeadSize),
        custom_kernel_(options.get<bool>("custom_kernel")) {
    ids_ = add_field({"input_ids", RT_INT64, {{"length", 16}}, kVocabulary});
    labels_ = add_field({"labels", RT_INT64, {{"length", 16}}, kVocabulary, RT_FIELD_LABELS});
    hint_ = add_field({"hint", RT_FLOAT32, {{"hints", 1}}, 0, RT_FIELD_OPTIONAL});
    token_loss_ = add_term("tokens", RT_TERM_CROSS_ENTROPY);
    sample_loss_ = add_term("samples", 0, 0.25);
    add_encoder();
    add_embedding();
    for (int64_t layer = 0; layer < kLayers; ++layer) add_block(layer);
    add_head();
    add_parameter({"unused", {2, 3, 5}, Init::uniform(1)});
  }

  rt::Counts count(const rt::SampleView& sample) const {
    const std::span labels = rt::elements<int64_t>(sample[labels_]);
    return {std::ssize(labels),
            {std::ssize(labels) - std::ranges::count(labels, RT_IGNORED_LABEL), 1}};
  }

 private:
  Stream tokens(const Pass& pass) const { return pass.stream("tokens", pass[ids_].sizes()); }

  Linear add_linear(const std::string& prefix, int64_t out, int64_t in,
                    const std::vector<rt_segment>& split = {}, uint32_t flags = 0) {
    const bool splits_bias = !split.empty() && split[0].dimension == 0;
    // Frozen weights may not be random, so they follow a formula that scatters as widely.
    const auto start = [&](int64_t count) {
      if ((flags & RT_PARAMETER_FROZEN) == 0) return Init::normal(0.2);
      std::vector<float> values;
      for (int64_t i = next_parameter().index; std::ssize(values) < count; ++i)
        values.push_back(static_cast<float>(0.28 * std::sin(i * i)));
      return Init::of(std::move(values));
    };
    return {add_parameter({prefix + ".weight", {out, in}, start(out * in), split, flags}),
            add_parameter({prefix + ".bias",
                           {out},
                           start(out),
                           splits_bias ? split : std::vector<rt_segment>(),
                           flags})};
  }

  void add_encoder() {
    const Linear encoder = add_linear("encoder", kWidth, 3, {}, RT_PARAMETER_FROZEN);
    add_unit({"encoder", {encoder.weight, encoder.bias}, {}, {"noise"}}, [=](const Pass& pass) {
      const Tensor noise = rt::random(pass.samples(), "noise", RT_NORMAL, 3);
      pass.write("noise", rt::linear(pass.samples(), rt::to(noise, pass.compute_dtype()), encoder));
    });
  }

  void add_embedding() {
    const rt::Parameter first = next_parameter();
    table_ = add_parameter(
        {"table", {kVocabulary, kWidth}, Init::normal(0.5), {{0, "vocab", kVocabulary, 1}}});
    const Linear up = add_linear("style.up", kInner, kWidth, {{0, "mlp", kInner, 1}});
    const Linear down = add_linear("style.down", kWidth, kInner, {{1, "mlp", kInner, 1}});
    add_unit({"embedding", parameters_since(first), {"noise"}, {"x", "skip", "style"}},
             [=, this](const Pass& pass) {
               const Stream rows = tokens(pass), samples = pass.samples();
               const Tensor x = rt::embedding(rows, pass[ids_].tensor(), table_);
               pass.write("x", rt::dropout(rows, "embedding", x, dropout_));
               pass.write("skip", x);
               const Tensor hidden = rt::linear(samples, pass.read("noise"), up);
               pass.write(
                   "style",
                   rt::linear(samples, rt::activation(samples, RT_GELU_TANH, hidden), down) * 0.3);
             });
  }

  // The middle block is frozen, and gradients must pass through it.
  void add_block(int64_t layer) {
    const std::string prefix = rt::text("block.", layer);
    const uint32_t flags = layer == 1 ? RT_PARAMETER_FROZEN : 0;
    const int64_t query_width = 2 * key_width_;
    const rt_segment keys{0, "heads", key_width_, kHeadSize}, inner{0, "mlp", kInner, 1};
    const rt::Parameter first = next_parameter();
    const Block block{
        {add_parameter({prefix + ".norm", {kWidth}, Init::constant(1), {}, flags}),
         {},
         1e-5,
         RT_NORM_RMS},
        {add_parameter({prefix + ".query_norm", {kHeadSize}, Init::constant(1), {}, flags}),
         {},
         1e-2,
         RT_NORM_RMS},
        add_linear(prefix + ".query", query_width, kWidth, {{0, "heads", query_width, kHeadSize}},
                   flags),
        add_linear(prefix + ".key_value", 2 * key_width_, kWidth, {keys, keys}, flags),
        add_linear(prefix + ".output", kWidth, query_width, {{1, "heads", query_width, kHeadSize}},
                   flags),
        add_linear(prefix + ".gate_up", 2 * kInner, kWidth, {inner, inner}, flags),
        add_linear(prefix + ".down", kWidth, kInner, {{1, "mlp", kInner, 1}}, flags)};
    add_unit({prefix, parameters_since(first), {"x", "style"}, {"x"}, 5000, 200},
             [=, this](const Pass& pass) { run_block(pass, block, layer); });
  }

  // [heads, n, n]: each head favours later keys by an amount of its own.
  Tensor slope_bias(const Stream& rows) const {
    const int64_t heads = 2 * key_width_ / kHeadSize, n = rows.info().longest_sample;
    const Tensor by_key =
        rt::outer(rt::arange(heads, RT_FLOAT32), rt::arange(n, RT_FLOAT32)) * 0.01;
    return rt::op<"expand">()(rt::reshape(by_key, {heads, 1, n}), rt::Shape{heads, n, n});
  }

  void run_block(const Pass& pass, const Block& block, int64_t layer) const {
    const Stream rows = tokens(pass);
    const Tensor style = pass.read("style");
    Tensor x = pass.read("x");
    const auto [query, key_value] = rt::linear(rows, rt::norm(rows, x, block.norm, {style, style}),
                                               {block.query, block.key_value});
    const Tensor angles = rt::outer(rt::arange(rows.info().longest_sample, RT_FLOAT32),
                                    Tensor::of(std::vector{1.0F, 0.1F}, {2}));
    const rt::Tensors key_and_value = rt::op<"chunk">().tensors(2, key_value, 2, 1);
    const Tensor heads = rt::reshape(query, {query.numel() / kHeadSize, kHeadSize});
    const Tensor mixed =
        rt::attention(rows, rt::reshape(rt::norm(rows, heads, block.query_norm), query.shape()),
                      key_and_value[0], key_and_value[1],
                      {.head_size = kHeadSize,
                       .cos = rt::cos(angles),
                       .sin = rt::sin(angles),
                       .pairing = RT_ROTARY_ADJACENT,
                       .causal = true,
                       .window = layer == 0 ? 5 : 0,
                       .bias = layer == 2 ? slope_bias(rows) : Tensor()});
    x = x + rt::dropout(rows, "attention", rt::linear(rows, mixed, block.output), dropout_) * 0.3;
    const rt::Tensors gate_and_up = rt::op<"split.Tensor">().tensors(
        2, rt::linear(rows, rt::norm(rows, x, block.norm), block.gate_up),
        pass.segment_size(block.gate_up.weight, 1), 1);
    const Tensor gated = rt::activation(rows, RT_SILU, gate_and_up[0], gate_and_up[1]);
    pass.write("x", x + rt::dropout(rows, "mlp", rt::linear(rows, gated, block.down), dropout_));
  }

  void add_head() {
    const rt::Parameter gain = add_parameter({"head.gain", {1}, Init::constant(0.1)});
    const rt::Parameter idle = add_parameter({"head.idle", {kWidth}, Init::normal(1)});
    const rt::Parameter hinted = add_parameter({"head.hinted", {1}, Init::constant(1)});
    add_unit({"head", {table_, gain, idle, hinted}, {"x", "skip", "style"}},
             [=, this](const Pass& pass) {
               const Stream rows = tokens(pass);
               const Tensor skip = pass.read("skip"), style = pass.read("style");
               const Tensor cubed = custom_kernel_
                                        ? rt::apply(std::make_unique<Cube>(), {skip}, 1)[0]
                                        : skip * skip * skip / 3;
               const Tensor x = rt::norm(rows, pass.read("x") + cubed * pass[gain], {});
               pass.add_loss(token_loss_, rows,
                             rt::linear_cross_entropy(rows, x, {table_}, pass[labels_].tensor()));
               Tensor penalty = rt::sum(style * style, 1);
               // A parameter that only the ranks with such a sample use.
               if (const rt::BatchField hints = pass[hint_]; hints.tensor().numel() > 0) {
                 penalty = penalty + Tensor::of(hints.sizes(), {pass.sample_count()}) *
                                         pass[hinted] * pass[hinted];
               }
               pass.add_loss(sample_loss_, pass.samples(), penalty);
             });
  }

  double dropout_;
  int64_t key_width_;
  bool custom_kernel_;
  rt::Field ids_, labels_, hint_;
  rt::Term token_loss_, sample_loss_;
  rt::Parameter table_;
};

}  // namespace

RT_MODEL_PLUGIN(Toy)
