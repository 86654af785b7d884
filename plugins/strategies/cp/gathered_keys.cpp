#include "attention.h"
#include "rows/exchange.h"

namespace cp {
namespace {

using rt::Tensor;
using rt::Tensors;

// The gathered keys and values of one attention call. They are allocated only during its forward
// and backward pass. In between, only this rank's rows are kept.
struct WholeKeys {
  void gather_again() const {
    for (size_t i = 0; i < own.size(); ++i) {
      const Tensor fresh = exchange.all_gather(own[i]);
      rt::set_allocated(whole[i], true);
      rt::copy_(whole[i], fresh);
    }
  }
  void release() const {
    for (const Tensor& tensor : whole) rt::set_allocated(tensor, false);
  }

  rows::Exchange exchange;
  Tensors own, whole;
};

class WithKeys : public rt::Function {
 public:
  explicit WithKeys(std::shared_ptr<WholeKeys> keys) : keys_(std::move(keys)) {}
  bool is_collective() const override { return true; }

 protected:
  WholeKeys& keys() const { return *keys_; }

 private:
  std::shared_ptr<WholeKeys> keys_;
};

class BeforeAttention : public WithKeys {
 public:
  using WithKeys::WithKeys;

  Tensors forward(const Tensors& own) override {
    keys().own = own;
    Tensors aliases;
    for (const Tensor& tensor : own) {
      const Tensor& whole = keys().whole.emplace_back(keys().exchange.all_gather(tensor));
      aliases.push_back(rt::alias(whole, 0, whole.shape()));
    }
    return aliases;
  }
  Tensors backward(const Tensors& gradients) override {
    keys().release();
    return {keys().exchange.reduce_scatter(gradients[0]),
            keys().exchange.reduce_scatter(gradients[1])};
  }
};

// An identity on the attention's output, so its backward pass runs just before the attention's.
class AfterAttention : public WithKeys {
 public:
  using WithKeys::WithKeys;

  Tensors forward(const Tensors& output) override {
    keys().release();
    return output;
  }
  Tensors backward(const Tensors& gradient) override {
    keys().gather_again();
    return gradient;
  }
};

}  // namespace

Tensor attend_to_gathered_keys(const rt::Group& group, const rt::Stream& rows, rt_attention layer) {
  const auto keys = std::make_shared<WholeKeys>(
      WholeKeys{rows::Exchange::of(group, RT_AXIS_CONTEXT, rt::key_rows(rows, layer))});
  const Tensors whole = rt::apply(std::make_unique<BeforeAttention>(keys),
                                  {Tensor::borrow(layer.key), Tensor::borrow(layer.value)}, 2);
  layer.key = whole[0].get();
  layer.value = whole[1].get();
  return rt::apply(std::make_unique<AfterAttention>(keys), {rt::call_next(rows, layer)}, 1)[0];
}

}  // namespace cp
