// A residual MLP that denoises a signal. Its activation function is a custom kernel.
#include <runtime/function.hpp>
#include <runtime/model.hpp>

#include <cmath>

namespace {

using rt::Init;
using rt::Linear;
using rt::Option;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

// Exposes a tensor's elements as contiguous fp32, whatever the run's precision.
class Floats {
 public:
  explicit Floats(const Tensor& tensor) : raw_(rt::contiguous(rt::to(tensor, RT_FLOAT32))) {
    // A GPU kernel would get the same pointer, and be launched on rt::RawTensor::cuda_stream().
    if (!raw_.in_main_memory()) rt::refuse("the snake kernel is for the CPU; set run.device=cpu");
    data_ = raw_.data<float>();
  }
  float& operator[](int64_t index) const { return data_[index]; }

 private:
  rt::RawTensor raw_;
  float* data_ = nullptr;
};

// Computes y = x + sin(a x)^2 / a, with one learned frequency a. It saves only its inputs for the
// backward pass, whereas ATen operators would also save the intermediate values.
//
// It receives the rows and columns of this rank, which may be none. Its gradient for `a` covers
// only those, and the host all-reduces it.
class Snake : public rt::Function {
 public:
  rt::Tensors forward(const rt::Tensors& inputs) override {
    x_ = inputs[0];
    frequency_ = inputs[1];
    const Tensor result = Tensor::empty(x_.shape(), RT_FLOAT32);
    const Floats x(x_), y(result);
    const float a = Floats(frequency_)[0];
    for (int64_t i = 0, count = x_.numel(); i < count; ++i) {
      const float sine = std::sin(a * x[i]);
      y[i] = x[i] + sine * sine / a;
    }
    return {rt::to(result, x_.dtype())};
  }

  rt::Tensors backward(const rt::Tensors& output_gradients) override {
    const Tensor x_gradient = Tensor::empty(x_.shape(), RT_FLOAT32);
    const Floats x(x_), dy(output_gradients[0]), dx(x_gradient);
    const float a = Floats(frequency_)[0];
    double da = 0;
    for (int64_t i = 0, count = x_.numel(); i < count; ++i) {
      const float sine = std::sin(a * x[i]), slope = std::sin(2 * a * x[i]);
      dx[i] = dy[i] * (1 + slope);
      da += dy[i] * (x[i] * slope - sine * sine / a) / a;
    }
    return {rt::to(x_gradient, x_.dtype()),
            rt::to(Tensor::of(std::vector{da}, {1}), frequency_.dtype())};
  }

 private:
  Tensor x_, frequency_;
};

class Denoiser : public rt::Model {
 public:
  static constexpr const char* name = "custom_kernel";
  static constexpr const char* summary = "A denoiser with a custom activation kernel";

  static std::vector<Option> options() {
    return {
        Option::integer("channels", "Values in each row of the signal")
            .defaults_to("8")
            .at_least(1),
        Option::integer("width", "The hidden size").defaults_to("32").at_least(1),
        Option::integer("layers", "The number of transformer blocks").defaults_to("2").at_least(1),
        Option::real("noise", "The noise's standard deviation").defaults_to("0.5").at_least(0),
    };
  }

  Denoiser(const rt::Options& options, rt_blueprint* blueprint)
      : Model(blueprint),
        channels_(options.get<int64_t>("channels")),
        width_(options.get<int64_t>("width")) {
    signal_ = add_field({.name = "signal",
                         .dtype = RT_FLOAT32,
                         .dimensions = {{"length", 32}, {nullptr, channels_}},
                         .elements_per_token = channels_});
    error_ = add_term("squared_error");
    add_input(options.get<double>("noise"));
    for (int64_t layer = 0; layer < options.get<int64_t>("layers"); ++layer) add_block(layer);
    add_output();
  }

  rt::Counts count(const rt::SampleView& sample) const {
    const int64_t length = sample[signal_].shape[0];
    return {length, {length * channels_}};
  }

 private:
  Stream rows_of(const Pass& pass) const { return pass.stream("rows", pass[signal_].sizes()); }

  // A field holds all rows of the micro-batch, and `take` picks this rank's.
  Tensor clean_signal(const Pass& pass) const {
    const Stream rows = rows_of(pass);
    return rows.take(rt::reshape(pass[signal_].tensor(), {rows.info().whole_rows, channels_}));
  }

  Linear add_linear(const std::string& key, int64_t out, int64_t in,
                    const std::vector<rt_segment>& split = {}) {
    return {add_parameter({key, {out, in}, Init::uniform(1 / std::sqrt(in)), split})};
  }

  void add_input(double deviation) {
    const Linear input = add_linear("input", width_, channels_);
    add_unit({.name = "input", .parameters = {input.weight}, .writes = {"x"}},
             [=, this](const Pass& pass) {
               const Stream rows = rows_of(pass);
               const Tensor noise = rt::random(rows, "noise", RT_NORMAL, channels_) * deviation;
               const Tensor noisy = rt::to(clean_signal(pass) + noise, pass.compute_dtype());
               pass.write("x", rt::linear(rows, noisy, input));
             });
  }

  void add_block(int64_t layer) {
    const std::string key = rt::text("blocks.", layer);
    const int64_t inner = 4 * width_;
    const rt::Parameter first = next_parameter();
    const Linear up = add_linear(key + ".up", inner, width_, {{0, "mlp", inner, 1}});
    const Linear down = add_linear(key + ".down", width_, inner, {{1, "mlp", inner, 1}});
    const rt::Parameter frequency = add_parameter({.name = key + ".frequency",
                                                   .shape = {1},
                                                   .init = Init::constant(1),
                                                   .flags = RT_PARAMETER_FLOAT32});
    add_unit({.name = key,
              .parameters = parameters_since(first),
              .reads = {"x"},
              .writes = {"x"},
              .flops_per_token = static_cast<double>(4 * width_ * inner),
              .flags = RT_UNIT_BLOCK},
             [=, this](const Pass& pass) {
               const Stream rows = rows_of(pass);
               const Tensor x = pass.read("x");
               const rt::Tensors hidden = rt::apply(std::make_unique<Snake>(),
                                                    {rt::linear(rows, x, up), pass[frequency]}, 1);
               pass.write("x", x + rt::linear(rows, hidden[0], down));
             });
  }

  void add_output() {
    const Linear output = add_linear("output", channels_, width_);
    add_unit({.name = "output", .parameters = {output.weight}, .reads = {"x"}},
             [=, this](const Pass& pass) {
               const Stream rows = rows_of(pass);
               const Tensor guess = rt::to(rt::linear(rows, pass.read("x"), output), RT_FLOAT32);
               const Tensor error = guess - clean_signal(pass);
               pass.add_loss(error_, rows, rt::sum(error * error, 1));
             });
  }

  int64_t channels_, width_;
  rt::Field signal_;
  rt::Term error_;
};

}  // namespace

RT_MODEL_PLUGIN(Denoiser)
