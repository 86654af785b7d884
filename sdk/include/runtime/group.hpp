// Collectives between the ranks of a group.
#pragma once

#include <runtime/tensor.hpp>

#include <utility>

namespace rt {

// A pending collective or copy. Do not touch its tensors until `wait` returns.
class Work {
 public:
  Work() = default;
  explicit Work(rt_work* handle) : handle_(handle) {}
  Work(Work&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Work& operator=(Work&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  // The destructor does not wait. Work is only dropped after the run has failed, when the peers may
  // never answer.
  ~Work() = default;

  void wait() {
    if (handle_ != nullptr) check(host().work_wait(std::exchange(handle_, nullptr)));
  }

 private:
  rt_work* handle_ = nullptr;
};

class Group {
 public:
  Group() = default;
  explicit Group(rt_group* handle) : handle_(handle) {}

  rt_group* get() const { return handle_; }
  int32_t size() const { return host().group_size(handle_); }
  int32_t rank() const { return host().group_rank(handle_); }
  Tensor allocate(int64_t count, rt_dtype dtype) const {
    return Tensor::from(host().group_allocate, handle_, count, dtype);
  }

  [[nodiscard]] Work all_reduce(const Tensor& tensor, int32_t reduction = RT_SUM) const {
    return start(host().all_reduce, tensor.get(), reduction);
  }
  [[nodiscard]] Work all_gather(const Tensor& whole, const Tensor& part) const {
    return start(host().all_gather, whole.get(), part.get());
  }
  [[nodiscard]] Work reduce_scatter(const Tensor& part, const Tensor& whole) const {
    return start(host().reduce_scatter, part.get(), whole.get());
  }

  [[nodiscard]] Work send(const Tensor& tensor, int32_t peer) const {
    return start(host().send, tensor.get(), peer);
  }
  [[nodiscard]] Work receive(const Tensor& tensor, int32_t peer) const {
    return start(host().receive, tensor.get(), peer);
  }

 private:
  template <typename Collective, typename... Arguments>
  Work start(Collective collective, Arguments... arguments) const {
    rt_work* work = nullptr;
    check(collective(handle_, arguments..., &work));
    return Work(work);
  }

  rt_group* handle_ = nullptr;
};

}  // namespace rt
