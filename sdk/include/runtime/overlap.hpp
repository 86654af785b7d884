// What a strategy needs to overlap communication with compute. These wrap extensions of ABI 1.1,
// which abi.h describes.
#pragma once

#include <runtime/extensions.hpp>
#include <runtime/strategy.hpp>

#include <memory>

namespace rt {

// Both lists have a tensor or an empty handle for each rank, and an empty handle for this one.
[[nodiscard]] inline Work all_to_all(const Group& group, const Tensors& outputs,
                                     const Tensors& inputs) {
  if (std::ssize(outputs) != group.size() || std::ssize(inputs) != group.size())
    fail("all_to_all: expected ", group.size(), " outputs and inputs, one for each rank");
  rt_work* work = nullptr;
  check(detail::transfers().all_to_all(group.get(), detail::handles_of(outputs).data(),
                                       detail::handles_of(inputs).data(), &work));
  return Work(work);
}

// Rank i gets the i-th run of `input`'s rows, and the i-th run of `output`'s comes from it.
[[nodiscard]] inline Work all_to_all_rows(const Group& group, const Tensor& output,
                                          const Shape& output_counts, const Tensor& input,
                                          const Shape& input_counts) {
  if (std::ssize(output_counts) != group.size() || std::ssize(input_counts) != group.size())
    fail("all_to_all_rows: expected ", group.size(), " counts, one for each rank");
  rt_work* work = nullptr;
  check(detail::transfers().all_to_all_rows(group.get(), output.get(), output_counts.data(),
                                            input.get(), input_counts.data(), &work));
  return Work(work);
}

// NCCL connects two ranks, and allocates memory, at their first all-to-all. Call this during
// `setup`, while memory is free.
inline void connect_all_to_all(const Group& group) {
  Tensors outputs(group.size()), inputs(group.size());
  for (int32_t peer = 0; peer < group.size(); ++peer) {
    if (peer == group.rank()) continue;
    outputs[peer] = Tensor::empty({1}, RT_FLOAT32);
    inputs[peer] = zeros({1}, RT_FLOAT32);
  }
  all_to_all(group, outputs, inputs).wait();
}

// ---- Messages: tensors whose shapes the receiver does not know ----

struct Message {
  Tensors tensors;
  std::vector<int32_t> marks;  // one for each tensor
};

class IncomingMessage {
 public:
  IncomingMessage(rt_work* work, int32_t count) : work_(work), count_(count) {}

  // Call this once.
  Message wait() {
    std::vector<rt_tensor*> tensors(count_);
    std::vector<int32_t> marks(count_);
    check(detail::transfers().wait_for_message(std::exchange(work_, nullptr), tensors.data(),
                                               marks.data()));
    return {detail::adopt_all(tensors), std::move(marks)};
  }

 private:
  rt_work* work_;
  int32_t count_;
};

class MessageGroup {
 public:
  MessageGroup(const Layout& layout, uint32_t axes, const char* channel) {
    check(detail::transfers().message_group(layout.get(), axes, channel, &handle_));
  }

  [[nodiscard]] Work send(const Message& message, int32_t peer) const {
    if (message.marks.size() != message.tensors.size()) fail("expected a mark for each tensor");
    rt_work* work = nullptr;
    check(detail::transfers().send_message(
        handle_, detail::handles_of(message.tensors).data(), message.marks.data(),
        static_cast<int32_t>(message.marks.size()), peer, &work));
    return Work(work);
  }
  [[nodiscard]] IncomingMessage receive(int32_t count, int32_t peer) const {
    rt_work* work = nullptr;
    check(detail::transfers().receive_message(handle_, count, peer, &work));
    return {work, count};
  }

 private:
  rt_group* handle_ = nullptr;
};

// ---- Deferred weight gradients ----

// These two are the halves of Step::backward.
inline void backward_inputs(const Step& step, int32_t micro_batch, int32_t unit, int32_t next) {
  check(detail::deferral().step_backward_inputs(step.get(), micro_batch, unit, next));
}
inline void backward_weights(const Step& step, int32_t micro_batch, int32_t unit, int32_t next) {
  check(detail::deferral().step_backward_weights(step.get(), micro_batch, unit, next));
}

// The backward pass of the unit that is running then leaves them for `run_deferred`.
inline void defer_weight_gradients(const Stream& rows) {
  check(detail::deferral().pass_defer(rows.pass()));
}
inline void run_deferred() {
  check(detail::deferral().run_deferred());
}

// ---- A linear layer's matmuls, one at a time ----

class Matmuls {
 public:
  Matmuls(const Stream& rows, const rt_linear& layer)
      : weights_(detail::borrow_all(layer.weights, layer.count)),
        biases_(layer.biases != nullptr ? detail::borrow_all(layer.biases, layer.count)
                                        : Tensors(layer.count)) {
    check(detail::matmuls().describe(rows.pass(), &layer, &info_));
  }

  const rt_linear_info& info() const { return info_; }
  const Tensors& weights() const { return weights_; }
  Matmuls without_biases() const {
    Matmuls copy = *this;
    copy.biases_ = Tensors(biases_.size());
    return copy;
  }

  void forward(const Tensor& input, const Tensors& outputs) const {
    call(detail::matmuls().forward, input, outputs);
  }
  void input_gradient(const Tensors& output_gradients, const Tensor& result) const {
    call(detail::matmuls().input_gradient, {}, output_gradients, result.get());
  }
  // With an empty `input`, this adds only to the biases' gradients.
  void parameter_gradients(const Tensor& input, const Tensors& output_gradients) const {
    call(detail::matmuls().parameter_gradients, input, output_gradients);
  }

 private:
  template <typename Matmul, typename... More>
  void call(Matmul matmul, const Tensor& input, const Tensors& by_weight, More... more) const {
    if (by_weight.size() != weights_.size()) fail("expected a tensor for each weight");
    const std::vector<rt_tensor*> weights = detail::handles_of(weights_);
    const std::vector<rt_tensor*> biases = detail::handles_of(biases_);
    const rt_linear layer{sizeof(rt_linear), nullptr,       input.get(),
                          weights.data(),    biases.data(), static_cast<int32_t>(weights.size())};
    check(matmul(&layer, detail::handles_of(by_weight).data(), more...));
  }

  Tensors weights_, biases_;
  rt_linear_info info_ = sized<rt_linear_info>();
};

// Runs `function` in place of the layer. It goes from the layer's input to its outputs.
inline Tensors replace(const Stream& rows, const rt_linear& layer,
                       std::unique_ptr<Function> function) {
  const auto replace_layer = detail::matmuls().replace;
  std::vector<rt_tensor*> outputs(layer.count);
  const rt_function call = detail::hand_over(std::move(function), 1, layer.count);
  check(replace_layer(rows.pass(), &layer, &call, outputs.data()));
  return detail::adopt_all(outputs);
}

// ---- Attachments ----

// Returns the T that is attached to the stream under `key`, which `make` gives on first use.
template <typename T, typename Make>
const T& attached(const Stream& rows, const void* key, const Make& make) {
  const rt_attachments_extension& attachments = detail::attachments();
  if (const void* found = attachments.find(rows.pass(), rows.get(), key))
    return *static_cast<const T*>(found);
  auto made = std::make_unique<T>(make());
  check(attachments.attach(rows.pass(), rows.get(), key, made.get(),
                           [](void* data) { delete static_cast<T*>(data); }));
  return *made.release();
}

}  // namespace rt
