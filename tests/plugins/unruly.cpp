// A model that breaks one of the ABI's rules on request.
#include <runtime/function.hpp>
#include <runtime/model.hpp>

#include <csignal>
#include <cstdlib>
#include <thread>

namespace {

using rt::host;
using rt::Tensor;

constexpr uint32_t kUnknownFlag = 1 << 10;
constexpr int32_t kUnknownKind = 4;

// A sanitizer would end the process before the host saw the fault.
[[gnu::no_sanitize("undefined")]] void crash() {
  static int* volatile nowhere = nullptr;
  *nowhere = 1;  // NOLINT(clang-analyzer-core.NullDereference)
}

int descend(int depth) {
  volatile char frame[1024]{};
  return depth < 0 ? 0 : descend(depth + 1) + frame[0];
}

class Square : public rt::Function {
 public:
  explicit Square(std::string fault) : fault_(std::move(fault)) {}

  rt::Tensors forward(const rt::Tensors& inputs) override {
    x_ = rt::contiguous(inputs[0]);
    const rt::RawTensor x(x_);
    Tensor result = Tensor::empty(x_.shape(), RT_FLOAT32);
    const rt::RawTensor raw(result);
    for (int64_t i = 0; i < x_.numel(); ++i)
      raw.data<float>()[i] = x.data<float>()[i] * x.data<float>()[i];
    return {result};
  }
  rt::Tensors backward(const rt::Tensors& gradients) override {
    if (fault_ == "crash_in_backward") crash();
    if (fault_ == "throw_in_backward") throw std::runtime_error("a planted fault");
    return {gradients[0] * x_ * (fault_ == "wrong_gradient" ? 2.05 : 2.0)};
  }

 private:
  std::string fault_;
  Tensor x_;
};

class Unruly : public rt::Model {
 public:
  static constexpr const char* name = "unruly";
  static constexpr const char* summary = "A model for tests";
  static std::vector<rt::Option> options() {
    const char* variable = std::getenv("UNRULY");
    const std::string declared = variable != nullptr ? variable : "";
    if (declared == "crash") crash();
    if (declared == "throw") throw std::runtime_error("a planted fault");
    if (declared == "host_key") return {rt::Option::string("freeze", "One of the host's")};
    if (declared == "dotted") return {rt::Option::string("rope.base", "No bare key")};
    rt::Option width =
        rt::Option::integer("width", "Of a row").defaults_to(declared == "default" ? "0" : "4");
    if (declared == "flag") width.flags |= kUnknownFlag;
    return {rt::Option::string("fault", "What goes wrong").defaults_to("''"),
            declared == "unbounded" ? width : width.at_least(1)};
  }

  Unruly(const rt::Options& options, rt_blueprint* blueprint)
      : Model(blueprint), fault(options.get<std::string>("fault")) {
    ids_ = add_field({"input_ids", RT_INT64, {{"length", 5}}, 33});
    add_field({"labels", RT_INT64, {{"length", 5}}, 33, RT_FIELD_LABELS});
    loss_ = add_term("loss");
    table_ = add_parameter({"table", {33, options.get<int64_t>("width")}, rt::Init::normal(1)});
    add_unit({"only", {table_}}, [this](const rt::Pass& pass) { forward(pass); });
    declare_wrongly();
  }

  rt::Counts count(const rt::SampleView& sample) const {
    const int64_t length = rt::element_count(sample[ids_]);
    return {length, {fault == "negative_count" ? -3 : fault == "no_count" ? 0 : length}};
  }

  const std::string fault;

 private:
  void declare_wrongly() {
    const rt::Init init = rt::Init::normal(1);
    if (fault == "parameter_flag") add_parameter({"odd", {4}, init, {}, kUnknownFlag});
    if (fault == "field_flag") add_field({"odd", RT_INT64, {{"length", 5}}, 33, kUnknownFlag});
    if (fault == "term_flag") add_term("odd", kUnknownFlag);
    if (fault == "segment_name") add_parameter({"odd", {4, 4}, init, {{0, "ffn", 4, 1}}});
    if (fault == "host_property") add_property("runtime.odd", "");
  }

  void forward(const rt::Pass& pass) const {
    const rt::Stream rows = pass.stream("tokens", pass[ids_].sizes());
    Tensor x = rt::embedding(rows, pass[ids_].tensor(), table_);
    misuse_handles(rows, x);
    if (fault == "crash") crash();
    if (fault == "crash_on_thread") std::jthread(crash).join();
    if (fault == "overflow") descend(0);
    if (fault == "abort") std::abort();
    if (fault == "exit") std::exit(0);
    for (int i = 0; fault == "every_other_gradient" && i < 63; ++i)
      x = x +
          rt::apply(std::make_unique<Square>(i % 2 == 1 ? "wrong_gradient" : ""), {x}, 1)[0] * 1e-3;
    if (fault == "no_loss") return;
    if (fault == "activation_kind") x = rt::activation(rows, kUnknownKind, x);
    if (fault == "rows_of_its_own")
      x = x *
          static_cast<double>(x.size(0) < rt::element_count(pass[ids_].tensor().shape()) ? 2 : 1);
    if (fault == "keeps_state") x = x * static_cast<double>(++passes_);
    if (fault == "mixes_samples") x = x + rt::sum(x, 0);
    if (fault == "needs_a_sample") x = x * static_cast<double>(pass[ids_].sizes().at(0));
    pass.add_loss(loss_, rows, rt::sum(rt::apply(std::make_unique<Square>(fault), {x}, 1)[0], 1));
  }

  void misuse_handles(const rt::Stream& rows, const Tensor& x) const {
    rt_tensor* released = (x * 2).get();
    const Tensor newer = x * 3;  // it would take the released one's address
    rt_tensor* out = nullptr;
    rt_array array{};
    int64_t garbage[8]{};
    auto layer = rt::sized<rt_norm>();
    layer.input = x.get();
    layer.weight = released;
    if (fault == "leak") host().tensor_retain(x.get());
    if (fault == "released") rt::check(host().stream_take(rows.pass(), rows.get(), released, &out));
    if (fault == "released_twice") host().tensor_release(released);
    if (fault == "released_in_struct") rt::check(host().norm(rows.pass(), &layer, &out, nullptr));
    if (fault == "null") host().tensor_describe(nullptr, &array);
    if (fault == "null_on_thread")
      std::jthread([&] { host().tensor_describe(nullptr, &array); }).join();
    if (fault == "garbage")
      rt::check(host().pass_read(reinterpret_cast<rt_pass*>(garbage), "x", &out));
    if (fault == "other_kind")
      rt::check(
          host().stream_take(rows.pass(), reinterpret_cast<rt_stream*>(x.get()), x.get(), &out));
    if (fault == "ignores_errors") {
      rt_error* error = host().pass_parameter(rows.pass(), 0, &out);
      error != nullptr ? host().error_destroy(error) : host().tensor_release(out);
    }
  }

  rt::Field ids_;
  rt::Term loss_;
  rt::Parameter table_;
  mutable int passes_ = 0;
};

// With a forward pass that the C++ layer does not guard.
rt_plugin describe() {
  rt_plugin plugin = rt::detail::describe_model<Unruly>();
  static const rt_model_api guarded = *plugin.model;
  static rt_model_api api = guarded;
  api.forward = [](void* self, int32_t unit, rt_pass* pass) {
    const std::string& fault = static_cast<Unruly*>(self)->fault;
    if (fault == "escape") throw std::runtime_error("a planted fault");
    return fault == "own_error" ? static_cast<rt_error*>(self) : guarded.forward(self, unit, pass);
  };
  plugin.model = &api;
  return plugin;
}

}  // namespace

RT_DETAIL_PLUGIN(describe())
