// Expert parallelism: each rank of a group has some of the experts, and rows travel to them and
// back. A row takes its choices and their weights along, so a rank returns one weighted sum for it.
#include "exchange.h"
#include "routes.h"

namespace ep {
namespace {

using rt::op;
using rt::Tensor;
using rt::Tensors;

class ExpertParallel {
 public:
  static constexpr const char* name = "ep";
  static constexpr const char* summary =
      "Expert parallelism: divides the experts among the other strategies' ranks";

  static std::vector<rt::Option> options() {
    return {rt::Option::integer("size",
                                "The number of ranks that share a layer's experts. Default: the "
                                "most that divide both the experts and the ranks")
                .at_least(1),
            rt::Option::integer("chunks",
                                "The pieces in which a layer's rows travel, each while another is "
                                "computed. With 1, nothing overlaps")
                .defaults_to("4")
                .at_least(1)
                .at_most(64)};
  }

  ExpertParallel(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : model_(model), chunk_count_(options.get<int64_t>("chunks")) {
    layout.claim(RT_AXIS_EXPERT, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
  }

  void partition(const rt::Layout& layout) {
    group_ = layout.group(RT_AXIS_EXPERT, name);
    if (group_.size() == 1) return;
    rt::connect_all_to_all(group_);
    const std::vector<const rt_parameter*> parameters = model_.parameters();
    for (int32_t index = 0; index < std::ssize(parameters); ++index) {
      if (!rt::has_experts(*parameters[index])) continue;
      const int64_t own = parameters[index]->shape[0] / group_.size();
      layout.split(index, RT_AXIS_EXPERT, 0, {{own * group_.rank(), own}});
    }
  }

  Tensor experts(const rt::Stream& rows, rt_experts layer) const {
    if (group_.size() == 1) return rt::call_next(rows, layer);
    if (layer.expert_count % group_.size() != 0)
      rt::fail("got a layer of ", layer.expert_count,
               " experts, expected as many as its parameters have");
    const rt::Pass pass(rows.pass());
    rt::defer_weight_gradients(rows);
    const Routes routes(pass, group_, Tensor::borrow(layer.choices), layer.expert_count,
                        chunk_count_);
    std::vector<Exchange> arriving = start_dispatch(pass, layer, routes), returning;
    for (size_t i = 0; i < arriving.size(); ++i) {
      const Chunk& chunk = routes.chunks[i];
      const Tensors outputs{compute(rows, layer, chunk, arriving[i].finish())};
      returning.push_back(chunk.travels ? Exchange(group_, outputs, chunk.received, chunk.sent)
                                        : Exchange(outputs));
    }
    Tensors returned;
    for (Exchange& exchange : returning) returned.push_back(exchange.finish()[0]);
    return rt::combine(pass, rt::cat(returned, 0), routes.places);
  }

 private:
  // Each exchange carries rows, and their weights and choices side by side in fp32.
  std::vector<Exchange> start_dispatch(const rt::Pass& pass, const rt_experts& layer,
                                       const Routes& routes) const {
    rt::Shape sizes;
    for (const Chunk& chunk : routes.chunks) sizes.push_back(chunk.sent_rows());
    const auto by_chunk = [&](const Tensor& tensor) {
      return rt::split(
          rt::dispatch(pass, tensor, routes.places, std::reduce(sizes.begin(), sizes.end())), sizes,
          0);
    };
    const Tensors inputs = by_chunk(Tensor::borrow(layer.input));
    const Tensors routings = by_chunk(rt::cat({rt::to(Tensor::borrow(layer.weights), RT_FLOAT32),
                                               rt::to(Tensor::borrow(layer.choices), RT_FLOAT32)},
                                              1));
    std::vector<Exchange> exchanges;
    for (size_t i = 0; i < sizes.size(); ++i) {
      const Chunk& chunk = routes.chunks[i];
      const Tensors both{inputs[i], routings[i]};
      exchanges.push_back(chunk.travels ? Exchange(group_, both, chunk.sent, chunk.received)
                                        : Exchange(both));
    }
    return exchanges;
  }

  Tensor compute(const rt::Stream& rows, rt_experts layer, const Chunk& chunk,
                 const Tensors& arrived) const {
    const int64_t k = arrived[1].size(1) / 2, own = layer.expert_count / group_.size();
    const Tensors routing = rt::split(arrived[1], {k, k}, 1);
    const Tensor shifted = op<"sub.Scalar">()(rt::to(routing[1], RT_INT64), own * group_.rank());
    const Tensor choices = op<"masked_fill.Scalar">()(op<"clamp_min">()(shifted, -1),
                                                      op<"ge.Scalar">()(shifted, own), -1);
    layer.input = arrived[0].get();
    layer.weights = routing[0].get();
    layer.choices = choices.get();
    layer.expert_count = own;
    layer.counts = chunk.choices.data();
    return rt::call_next(rows, layer);
  }

  rt::Blueprint model_;
  int64_t chunk_count_;
  rt::Group group_;
};

}  // namespace
}  // namespace ep

RT_STRATEGY_PLUGIN(ep::ExpertParallel)
