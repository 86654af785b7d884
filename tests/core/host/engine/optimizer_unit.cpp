// The expected weights are worked out from the formulas in torch.optim's documentation.
#include "engine/optimizer.h"

#include "base/paths.h"
#include "bindings/host_table.h"
#include "settings/options.h"
#include "unit.h"

namespace runtime {
namespace {

PluginSection toy_section() {
  const fs::path file = program_path().parent_path() / TOY_PLUGIN;
  const Plugin& plugin = Plugin::load(file, host_table());
  Declarations options = host_options("model");
  std::ranges::copy(plugin.options(), std::back_inserter(options));
  return {&plugin, {"model", options, raw_section({{"plugin", "'toy'"}})}};
}

// Trains the parameter "style.up.bias", whose elements start at 1, with a learning rate of 0.1.
class OneParameter {
 public:
  explicit OneParameter(const TomlValues& optimizer, const TomlValues& ema = {})
      : settings_(raw_section(optimizer)) {
    for (const rt_parameter& declared : model_.blueprint().parameters)
      parameters_.emplace_back(std::ssize(parameters_), declared, /*trainable=*/true, device());
    for (Parameter& parameter : parameters_) parameter.place_whole(device());
    trained_ = &*std::ranges::find(parameters_, "style.up.bias", &Parameter::name);
    trained_->master.fill_(1);
    trained_->open_own_gradient();
    optimizer_.emplace(settings_, EmaSettings(raw_section(ema)), model_, parameters_, device());
    optimizer_->start_ema();
  }

  // Returns the new weight. `norm` is the global gradient norm.
  doctest::Approx step(double gradient, double norm = 1) {
    trained_->master_gradient.fill_(gradient);
    optimizer_->update({trained_}, updates_++, 0.1,
                       optimizer_->clip_factor(host_tensor(std::vector{norm})[0]));
    return value_of(trained_->master);
  }
  doctest::Approx ema() const { return value_of(optimizer_->ema_state().at(trained_->index).flat); }

 private:
  static doctest::Approx value_of(const at::Tensor& flat) {
    CHECK(flat.min().item<double>() == doctest::Approx(flat.max().item<double>()).epsilon(1e-6));
    return doctest::Approx(flat[0].item<double>()).epsilon(1e-6);
  }

  PluginSection section_ = toy_section();
  Model model_{section_, nullptr, nullptr};
  OptimizerSettings settings_;
  Parameters parameters_;
  Parameter* trained_;
  std::optional<Optimizer> optimizer_;
  int64_t updates_ = 0;
};

TEST_CASE("SGD adds weight decay to the gradient before the momentum") {
  OneParameter sgd({{"name", "'sgd'"}, {"momentum", "0.5"}, {"weight_decay", "0.25"}});
  CHECK(sgd.step(2) == 1 - 0.1 * 2.25);
  CHECK(sgd.step(-1) == 0.775 - 0.1 * (0.5 * 2.25 - 1 + 0.25 * 0.775));
}

TEST_CASE("AdamW corrects the bias of both moments, and decays the weight directly") {
  OneParameter adamw({{"betas", "[0.5, 0.75]"}, {"eps", "0.5"}, {"weight_decay", "0.25"}});
  // The moments are 1 and 1, and then 0 and 1.
  CHECK(adamw.step(2) == 0.975 - 0.1 * 2 / (2 + 0.5));
  CHECK(adamw.step(-1) == 0.895 * 0.975);
  // Now they are 1.5 and 3.
  CHECK(adamw.step(3) == 0.872625 * 0.975 - 0.1 * (1.5 / 0.875) / (std::sqrt(3 / 0.578125) + 0.5));
}

TEST_CASE("Adam adds weight decay to the gradient") {
  OneParameter adam({{"name", "'adam'"}, {"eps", "0.5"}, {"weight_decay", "0.25"}});
  CHECK(adam.step(2) == 1 - 0.1 * 2.25 / (2.25 + 0.5));
}

TEST_CASE("no_decay exempts a parameter, and the longest pattern of lr_scale wins") {
  OneParameter sgd({{"name", "'sgd'"},
                    {"weight_decay", "0.25"},
                    {"no_decay", "'*.bias'"},
                    {"lr_scale", "{'style*' = 2, '*.up.bias' = 3, 'style.down.bias' = 4}"}});
  CHECK(sgd.step(2) == 1 - 0.1 * 3 * 2);
}

TEST_CASE("clipping only shrinks a gradient, and a norm of NaN skips the update") {
  OneParameter sgd({{"name", "'sgd'"}, {"clip_norm", "2"}});
  CHECK(sgd.step(1, /*norm=*/1) == 0.9);
  CHECK(sgd.step(1, /*norm=*/8) == 0.875);
  CHECK(sgd.step(1, /*norm=*/NAN) == 0.875);
}

TEST_CASE("the EMA starts at the weight, and follows the updated one") {
  OneParameter sgd({{"name", "'sgd'"}}, {{"decay", "0.75"}});
  sgd.step(4);
  CHECK(sgd.ema() == 0.75 * 1 + 0.25 * 0.6);
  sgd.step(4);
  CHECK(sgd.ema() == 0.75 * 0.9 + 0.25 * 0.2);
}

}  // namespace
}  // namespace runtime
