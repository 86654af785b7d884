// Custom autograd functions, for which the plugin supplies the forward and the backward pass.
#pragma once

#include <runtime/tensor.hpp>

#include <memory>
#include <vector>

namespace rt {

using Tensors = std::vector<Tensor>;

// Gives a kernel raw access to a tensor's elements, and keeps them alive.
class RawTensor {
 public:
  explicit RawTensor(Tensor tensor) : tensor_(std::move(tensor)) {
    check(host().tensor_memory(tensor_.get(), &memory_));
  }

  // Points to the first element, which must be of type T. It is on the GPU unless `in_main_memory`.
  template <typename T>
  T* data() const {
    if (tensor_.dtype() != dtype_of<std::remove_const_t<T>>)
      fail("the tensor's elements are of another type; convert it with rt::to");
    return static_cast<T*>(memory_.data);
  }
  // Returns an untyped pointer, for dtypes that C++ lacks, such as bf16.
  void* address() const { return memory_.data; }
  // Strides are counted in elements.
  std::span<const int64_t> strides() const {
    return {memory_.strides, static_cast<size_t>(tensor_.array().ndim)};
  }
  bool in_main_memory() const { return memory_.device == RT_MAIN_MEMORY; }
  // Returns the cudaStream_t to launch kernels on.
  static void* cuda_stream() { return host().cuda_stream(); }

 private:
  Tensor tensor_;
  rt_memory memory_ = sized<rt_memory>();
};

// The equivalent of torch.autograd.Function. Both passes run without autograd, and members may save
// what `backward` needs.
class Function {
 public:
  virtual ~Function() = default;
  virtual Tensors forward(const Tensors& inputs) = 0;
  // Returns one gradient per input. An empty handle means zero.
  virtual Tensors backward(const Tensors& output_gradients) = 0;
  // Returns whether `backward` communicates, and so must run on every rank.
  virtual bool is_collective() const { return false; }
};

namespace detail {

inline Tensors borrow_all(rt_tensor* const* handles, int32_t count) {
  Tensors tensors;
  for (int32_t i = 0; i < count; ++i) tensors.push_back(Tensor::borrow(handles[i]));
  return tensors;
}

inline Tensors adopt_all(const std::vector<rt_tensor*>& handles) {
  Tensors tensors;
  for (rt_tensor* handle : handles) tensors.push_back(Tensor::adopt(handle));
  return tensors;
}

inline std::vector<rt_tensor*> handles_of(const Tensors& tensors) {
  std::vector<rt_tensor*> handles;
  for (const Tensor& tensor : tensors) handles.push_back(tensor.get());
  return handles;
}

inline void release_all(Tensors tensors, rt_tensor** out, int32_t count) {
  if (std::ssize(tensors) != count) fail("expected ", count, " tensors, got ", tensors.size());
  for (int32_t i = 0; i < count; ++i) out[i] = tensors[i].release();
}

// The result owns the function. Pass it to the host at once.
inline rt_function hand_over(std::unique_ptr<Function> function, int32_t input_count,
                             int32_t output_count) {
  struct State {
    std::unique_ptr<Function> function;
    int32_t inputs;
    int32_t outputs;
  };
  auto call = sized<rt_function>();
  call.input_count = input_count;
  call.output_count = output_count;
  call.collective = function->is_collective() ? 1 : 0;
  call.forward = [](void* opaque, rt_tensor* const* in, rt_tensor** out) {
    auto& state = *static_cast<State*>(opaque);
    return guard([&] {
      detail::release_all(state.function->forward(detail::borrow_all(in, state.inputs)), out,
                          state.outputs);
    });
  };
  call.backward = [](void* opaque, rt_tensor* const* in, rt_tensor** out) {
    auto& state = *static_cast<State*>(opaque);
    return guard([&] {
      detail::release_all(state.function->backward(detail::borrow_all(in, state.outputs)), out,
                          state.inputs);
    });
  };
  call.destroy = [](void* opaque) { delete static_cast<State*>(opaque); };
  call.state = new State{std::move(function), input_count, output_count};
  return call;
}

}  // namespace detail

inline Tensors apply(std::unique_ptr<Function> function, const Tensors& inputs,
                     int32_t output_count) {
  const std::vector<rt_tensor*> handles = detail::handles_of(inputs);
  std::vector<rt_tensor*> outputs(output_count);
  const rt_function call =
      detail::hand_over(std::move(function), static_cast<int32_t>(inputs.size()), output_count);
  check(host().function_apply(&call, handles.data(), outputs.data()));
  return detail::adopt_all(outputs);
}

}  // namespace rt
