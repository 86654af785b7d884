

#include "results/results.h"
#include "tasks.h"

namespace flux {
namespace {

using rt::Option;
using rt::Pass;
using rt::Tensor;
using rt::images::Image;

constexpr int64_t kMaxSide = 1 << 13, kDefaultSide = 1024;
constexpr int64_t kMaxGridImages = 64, kMinTileHeight = 64, kMaxTileHeight = 256;

}  // namespace

std::vector<Option> Sampler::options() {
  const auto side = [](const char* name) {
    return Option::integer(name,
                           "The output size in pixels. Default: the control image's, rounded down "
                           "to whole tokens")
        .at_least(1)
        .at_most(kMaxSide);
  };
  return {
      Option::path("control", "Control images: files, folders or globs").list(),
      Option::string("prompt", "One prompt for all control images, or one for each").list(),
      Option::integer("repeats", "Images to generate per control image and prompt")
          .defaults_to("1")
          .at_least(1)
          .at_most(1 << 20),
      side("height"),
      side("width"),
      Option::integer("steps", "The number of Euler steps")
          .defaults_to("28")
          .at_least(1)
          .at_most(1 << 16),
      Option::real("guidance_scale",
                   "The guidance scale, for a model that takes one. Default: model.guidance_scale"),
      Option::real("conditioning_scale", "Multiplies the ControlNet's residuals")
          .defaults_to("1.0"),
      Option::path("noise",
                   "A safetensors file whose `noise`, [C, H, W], replaces the initial noise"),
  };
}

Sampler::Sampler(const Flux& model, const rt::Options& options, const rt::Task& task)
    : model_(model), options_(options), task_(task), repeats_(options.get<int64_t>("repeats")) {
  const Config& config = model.config;
  if (model.inputs.autoencoder() == nullptr)
    config.source.refuse("vae_from",
                         "sampling needs the VAE; name it, or a whole pipeline in model.from");
  if (!config.fixed_prompt && !config.t5_path)
    config.source.refuse(
        "t5_from", "sampling needs T5 and CLIP; name them, or a whole pipeline in model.from");
  if (!config.scheduler.is_known)
    config.source.refuse("use_dynamic_shifting",
                         "missing, and the base came with no scheduler config; set it to true "
                         "for FLUX.1-dev or false for schnell, or name a whole pipeline in "
                         "model.from");
  token_side_ = 2 * model.inputs.autoencoder()->reduction;
  for (const char* key : {"height", "width"}) {
    if (const int64_t side = options.find<int64_t>(key).value_or(0); side % token_side_ != 0)
      options.refuse(key, "got ", side, ", expected a multiple of ", token_side_);
  }
  read_requests();
  if (const auto path = options.find<std::string>("noise")) {
    noise_ = rt::Archive(*path).read("noise");
    if (!noise_) options.refuse("noise", *path, " has no tensor named \"noise\"");
  }
  if (config.t5_path) {
    t5_ = rt::tokenizers::open_t5(config.t5_tokenizer);
    clip_ = rt::tokenizers::open_clip(config.clip_tokenizer);
  }
  task.load(0, model.unit_count());
}

void Sampler::read_requests() {
  using Texts = std::vector<std::string>;
  const Config& config = model_.config;
  if (config.controlnet) {
    controls_ = rt::files::find(options_, rt::images::kExtensions, "control");
  } else if (options_.find<Texts>("control")) {
    options_.refuse("control",
                    "with model.train_base there is no ControlNet to take it; remove it");
  }
  if (!config.fixed_prompt) {
    prompts_ = options_.get<Texts>("prompt");
    if (prompts_.empty() || !std::ranges::all_of(prompts_, rt::tokenizers::is_utf8))
      options_.refuse("prompt", "expected at least one prompt, in UTF-8");
  } else if (options_.find<Texts>("prompt")) {
    options_.refuse("prompt", "with model.fixed_prompt the model takes none; remove it");
  }
  if (controls_.size() > 1 && prompts_.size() > 1 && controls_.size() != prompts_.size())
    options_.refuse("prompt", "got ", prompts_.size(), " for ", controls_.size(),
                    " control images, expected 1 prompt or one for each");
  requests_ = std::max<int64_t>({1, std::ssize(controls_), std::ssize(prompts_)});
}

rt::files::Path Sampler::path_of(int64_t piece) const {
  return task_.folder() / rt::text("sample-", rt::files::padded(piece, 6), ".png");
}

void Sampler::begin() const {
  for (const rt::files::Path& control : controls_) {
    rt::images::read(control);  // refuses a damaged image before earlier results are deleted
    if (equivalent(control.parent_path(), task_.folder()))
      options_.refuse("control", control.string(),
                      " is in the folder of the results; choose another --out");
  }
  std::vector<rt::files::Path> planned{task_.folder() / "grid.png"};
  for (int64_t piece = 0; piece < piece_count(); ++piece) planned.push_back(path_of(piece));
  results::Manifest(task_.folder(), Flux::name).begin(planned);
}

Image Sampler::canvas(int64_t request) const {
  const auto side = [&](const char* key, int64_t own) {
    return options_.find<int64_t>(key).value_or(
        std::max(token_side_, own / token_side_ * token_side_));
  };
  if (controls_.empty()) return {side("width", kDefaultSide), side("height", kDefaultSide)};
  const Image control = rt::images::read(controls_[request % controls_.size()]);
  return rt::images::resize(control, side("width", control.width), side("height", control.height),
                            rt::images::Filter::kLanczos);
}

// At sigma = 1 the input is pure noise, so the latents only set the size.
void Sampler::fill(const rt::Sample& sample, int64_t request, const Image& control) const {
  const int64_t reduction = token_side_ / 2;
  const rt::Shape shape{model_.config.base.in_channels / 4, control.height / reduction,
                        control.width / reduction};
  sample.set_name("sample.noise and the image's size");
  sample.set("latents", rt::as_array(std::vector<float>(rt::element_count(shape)), shape));
  sample.set("sigma", std::vector{1.0F});
  if (noise_) sample.set("noise", noise_.array());
  if (!controls_.empty())
    sample.set("control",
               rt::as_array(rt::images::to_planes(control), {3, control.height, control.width}));
  if (prompts_.empty()) return;
  const std::string& prompt = prompts_[request % prompts_.size()];
  for (const auto& [field, tokenize] : {std::pair("t5_ids", &t5_), {"clip_ids", &clip_}}) {
    sample.set_name(rt::text("the prompt \"", prompt, "\""));
    sample.set(field, (*tokenize)(prompt, model_.blueprint.field(field)->dimensions[0].size));
  }
}

// Takes Euler steps from sigma = 1 down to 0.
Tensor Sampler::denoise(const rt::Batch& batch, int64_t tokens) const {
  const auto steps = options_.get<int64_t>("steps");
  const double guidance =
      options_.find<double>("guidance_scale").value_or(model_.config.guidance_scale);
  const double strength = options_.get<double>("conditioning_scale");
  const double shift = model_.config.scheduler.sampling_shift(tokens);
  const auto sigma_at = [&](int64_t step) {
    const double even = 1 - static_cast<double>(step) / static_cast<double>(steps);
    return static_cast<float>(shift * even / (1 + (shift - 1) * even));
  };

  Tensor x;
  batch.run_units(0, model_.noise_unit + 1);
  for (int64_t step = 0; step < steps; ++step) {
    batch.run(model_.noise_unit, [&](const Pass& pass) {
      if (step == 0) x = pass.read("noisy");
      Flux::write_conditions(pass, x, Tensor::of(std::vector{sigma_at(step)}, {1, 1}), guidance,
                             strength);
    });
    batch.run_units(model_.noise_unit + 1, model_.head_unit);
    batch.run(model_.head_unit, [&](const Pass& pass) {
      x = x + model_.predict(pass) * (sigma_at(step + 1) - sigma_at(step));
    });
  }
  return x;
}

void Sampler::run(int64_t piece) const {
  const int64_t request = piece / repeats_;
  const Image control = canvas(request);
  const Tokens::Grid grid{control.height / token_side_, control.width / token_side_};
  const rt::Batch batch = task_.batch(
      piece, 1, 0,
      [&](int64_t /*place*/, const rt::Sample& sample) { fill(sample, request, control); });
  const Tensor latents = unpack(denoise(batch, grid.height * grid.width), grid);
  Tensor pixels;
  batch.run(model_.head_unit + 1,
            [&](const Pass& pass) { pixels = model_.inputs.autoencoder()->decode(pass, latents); });
  if (!rt::is_finite(pixels))
    rt::fail(
        "the image is not finite; check the weights, or set precision.compute to bf16 or fp32");
  const Image result = rt::images::from_tensor(rt::op<"unsqueeze">()(pixels, 0))[0];
  rt::images::write_png(path_of(piece),
                        controls_.empty() ? result : rt::images::grid({control, result}, 2, 0));
}

void Sampler::finish() const {
  std::vector<Image> tiles;
  for (int64_t piece = 0; piece < std::min(piece_count(), kMaxGridImages); ++piece) {
    const Image tile = rt::images::read(path_of(piece));
    const int64_t height =
        tiles.empty() ? std::clamp(tile.height, kMinTileHeight, kMaxTileHeight) : tiles[0].height;
    const int64_t width =
        tiles.empty() ? std::max<int64_t>(1, tile.width * height / tile.height) : tiles[0].width;
    tiles.push_back(rt::images::resize(tile, width, height, rt::images::Filter::kBox));
  }
  const rt::files::Path path = task_.folder() / "grid.png";
  rt::images::write_png(
      path, rt::images::grid(tiles, std::lround(std::ceil(std::sqrt(tiles.size()))), 4));
  results::Manifest(task_.folder(), Flux::name).finish();
  rt::log("generated ", piece_count(), piece_count() > 1 ? " images; see " : " image; see ",
          (piece_count() > 1 ? path : path_of(0)).string());
}

}  // namespace flux
