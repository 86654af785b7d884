// FLUX.1 (Black Forest Labs, 2024) with a ControlNet (Zhang et al., 2023), trained by flow
// matching.
#pragma once

#include "inputs.h"
#include "tower.h"

namespace flux {

class Sampler;
class Preparer;

// The units are, in order: those of Inputs, "noise", the ControlNet's, the base model's, and
// "decoder" when sampling.
class Flux : public rt::Model {
 public:
  static constexpr const char* name = "flux_controlnet";
  static constexpr const char* summary =
      "A ControlNet on the frozen Flux transformer, or that transformer itself";
  static std::vector<rt::Option> options() { return Config::options(); }
  using Sampler = flux::Sampler;
  using Preparer = flux::Preparer;

  Flux(const rt::Options& options, rt_blueprint* blueprint);

  rt::Counts count(const rt::SampleView& sample) const { return inputs.count(sample); }
  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const {
    inputs.count_work(sample, units);
  }
  rt::Tensor import_parameter(const rt::Archive& archive, rt::Parameter parameter) const;
  static bool ignores_stored(std::string_view stored_name);
  // Hashes what training reads from files that are not exported: the scheduler and the tokenizers.
  uint64_t contents_hash() const;

  // Writes what the towers read besides the inputs. `sigma` is [samples, 1].
  static void write_conditions(const rt::Pass& pass, const rt::Tensor& noisy,
                               const rt::Tensor& sigma, double guidance, double conditioning_scale);
  // Predicts the velocity from latents to noise, as fp32 [image rows, in_channels]. Call it in the
  // head's unit.
  rt::Tensor predict(const rt::Pass& pass) const;

  const Config config;
  const Inputs inputs;
  const rt::Blueprint blueprint;
  int32_t noise_unit = 0, head_unit = 0;

 private:
  rt::Tensor sample_sigmas(const rt::Pass& pass) const;
  void add_noise(const rt::Pass& pass) const;
  void add_controlnet();
  void add_base();
  // Returns the ControlNet block whose residual is added after this base block, if there is one.
  std::optional<int64_t> controller_of(int64_t block) const;

  Tower base_;
  std::optional<Tower> controlnet_;
  rt::Linear head_modulation_, head_;
  rt::Term loss_;
};

}  // namespace flux
