// Calls any ATen operator by name.
#pragma once

#include <runtime/tensor.hpp>

#include <array>
#include <concepts>
#include <vector>

namespace rt {

struct Dtype {
  rt_dtype value;
};
struct None {};
struct Default {};

namespace detail {

// An argument borrows its value for the duration of one call.
class Argument {
 public:
  Argument(None /*unused*/) {}
  Argument(Default /*unused*/) { value_.kind = RT_VALUE_DEFAULT; }
  Argument(bool flag) : Argument(RT_VALUE_BOOL, flag ? 1 : 0) {}
  Argument(Dtype dtype) : Argument(RT_VALUE_DTYPE, dtype.value) {}
  Argument(std::integral auto number) : Argument(RT_VALUE_INT, number) {}
  Argument(std::floating_point auto number) {
    value_.kind = RT_VALUE_FLOAT;
    value_.real = number;
  }
  Argument(const char* string) {
    value_.kind = RT_VALUE_STRING;
    value_.string = string;
  }
  Argument(const Tensor& tensor) {
    value_.kind = tensor ? RT_VALUE_TENSOR : RT_VALUE_NONE;
    value_.tensor = tensor.get();
  }
  template <typename T>
  Argument(const std::vector<T>& items) {
    for (const T& item : items) items_.push_back(Argument(item).value());
    value_.kind = RT_VALUE_LIST;
    value_.count = static_cast<int32_t>(items_.size());
    value_.items = items_.data();
  }
  Argument(const Argument&) = delete;
  Argument& operator=(const Argument&) = delete;

  rt_value value() const { return value_; }

 private:
  Argument(int32_t kind, int64_t integer) {
    value_.kind = kind;
    value_.integer = integer;
  }

  rt_value value_{};
  std::vector<rt_value> items_;
};

}  // namespace detail

// Look up an operator once, then call it with the arguments in the order of its schema:
//   static const rt::Operator tanh("tanh");
//   rt::Tensor y = tanh(x);
class Operator {
 public:
  explicit Operator(const char* name) { check(host().operator_find(name, &handle_)); }

  template <typename... Arguments>
  Tensor operator()(const Arguments&... arguments) const {
    rt_value result{};
    invoke({&result, 1}, arguments...);
    return to_tensor(result);
  }

  // Calls an operator that returns several tensors, or a list of them.
  template <typename... Arguments>
  std::vector<Tensor> tensors(int32_t at_most, const Arguments&... arguments) const {
    std::vector<rt_value> results(at_most);
    results.resize(invoke(results, arguments...));
    std::vector<Tensor> tensors;
    tensors.reserve(results.size());
    for (const rt_value& result : results) tensors.push_back(to_tensor(result));
    return tensors;
  }

  // Calls an operator that returns a number or a bool. On a GPU, this synchronizes with the device.
  template <typename... Arguments>
  double number(const Arguments&... arguments) const {
    rt_value result{};
    invoke({&result, 1}, arguments...);
    if (to_tensor(result)) fail("the operator gave a tensor where a number was expected");
    return result.kind == RT_VALUE_FLOAT ? result.real : static_cast<double>(result.integer);
  }

 private:
  static Tensor to_tensor(const rt_value& value) {
    return Tensor::adopt(value.kind == RT_VALUE_TENSOR ? value.tensor : nullptr);
  }

  template <typename... Arguments>
  int32_t invoke(std::span<rt_value> results, const Arguments&... arguments) const {
    auto count = static_cast<int32_t>(results.size());
    // This is one expression, so that the temporaries outlive the call.
    check(host().operator_call(
        handle_,
        std::array<rt_value, sizeof...(Arguments)>{detail::Argument(arguments).value()...}.data(),
        sizeof...(Arguments), results.data(), &count));
    return count;
  }

  const rt_operator* handle_ = nullptr;
};

}  // namespace rt
