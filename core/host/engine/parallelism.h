// A forward pass calls the strategies through this interface.
#pragma once

#include "engine/layout.h"
#include "ops/stream.h"
#include "plugin/boundary.h"

namespace runtime {

class Parallelism {
 public:
  virtual ~Parallelism() = default;

  // Divides a new stream's rows among the ranks.
  virtual void split_rows(Stream& stream) const = 0;
  // Gathers this rank's `rows` of the stream into its whole rows.
  virtual at::Tensor gather_rows(rt_pass& pass, const Stream& stream, const at::Tensor& rows) = 0;
  // Each returns true if it has computed the layer, and false if the host's kernel should.
  virtual bool intercept(rt_pass& pass, const rt_embedding& layer, rt_tensor** out) = 0;
  virtual bool intercept(rt_pass& pass, const rt_linear& layer, rt_tensor** out) = 0;
  virtual bool intercept(rt_pass& pass, const rt_attention& layer, rt_tensor** out) = 0;
  virtual bool intercept(rt_pass& pass, const rt_linear_cross_entropy& layer, rt_tensor** out) = 0;
  virtual bool intercept(rt_pass& pass, const rt_experts& layer, rt_tensor** out) = 0;
  // Each widens a plugin's struct. If a strategy's is shorter than the one that it got, the rest
  // comes from that one.
  virtual rt_attention complete(const rt_attention* given) { return widen(given); }
  virtual rt_linear_cross_entropy complete(const rt_linear_cross_entropy* given) {
    return widen(given);
  }
  // Returns true while a strategy, rather than the model, is calling a layer.
  virtual bool is_intercepting() const { return false; }
  // Returns true if a strategy's call of `linear` would go straight to the host's kernel.
  virtual bool is_last_linear() const { return false; }
  virtual bool intercepts_loss() const { return true; }
  virtual void on_loss(const rt_term& /*term*/, const Stream& /*stream*/,
                       const at::Tensor& /*values*/) {}
};

// Passes each layer call through the layout's strategies, innermost first. A strategy's own call
// of a layer continues with the next strategy.
class StrategyChain final : public Parallelism {
 public:
  explicit StrategyChain(Layout& layout)
      : layout_(layout), remaining_(layout.strategies().size()) {}

  void split_rows(Stream& stream) const override;
  at::Tensor gather_rows(rt_pass& pass, const Stream& stream, const at::Tensor& rows) override;
  bool intercept(rt_pass& pass, const rt_embedding& layer, rt_tensor** out) override;
  bool intercept(rt_pass& pass, const rt_linear& layer, rt_tensor** out) override;
  bool intercept(rt_pass& pass, const rt_attention& layer, rt_tensor** out) override;
  bool intercept(rt_pass& pass, const rt_linear_cross_entropy& layer, rt_tensor** out) override;
  bool intercept(rt_pass& pass, const rt_experts& layer, rt_tensor** out) override;
  rt_attention complete(const rt_attention* given) override;
  rt_linear_cross_entropy complete(const rt_linear_cross_entropy* given) override;
  bool is_intercepting() const override { return remaining_ < layout_.strategies().size(); }
  bool is_last_linear() const override;
  bool intercepts_loss() const override;

 private:
  // Holds the fields since ABI 1.1 of a call that a strategy is handling.
  struct OpenCall {
    double softcap = 0, dropout = 0;
    const Plugin* strategy = nullptr;
    bool is_passed_on = false;
  };

  // Calls the next strategy, with `call` as `open` meanwhile.
  template <typename Hook, typename Layer>
  bool call_with(OpenCall& open, OpenCall call, Hook rt_strategy_api::* hook, const char* name,
                 rt_pass& pass, const Layer& layer, rt_tensor** out);
  // Returns how many strategies remain up to the next one that has the hook, or 0 if none has.
  template <typename Hook>
  size_t remaining_with(Hook rt_strategy_api::* hook) const;
  template <typename Hook, typename Layer>
  bool call_next(Hook rt_strategy_api::* hook, const char* name, rt_pass& pass, const Layer& layer,
                 rt_tensor** out);

  Layout& layout_;
  size_t remaining_;  // strategies that the current call has yet to pass
  OpenCall attention_, loss_;
};

}  // namespace runtime
