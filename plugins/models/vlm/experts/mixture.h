// The decoder's sparse MLPs: each is a router, its experts, and maybe a shared expert.
#pragma once

#include "config.h"

namespace vlm {

class Mixtures {
 public:
  // Declares the balancing loss and the metrics of the load. `ids` is the field of the tokens.
  Mixtures(rt::Model& model, const DecoderConfig& sizes, rt::Field ids);
  Mixtures(const Mixtures&) = delete;  // The layers and the metrics refer to it.
  Mixtures& operator=(const Mixtures&) = delete;

  components::FeedForward add(components::Component& decoder, int64_t layer);
  // Appends the sample's count for the balancing loss, if there is one.
  void count(rt::Counts& counts) const;

 private:
  struct Block {
    rt::Linear router{}, gate_and_up{}, down{}, shared_gate{};
    rt::Parameter bias{};
    components::FeedForward shared{};
    rt::Sum load{};
  };
  struct Routing {
    rt::Tensor scores;            // fp32 [rows, experts]
    rt::Tensor choices, weights;  // [rows, k]
  };

  rt::Tensor run(const Block& block, const rt::Stream& rows, rt::Tensor x) const;
  Routing route(const Block& block, const rt::Stream& rows, const rt::Tensor& x) const;
  rt::Tensor within_best_groups(const rt::Tensor& scores) const;
  void add_balancing_loss(const rt::Stream& rows, const Routing& routing) const;
  void add_metrics();

  rt::Model& model_;
  const DecoderConfig& sizes_;
  const ExpertConfig& config_ = sizes_.experts;
  rt::Field ids_;
  std::optional<rt::Term> balance_;
  bool computes_loss_ = false;
  std::vector<rt::Sum> loads_;  // by block
};

}  // namespace vlm
