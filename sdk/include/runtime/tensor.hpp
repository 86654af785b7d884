// A reference-counted handle to one of the host's tensors.
#pragma once

#include <runtime/host.hpp>

#include <functional>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace rt {

using Shape = std::vector<int64_t>;

inline int64_t element_count(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

inline int64_t element_count(const rt_array& array) {
  return element_count({array.shape, static_cast<size_t>(array.ndim)});
}

template <typename T>
inline constexpr rt_dtype dtype_of = 0;
template <>
inline constexpr rt_dtype dtype_of<float> = RT_FLOAT32;
template <>
inline constexpr rt_dtype dtype_of<double> = RT_FLOAT64;
template <>
inline constexpr rt_dtype dtype_of<int64_t> = RT_INT64;
template <>
inline constexpr rt_dtype dtype_of<uint8_t> = RT_UINT8;

// Returns the array's elements, which must be of type T.
template <typename T>
std::span<const T> elements(const rt_array& array) {
  const int64_t count = element_count(array);
  if (array.dtype != dtype_of<T> || (array.data == nullptr && count > 0)) {
    fail("the elements have another dtype, are not contiguous, or are not in CPU memory");
  }
  return {static_cast<const T*>(array.data), static_cast<size_t>(count)};
}

// The result borrows both arguments.
template <typename T>
rt_array as_array(const std::vector<T>& values, const Shape& shape) {
  if (element_count(shape) != std::ssize(values)) {
    fail(values.size(), " values do not fill a shape of ", element_count(shape), " elements");
  }
  return {dtype_of<T>, static_cast<int32_t>(shape.size()), shape.data(), values.data()};
}

class Tensor {
 public:
  Tensor() = default;
  Tensor(const Tensor& other) : handle_(other.handle_) {
    if (handle_ != nullptr) host().tensor_retain(handle_);
  }
  Tensor(Tensor&& other) noexcept : handle_(other.release()) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Tensor() {
    if (handle_ != nullptr) host().tensor_release(handle_);
  }

  // Takes over an owned handle.
  static Tensor adopt(rt_tensor* handle) {
    Tensor tensor;
    tensor.handle_ = handle;
    return tensor;
  }
  static Tensor borrow(rt_tensor* handle) {
    if (handle != nullptr) host().tensor_retain(handle);
    return adopt(handle);
  }
  // Calls a host function whose last argument receives a tensor.
  template <typename Function, typename... Arguments>
  static Tensor from(Function function, Arguments... arguments) {
    rt_tensor* handle = nullptr;
    check(function(arguments..., &handle));
    return adopt(handle);
  }

  // Copies `values` to the run's device.
  template <typename T>
  static Tensor of(const std::vector<T>& values, const Shape& shape) {
    const rt_array array = as_array(values, shape);
    return from(host().tensor_create, &array);
  }
  static Tensor empty(const Shape& shape, rt_dtype dtype) {
    const rt_array array{dtype, static_cast<int32_t>(shape.size()), shape.data(), nullptr};
    return from(host().tensor_create, &array);
  }

  explicit operator bool() const { return handle_ != nullptr; }
  rt_tensor* get() const { return handle_; }
  rt_tensor* release() { return std::exchange(handle_, nullptr); }

  rt_array array() const {
    if (handle_ == nullptr) fail("an empty tensor handle was used");
    rt_array array{};
    host().tensor_describe(handle_, &array);
    return array;
  }
  // Returns a contiguous copy in CPU memory, whose data `array` exposes. On a GPU, this
  // synchronizes.
  Tensor in_main_memory() const { return from(host().tensor_to_main_memory, handle_); }
  // Copies a tensor from CPU memory to the run's device.
  Tensor on_device() const {
    const Tensor dense = array().data != nullptr ? *this : in_main_memory();
    const rt_array described = dense.array();
    return from(host().tensor_create, &described);
  }
  rt_dtype dtype() const { return array().dtype; }
  int64_t numel() const { return element_count(array()); }
  Shape shape() const {
    const rt_array described = array();
    return {described.shape, described.shape + described.ndim};
  }
  // A negative axis counts from the end.
  int64_t size(int axis) const {
    const Shape sizes = shape();
    return sizes.at(axis < 0 ? axis + std::ssize(sizes) : axis);
  }

 private:
  rt_tensor* handle_ = nullptr;
};

}  // namespace rt
