// A Step lets a strategy schedule the forward and backward passes of one global batch.
#pragma once

#include <runtime/tensor.hpp>

#include <string>

namespace rt {

struct Carried {
  Tensor tensor;  // an empty handle if there is none
  bool differentiable = false;
};

class Step {
 public:
  explicit Step(rt_step* handle) : handle_(handle) { host().step_describe(handle, &info_); }

  rt_step* get() const { return handle_; }
  int32_t micro_batch_count() const { return info_.micro_batch_count; }
  bool training() const { return info_.training != 0; }
#if RT_ABI_MINOR >= 1
  bool recomputes() const { return info_.recomputes != 0; }
#endif

  void forward(int32_t micro_batch, int32_t unit, int32_t next_unit) const {
    check(host().step_forward(handle_, micro_batch, unit, next_unit));
  }
  void backward(int32_t micro_batch, int32_t unit, int32_t next_unit) const {
    check(host().step_backward(handle_, micro_batch, unit, next_unit));
  }
  void finish(int32_t micro_batch) const { host().step_finish(handle_, micro_batch); }

  // `side` is RT_CARRY_VALUE or RT_CARRY_GRADIENT.
  Carried take(int32_t micro_batch, int32_t side, const std::string& key) const {
    int32_t differentiable = 0;
    Tensor tensor =
        Tensor::from(host().step_take, handle_, micro_batch, side, key.c_str(), &differentiable);
    return {std::move(tensor), differentiable != 0};
  }
  void put(int32_t micro_batch, int32_t side, const std::string& key,
           const Carried& carried) const {
    check(host().step_put(handle_, micro_batch, side, key.c_str(), carried.differentiable ? 1 : 0,
                          carried.tensor.get()));
  }

 private:
  rt_step* handle_;
  rt_step_info info_ = sized<rt_step_info>();
};

}  // namespace rt
