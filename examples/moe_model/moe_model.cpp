// A mixture of experts between an embedding and a head. A bias steers the router towards the
// experts that got too few tokens. The model knows nothing of ranks, and runs under `ep` as it is.
#include <runtime/experts.hpp>
#include <runtime/model.hpp>

namespace {

using rt::Init;
using rt::op;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

constexpr int64_t kVocabulary = 500, kWidth = 32, kInner = 48, kExperts = 8, kChoices = 2;
constexpr double kBiasStep = 0.01;

class MoeModel : public rt::Model {
 public:
  static constexpr const char* name = "moe_model";
  static constexpr const char* summary = "One layer of experts, balanced by a bias";
  static std::vector<rt::Option> options() { return {}; }

  MoeModel(const rt::Options& /*options*/, rt_blueprint* blueprint) : Model(blueprint) {
    ids_ = add_field({"input_ids", RT_INT64, {{"length", 16}}, kVocabulary});
    labels_ = add_field({"labels", RT_INT64, {{"length", 16}}, kVocabulary});
    const rt::Term loss = add_term("tokens", RT_TERM_CROSS_ENTROPY);

    const rt::Parameter table =
        add_parameter({"embedding.weight", {kVocabulary, kWidth}, Init::normal(1)});
    add_unit({.name = "embedding", .parameters = {table}, .writes = {"x"}},
             [=, this](const Pass& pass) {
               pass.write("x", rt::embedding(tokens(pass), pass[ids_].tensor(), table));
             });
    add_mixture();
    const rt::Linear head{
        add_parameter({"head.weight", {kVocabulary, kWidth}, Init::normal(0.05)})};
    add_unit(
        {.name = "head", .parameters = {head.weight}, .reads = {"x"}}, [=, this](const Pass& pass) {
          rt::add_cross_entropy(loss, tokens(pass), pass.read("x"), head, pass[labels_].tensor());
        });
  }

  rt::Counts count(const rt::SampleView& sample) const {
    const int64_t length = rt::element_count(sample[ids_]);
    return {length, {length}};
  }

 private:
  Stream tokens(const Pass& pass) const { return pass.stream("tokens", pass[ids_].sizes()); }

  // The segment lets a strategy divide the first dimension among ranks.
  rt::Linear add_experts(const std::string& key, int64_t out, int64_t in) {
    const std::vector<rt_segment> segments = rt::expert_segments(kExperts);
    return {add_parameter({key + ".weight", {kExperts, out, in}, Init::normal(0.1), segments}),
            add_parameter({key + ".bias", {kExperts, out}, Init::constant(0), segments})};
  }

  void add_mixture() {
    const rt::Parameter first = next_parameter();
    router_ = {add_parameter(
        {"router.weight", {kExperts, kWidth}, Init::normal(0.1), {}, RT_PARAMETER_UNQUANTISED})};
    bias_ =
        add_parameter({"router.balance", {kExperts}, Init::constant(0), {}, RT_PARAMETER_FLOAT32});
    up_ = add_experts("up", kInner, kWidth);
    down_ = add_experts("down", kWidth, kInner);
    add_unit({.name = "mixture",
              .parameters = parameters_since(first),
              .reads = {"x"},
              .writes = {"x"},
              .flops_per_token = 4 * kChoices * kWidth * kInner,
              .flags = RT_UNIT_BLOCK},
             [this](const Pass& pass) { run_mixture(pass); });

    // The host adds up the load over all micro-batches and ranks, and then calls these two.
    load_ = add_sum("load", kExperts);
    add_state(bias_, load_, [](const Tensor& bias, const Tensor& load) {
      return bias + op<"sign">()(op<"mean">()(load) - load) * kBiasStep;
    });
    add_metric("busiest_expert_tokens",
               [this](const rt::Totals& totals) { return std::ranges::max(totals[load_]); });
  }

  void run_mixture(const Pass& pass) const {
    const Stream rows = tokens(pass);
    const Tensor x = pass.read("x");
    const Tensor scores = op<"sigmoid">()(rt::to(rt::linear(rows, x, router_), RT_FLOAT32));
    // If the unit is recomputed, it makes the same choices.
    const Tensor choices =
        rt::keep(pass, [&] { return op<"topk">().tensors(2, scores + pass[bias_], kChoices)[1]; });
    pass.add_to_sum(load_, rows, rt::count_choices(choices, kExperts));

    const auto experts = [&](const Tensor& sorted) {
      const Tensor hidden = rt::activation(rows, RT_GELU, rt::grouped_linear(pass, sorted, up_));
      return rt::grouped_linear(pass, hidden, down_);
    };
    pass.write("x", x + rt::experts(rows, x, choices, op<"gather">()(scores, 1, choices), kExperts,
                                    experts));
  }

  rt::Field ids_, labels_;
  rt::Linear router_, up_, down_;
  rt::Parameter bias_;
  rt::Sum load_;
};

}  // namespace

RT_MODEL_PLUGIN(MoeModel)
