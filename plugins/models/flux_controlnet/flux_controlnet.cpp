#include "flux_controlnet.h"

#include <numbers>

#include <runtime/kit/files/hash.hpp>

#include "names.h"
#include "tasks.h"

namespace flux {
namespace {

using rt::op;
using rt::Pass;
using rt::Tensor;

constexpr double kTimesteps = 1000;

std::string residual_key(int64_t block) {
  return rt::text("residual ", block);
}

}  // namespace

Flux::Flux(const rt::Options& options, rt_blueprint* handle)
    : Model(handle),
      config(options, task()),
      inputs(*this, config),
      blueprint(handle),
      noise_unit(unit_count()),
      base_(*this, "transformer", config.base, config.controlnet ? components::kFrozen : 0),
      loss_(add_term("flow")) {
  add_unit({"noise",
            {},
            {"latents"},
            {"noisy", "target", "sigma", "guidance", "strength", "cos", "sin"}},
           [this](const Pass& pass) { add_noise(pass); });
  if (config.controlnet) add_controlnet();
  add_base();
  if (task() == "sample" && inputs.autoencoder() != nullptr)
    add_unit({"decoder", inputs.autoencoder()->decoder}, {});  // the sampler runs it

  // diffusers' pipelines take no adapters for a ControlNet.
  if (!config.controlnet) add_property("lora.component", "transformer");
  add_property(RT_PROPERTY_WEIGHTS_STEM, "diffusion_pytorch_model");
  for (const auto& [file, contents] : config.export_files())
    add_export_file(file.c_str(), contents);
}

uint64_t Flux::contents_hash() const {
  rt::files::Hash hash = rt::files::Hash().add(rt::text(config.scheduler.training_shift()));
  for (const rt::files::Path folder : {config.t5_tokenizer, config.clip_tokenizer}) {
    for (const char* file : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                             "added_tokens.json", "spiece.model", "vocab.json", "merges.txt"}) {
      if (!folder.empty()) hash.add_bytes_of(folder / file);
    }
  }
  return hash.value();
}

// ---- Flow matching ----

// Samples one sigma in [1/1000, 1] per sample, as diffusers' training script does.
Tensor Flux::sample_sigmas(const Pass& pass) const {
  const bool is_logit = config.weighting_scheme == "logit_normal";
  Tensor u = rt::random(pass.samples(), "timestep", is_logit ? RT_NORMAL : RT_UNIFORM, 1);
  if (is_logit) u = op<"sigmoid">()(u * config.logit_std + config.logit_mean);
  if (config.weighting_scheme == "mode") {
    const Tensor bend = op<"square">()(rt::cos(u * (std::numbers::pi / 2))) - 1 + u;
    u = (u + bend * config.mode_scale) * -1 + 1;
  }
  const Tensor index = op<"clamp">()(op<"floor">()(u * kTimesteps), 0, kTimesteps - 1);
  const Tensor sigma = (index * -1 + kTimesteps) / kTimesteps;
  const double shift = config.scheduler.training_shift();
  return sigma * shift / (sigma * (shift - 1) + 1);
}

void Flux::add_noise(const Pass& pass) const {
  const Tokens tokens = inputs.tokens(pass);
  const Tensor latents = pass.read("latents"), noise = inputs.noise(pass, tokens);
  const Tensor sigma = inputs.with_given_sigmas(pass, sample_sigmas(pass));
  const Tensor noisy = op<"lerp.Tensor">()(latents, noise, tokens.image.broadcast(sigma));
  write_conditions(pass, noisy, sigma, config.guidance_scale, 1);
  pass.write("target", noise - latents);
  Tower::write_rotary_tables(pass, tokens, config.base);
}

void Flux::write_conditions(const Pass& pass, const Tensor& noisy, const Tensor& sigma,
                            double guidance, double conditioning_scale) {
  pass.write("noisy", noisy);
  pass.write("sigma", sigma);
  pass.write("guidance", op<"full_like">()(sigma, guidance));
  pass.write("strength", rt::zeros({1}, pass.compute_dtype()) + conditioning_scale);
}

// Here the scale comes before the shift, unlike in the blocks.
Tensor Flux::predict(const Pass& pass) const {
  const rt::Stream rows = inputs.tokens(pass).image;
  const std::vector<Tensor> pieces = base_.modulation(pass, head_modulation_, 2);
  const Tensor x = rt::norm(rows, rows.filter(pass.read(base_.x_key.c_str())), kPlainNorm,
                            {pieces[0], pieces[1]});
  return rt::to(rt::linear(rows, x, head_), RT_FLOAT32);
}

// ---- The two towers ----

// The ControlNet's residuals go through zero-initialized projections, so at first it has no effect.
void Flux::add_controlnet() {
  Tower& tower = controlnet_.emplace(*this, "controlnet", *config.controlnet, 0,
                                     config.controlnet_path ? nullptr : &base_);
  const int64_t width = config.base.width(), doubles = tower.dimensions.num_layers;
  const auto add_projection = [&](rt::UnitSpec& unit, const std::string& module, int64_t in) {
    const rt::Linear projection = tower.part.linear(module, in, width, true, /*stddev=*/0);
    std::ranges::copy(tower.part.take_added(), std::back_inserter(unit.parameters));
    return projection;
  };

  rt::UnitSpec unit = tower.embedding_unit();
  unit.reads.emplace_back("control");
  const rt::Linear control_in =
      add_projection(unit, "controlnet_x_embedder", config.base.in_channels);
  add_unit(unit, [this, &tower, control_in](const Pass& pass) {
    const Tokens tokens = inputs.tokens(pass);
    const Tensor control =
        rt::linear(tokens.image, rt::to(pass.read("control"), pass.compute_dtype()), control_in);
    pass.write(tower.x_key.c_str(), tower.embed(pass, tokens, control));
  });

  for (int64_t block = 0; block < tower.block_count(); ++block) {
    unit = tower.block_unit(block);
    unit.reads.emplace_back("strength");
    unit.writes.push_back(residual_key(block));
    const rt::Linear projection =
        add_projection(unit,
                       block < doubles ? rt::text("controlnet_blocks.", block)
                                       : rt::text("controlnet_single_blocks.", block - doubles),
                       width);
    add_unit(unit, [=, this, &tower](const Pass& pass) {
      const Tokens tokens = inputs.tokens(pass);
      const Tensor x = tower.run_block(pass, tokens, block), image = tokens.image.filter(x);
      const Tensor residual = rt::linear(tokens.image, image, projection) * pass.read("strength");
      pass.write(tower.x_key.c_str(), x);
      pass.write(residual_key(block).c_str(),
                 tokens.join(rt::zeros({x.size(0) - image.size(0), width}, x.dtype()), residual));
    });
  }
  tower.part.start_from("controlnet_from", config.controlnet_path);
}

// Each residual is added to ceil(blocks / residuals) consecutive base blocks of the same kind.
std::optional<int64_t> Flux::controller_of(int64_t block) const {
  if (!config.controlnet) return std::nullopt;
  const bool is_double = block < config.base.num_layers;
  const auto kind = is_double ? &Dimensions::num_layers : &Dimensions::num_single_layers;
  const int64_t residuals = *config.controlnet.*kind;
  if (residuals == 0) return std::nullopt;
  const int64_t run = (config.base.*kind + residuals - 1) / residuals;
  return is_double ? block / run
                   : config.controlnet->num_layers + (block - config.base.num_layers) / run;
}

void Flux::add_base() {
  const char* x_key = base_.x_key.c_str();
  add_unit(base_.embedding_unit(), [=, this](const Pass& pass) {
    pass.write(x_key, base_.embed(pass, inputs.tokens(pass)));
  });

  for (int64_t block = 0; block < base_.block_count(); ++block) {
    rt::UnitSpec unit = base_.block_unit(block);
    const std::optional<int64_t> controller = controller_of(block);
    if (controller) unit.reads.push_back(residual_key(*controller));
    add_unit(unit, [=, this](const Pass& pass) {
      const Tensor x = base_.run_block(pass, inputs.tokens(pass), block);
      pass.write(x_key, controller ? x + pass.read(residual_key(*controller).c_str()) : x);
    });
  }

  const int64_t width = config.base.width();
  head_modulation_ = base_.part.linear("norm_out.linear", width, 2 * width);
  head_ = base_.part.linear("proj_out", width, config.base.in_channels);
  head_unit = unit_count();
  add_unit(
      {"transformer.proj_out", base_.part.take_added(), {base_.x_key, base_.vector_key, "target"}},
      [this](const Pass& pass) {
        const Tensor error = predict(pass) - pass.read("target");
        pass.add_loss(loss_, inputs.tokens(pass).image, rt::sum(error * error, 1));
      });
  base_.part.start_from("from", config.base_path);
}

// ---- Published weights ----

Tensor Flux::import_parameter(const rt::Archive& archive, rt::Parameter parameter) const {
  const std::string_view full_name = declaration(parameter).name;
  const auto read = full_name.starts_with("vae.")              ? read_vae
                    : full_name.starts_with("text_encoder.")   ? read_clip
                    : full_name.starts_with("text_encoder_2.") ? read_t5
                                                               : read_transformer;
  return read(archive, declaration(parameter).export_names[0]);
}

bool Flux::ignores_stored(std::string_view stored_name) {
  return is_unused(stored_name);
}

}  // namespace flux

RT_MODEL_PLUGIN(flux::Flux)
