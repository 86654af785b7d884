// Plain data parallelism: every rank holds the whole model and gets different samples, and the
// gradients are all-reduced once per step. runtime/strategy.hpp lists the other hooks.
#include <runtime/strategy.hpp>

namespace {

using rt::Option;
using rt::Tensor;

class Replicas {
 public:
  static constexpr const char* name = "@NAME@";
  static constexpr const char* summary =
      "Replicates the model, and all-reduces gradients once per step";

  // These are the keys of [strategy.NAME]. `--strategy NAME=2` sets `size`.
  static std::vector<Option> options() {
    return {Option::integer("size", "The number of replicas. Default: all remaining ranks")
                .at_least(1)};
  }

  Replicas(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : parameter_count_(std::ssize(model.parameters())) {
    layout.claim(RT_AXIS_REPLICATE, options.find<int64_t>("size").value_or(RT_REMAINING_RANKS));
  }

  // The mesh is now fixed. The strategy supplies the tensors, and the host initializes and updates
  // them.
  void setup(const rt::Layout& layout) {
    if (layout.info().updates_in_backward != 0) {
      rt::refuse(name, " sums gradients after the backward pass; set optimizer.in_backward=false");
    }
    replicas_ = layout.group(RT_AXIS_REPLICATE);
    for (int32_t index = 0; index < parameter_count_; ++index) {
      const rt_local_parameter parameter = layout.parameter(index);
      if (parameter.present != 0) layout.place(index, allocate(parameter));
    }
  }

  void on_event(const rt_event& event) {
    if (event.kind == RT_BEGIN_STEP) {
      for (const Gradient& gradient : gradients_) rt::zero_(gradient.values);
    } else if (event.kind == RT_FINISH_GRADIENTS) {
      sum_gradients();
    }
  }

 private:
  struct Gradient {
    Tensor values;
    rt_dtype reduce_dtype;
  };

  rt::Placement allocate(const rt_local_parameter& parameter) {
    const rt::Shape shape(parameter.shape, parameter.shape + parameter.ndim);
    const rt::Shape flat{rt::element_count(shape)};
    rt::Placement where{.value = rt::zeros(shape, parameter.compute_dtype),
                        .summed_axes = RT_AXIS_REPLICATE};  // the host reduces over the other axes
    where.master = rt::alias(where.value, 0, flat);
    if (parameter.master_dtype != parameter.compute_dtype) {
      where.working = std::exchange(where.master, rt::zeros(flat, parameter.master_dtype));
    }
    if (parameter.trainable != 0) {
      where.gradient = rt::zeros(shape, parameter.gradient_dtype);
      where.master_gradient = rt::alias(where.gradient, 0, flat);
      gradients_.push_back({where.master_gradient, parameter.reduce_dtype});
    }
    return where;
  }

  // This sums and does not average, since each rank's loss is already divided by the global count.
  void sum_gradients() const {
    for (const Gradient& gradient : gradients_) {
      const Tensor sum = rt::to(gradient.values, gradient.reduce_dtype);
      replicas_.all_reduce(sum).wait();
      rt::copy_(gradient.values, sum);
    }
  }

  int64_t parameter_count_;
  rt::Group replicas_;
  std::vector<Gradient> gradients_;
};

}  // namespace

RT_STRATEGY_PLUGIN(Replicas)
