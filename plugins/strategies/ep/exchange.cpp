#include "exchange.h"

#include <numeric>

namespace ep {

using rt::Tensor;
using rt::Tensors;

class Exchange::Transfer {
 public:
  Transfer(const rt::Group& group, rt::Shape sent, rt::Shape received, int32_t tensor_count)
      : tensor_count(tensor_count),
        group_(group),
        sent_(std::move(sent)),
        received_(std::move(received)) {}

  void start(const Tensors& tensors) {
    const int64_t rows = std::reduce(received_.begin(), received_.end());
    for (const Tensor& tensor : tensors) {
      const Tensor& input = inputs_.emplace_back(rt::contiguous(tensor));
      outputs_.push_back(Tensor::empty({rows, input.size(1)}, input.dtype()));
      works_.push_back(rt::all_to_all_rows(group_, outputs_.back(), received_, input, sent_));
    }
  }

  // The next transfer goes the other way.
  Tensors finish() {
    for (rt::Work& work : works_) work.wait();
    works_.clear();
    inputs_.clear();
    std::swap(sent_, received_);
    return std::exchange(outputs_, {});
  }

  const int32_t tensor_count;

 private:
  rt::Group group_;
  rt::Shape sent_, received_;
  Tensors inputs_, outputs_;
  std::vector<rt::Work> works_;
};

class Exchange::Start : public rt::Function {
 public:
  explicit Start(std::shared_ptr<Transfer> transfer) : transfer_(std::move(transfer)) {}

  Tensors forward(const Tensors& inputs) override {
    transfer_->start(inputs);
    return {Tensor::empty({0}, RT_FLOAT32)};
  }
  Tensors backward(const Tensors& /*link*/) override {
    rt::run_deferred();
    return transfer_->finish();
  }
  bool is_collective() const override { return true; }

 private:
  std::shared_ptr<Transfer> transfer_;
};

class Exchange::Finish : public rt::Function {
 public:
  explicit Finish(std::shared_ptr<Transfer> transfer) : transfer_(std::move(transfer)) {}

  Tensors forward(const Tensors& /*link*/) override { return transfer_->finish(); }
  Tensors backward(const Tensors& gradients) override {
    transfer_->start(gradients);
    return {Tensor()};
  }
  bool is_collective() const override { return true; }

 private:
  std::shared_ptr<Transfer> transfer_;
};

Exchange::Exchange(const rt::Group& group, const Tensors& tensors, rt::Shape sent,
                   rt::Shape received)
    : transfer_(std::make_shared<Transfer>(group, std::move(sent), std::move(received),
                                           static_cast<int32_t>(tensors.size()))),
      tensors_(rt::apply(std::make_unique<Start>(transfer_), tensors, 1)) {}

Tensors Exchange::finish() {
  const Tensors held = std::exchange(tensors_, {});
  return transfer_ ? rt::apply(std::make_unique<Finish>(transfer_), held, transfer_->tensor_count)
                   : held;
}

}  // namespace ep
