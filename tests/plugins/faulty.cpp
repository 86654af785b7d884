// Data parallelism with a planted fault, which `runtime verify` must catch.
#include <runtime/strategy.hpp>

#include <cmath>

namespace {

class Faulty {
 public:
  static constexpr const char* name = "faulty";
  static constexpr const char* summary = "A strategy for tests";
  static std::vector<rt::Option> options() {
    return {
        rt::Option::string("fault", "What goes wrong")
            .required()
            .one_of(
                "none|drop|scale|scale_one_rank|nan|inf|other_collective|reads_early|writes_early|"
                "sums_a_copy|sums_int16"),
        rt::Option::string("victim", "The parameter that it happens to")
            .defaults_to("'lm_head.dense.weight'")};
  }

  Faulty(const rt::Options& options, const rt::Blueprint& model, const rt::Layout& layout)
      : model_(model),
        fault_(options.get<std::string>("fault")),
        victim_(options.get<std::string>("victim")) {
    layout.claim(RT_AXIS_REPLICATE, RT_REMAINING_RANKS);
  }

  // It keeps only the victim; the host sees to the other parameters.
  void setup(const rt::Layout& layout) {
    group_ = layout.group(RT_AXIS_REPLICATE, name);
    int32_t index = 0;
    while (model_.parameters().at(index)->name != victim_) ++index;
    const rt_local_parameter local = layout.parameter(index);
    const rt::Shape shape(local.shape, local.shape + local.ndim);
    const rt::Tensor value = rt::zeros({rt::element_count(shape)}, RT_FLOAT32);
    gradient_ = rt::zeros(value.shape(), RT_FLOAT32);
    reduce_dtype_ = local.reduce_dtype;
    if (local.compute_dtype != RT_FLOAT32) rt::refuse(name, " computes only in fp32");
    layout.place(index, {.value = rt::alias(value, 0, shape),
                         .gradient = rt::alias(gradient_, 0, shape),
                         .master = value,
                         .master_gradient = gradient_,
                         .summed_axes = RT_AXIS_REPLICATE});
  }

  void on_event(const rt_event& event) {
    if (event.kind == RT_BEGIN_STEP) {
      rt::zero_(gradient_);
      ++step_;
    }
    if (event.kind != RT_FINISH_GRADIENTS || fault_ == "drop") return;
    const bool is_second = group_.rank() == 1;
    if (is_second && (step_ == 2 || step_ == 3) && (fault_ == "nan" || fault_ == "inf")) {
      rt::add_(gradient_, rt::Tensor::of(std::vector{fault_ == "nan" ? NAN : INFINITY}, {1}));
    }
    if (fault_ == "sums_int16") group_.all_reduce(rt::zeros({1}, RT_INT16)).wait();
    rt::Work summing =
        group_.all_reduce(fault_ == "sums_a_copy" ? rt::to(gradient_, reduce_dtype_) : gradient_);
    const rt::Tensor early = gradient_ * 1;
    if (fault_ == "writes_early") rt::zero_(gradient_);
    summing.wait();
    if (fault_ == "reads_early") rt::copy_(gradient_, early);
    if (fault_ == "scale" || (fault_ == "scale_one_rank" && is_second))
      rt::copy_(gradient_, gradient_ * 1.01);
    // With no elements it neither hangs nor changes a result, so only the logs can show it.
    if (fault_ == "other_collective" && is_second)
      group_.all_reduce(rt::zeros({0}, RT_FLOAT32)).wait();
  }

 private:
  rt::Blueprint model_;
  std::string fault_, victim_;
  rt::Group group_;
  rt::Tensor gradient_;
  rt_dtype reduce_dtype_ = RT_FLOAT32;
  int step_ = 0;
};

}  // namespace

RT_STRATEGY_PLUGIN(Faulty)
