// Flux's VAE, with the tensor names of ae.safetensors.
#include "autoencoder/layers.h"
#include "encoders.h"
#include "keys/upstream.h"
#include "names.h"

namespace flux {
namespace {

using rt::op;
using rt::Pass;
using rt::Tensor;
using rt::text;

// Pixel-unshuffle replaces the VAE, so that a token can cover more than 2 x 2 pixels.
class Pixels : public Autoencoder {
 public:
  explicit Pixels(int64_t side) { reduction = side; }

  Distribution encode(const Pass& /*pass*/, const Tensor& pixels) const override {
    return {op<"pixel_unshuffle">()(pixels, reduction), {}};
  }
  Tensor decode(const Pass& /*pass*/, const Tensor& latents) const override {
    return op<"pixel_shuffle">()(latents, reduction);
  }
};

// The names are diffusers', and the defaults are FLUX.1's.
struct VaeConfig {
  explicit VaeConfig(const Config& config) {
    const auto stored = config.stored("vae_from", *config.vae_path, "AutoencoderKL");
    if (stored) {
      read(*stored);
    } else {
      const rt::Archive archive(*config.vae_path);
      // Only the original file's names imply FLUX.1's scaling.
      if (archive.read("encoder.conv_norm_out.weight"))
        config.source.refuse("vae_from", *config.vae_path,
                             " has diffusers' names, but no config.json to give its scaling_factor "
                             "and shift_factor; put that beside it");
      infer(archive);
    }
    const auto fits = [&](int64_t width) { return width > 0 && width % norm_num_groups == 0; };
    if (block_out_channels.empty() || block_out_channels.size() > 8 ||
        !std::ranges::all_of(block_out_channels, fits)) {
      config.source.refuse(
          "vae_from", *config.vae_path, " has levels of ", keys::Json(block_out_channels),
          " channels, expected 1 to 8 multiples of ", norm_num_groups, "; is it Flux's VAE?");
    }
    if (4 * latent_channels != config.base.in_channels) {
      config.source.refuse("vae_from", *config.vae_path, " has ", latent_channels,
                           " latent channels, but the transformer needs ",
                           config.base.in_channels / 4, "; name its own VAE");
    }
  }

  void read(const keys::JsonConfig& stored) {
    static const keys::Table<VaeConfig> table{{
        {keys::size("layers_per_block", "").at_most(64), &VaeConfig::layers_per_block},
        {keys::size("latent_channels", ""), &VaeConfig::latent_channels},
        {keys::size("norm_num_groups", ""), &VaeConfig::norm_num_groups},
        {rt::Option::real("scaling_factor", "").above(0), &VaeConfig::scaling_factor},
    }};
    stored.expect({{"in_channels", 3},
                   {"out_channels", 3},
                   {"act_fn", "silu"},
                   {"mid_block_add_attention", true}});
    scaling_factor = 0.18215;  // diffusers' default
    table.read(stored, *this);
    block_out_channels = stored.get("block_out_channels", block_out_channels);
    shift_factor = stored.get("shift_factor", 0.0);
    use_quant_conv = stored.get("use_quant_conv", true);
    use_post_quant_conv = stored.get("use_post_quant_conv", true);
    for (const auto& [key, kind] : {std::pair("down_block_types", "DownEncoderBlock2D"),
                                    {"up_block_types", "UpDecoderBlock2D"}}) {
      const std::vector<std::string> plain(block_out_channels.size(), kind);
      if (stored.get(key, plain) != plain)
        stored.refuse(text("has ", key, " other than one ", kind, " for each level"));
    }
    // sample_size is only for tiling, and Flux's pipelines do not read force_upcast.
    keys::finish_diffusers(stored, "sample_size force_upcast");
  }

  void infer(const rt::Archive& archive) {
    const auto width_of = [&](const std::string& name) {
      const Tensor bias = read_vae(archive, name + ".bias");
      return bias ? bias.numel() : 0;
    };
    const auto block = [&](size_t level, int64_t index) {
      return width_of(text("encoder.down.", level, ".block.", index, ".conv1"));
    };
    block_out_channels.clear();
    while (const int64_t width = block(block_out_channels.size(), 0))
      block_out_channels.push_back(width);
    for (layers_per_block = 0; block(0, layers_per_block) > 0;) ++layers_per_block;
    latent_channels = width_of("encoder.conv_out") / 2;
  }

  std::vector<int64_t> block_out_channels{128, 256, 512, 512};
  int64_t layers_per_block = 2, latent_channels = 16, norm_num_groups = 32;
  double scaling_factor = 0.3611, shift_factor = 0.1159;
  bool use_quant_conv = false, use_post_quant_conv = false;
};

class Vae : public Autoencoder {
 public:
  Vae(rt::Model& model, const Config& config)
      : config_(config),
        levels_(std::ssize(config_.block_out_channels)),
        part_(model, "vae", components::kFrozen) {
    reduction = int64_t{1} << (levels_ - 1);
    add_encoder();
    encoder = part_.take_added();
    if (model.task() == "sample") add_decoder();
    decoder = part_.take_added();
    part_.start_from("vae_from", config.vae_path);
  }

  Distribution encode(const Pass& pass, const Tensor& pixels) const override {
    const autoencoder::Layers layers = layers_in(pass);
    Tensor x = layers.convolve(as_batch(pass, pixels), "encoder.conv_in");
    for (int64_t level = 0; level < levels_; ++level) {
      for (int64_t block = 0; block < config_.layers_per_block; ++block)
        x = layers.residual(x, text("encoder.down.", level, ".block.", block));
      if (level + 1 < levels_)
        x = layers.downsample(x, text("encoder.down.", level, ".downsample"));
    }
    x = layers.normalize_and_convolve(middle(layers, x, "encoder"), "encoder.norm_out",
                                      "encoder.conv_out");
    if (config_.use_quant_conv) x = layers.convolve(x, "quant_conv");
    const std::vector<Tensor> halves =
        op<"chunk">().tensors(2, rt::to(rt::select(x, 0, 0), RT_FLOAT32), 2);
    return {(halves[0] - config_.shift_factor) * config_.scaling_factor,
            op<"exp">()(op<"clamp">()(halves[1], -30, 20) / 2) * config_.scaling_factor};
  }

  Tensor decode(const Pass& pass, const Tensor& latents) const override {
    const autoencoder::Layers layers = layers_in(pass);
    Tensor x = as_batch(pass, latents / config_.scaling_factor + config_.shift_factor);
    if (config_.use_post_quant_conv) x = layers.convolve(x, "post_quant_conv");
    x = middle(layers, layers.convolve(x, "decoder.conv_in"), "decoder");
    for (int64_t level = levels_ - 1; level >= 0; --level) {
      for (int64_t block = 0; block <= config_.layers_per_block; ++block)
        x = layers.residual(x, text("decoder.up.", level, ".block.", block));
      if (level > 0) x = layers.upsample(x, text("decoder.up.", level, ".upsample"));
    }
    x = layers.normalize_and_convolve(x, "decoder.norm_out", "decoder.conv_out");
    return rt::to(rt::select(x, 0, 0), RT_FLOAT32);
  }

 private:
  static Tensor as_batch(const Pass& pass, const Tensor& x) {
    return rt::to(op<"unsqueeze">()(x, 0), pass.compute_dtype());
  }
  autoencoder::Layers layers_in(const Pass& pass) const {
    return autoencoder::Layers([&](const std::string& name) { return pass[part_.find(name)]; },
                               config_.norm_num_groups);
  }
  static Tensor middle(const autoencoder::Layers& layers, const Tensor& x,
                       const std::string& half) {
    const Tensor y = layers.attend(layers.residual(x, half + ".mid.block_1"), half + ".mid.attn_1");
    return layers.residual(y, half + ".mid.block_2");
  }

  // ---- Declarations ----

  void add_convolution(const std::string& name, int64_t in, int64_t out, int64_t side = 3) {
    const rt::Init init = rt::Init::uniform(1 / std::sqrt(in * side * side));
    part_.add(name + ".weight", {out, in, side, side}, init);
    part_.add(name + ".bias", {out}, init);
    flops_per_token += static_cast<double>(2 * positions_per_token_ * out * in * side * side);
  }
  void add_norm(const std::string& name, int64_t width) {
    part_.norm(name, RT_NORM_LAYER, width, 0);
  }

  void add_residual(const std::string& name, int64_t in, int64_t out) {
    add_norm(name + ".norm1", in);
    add_convolution(name + ".conv1", in, out);
    add_norm(name + ".norm2", out);
    add_convolution(name + ".conv2", out, out);
    if (in != out) add_convolution(name + ".nin_shortcut", in, out, 1);
  }

  void add_middle(const std::string& half, int64_t width) {
    for (const char* block : {".mid.block_1", ".mid.block_2"})
      add_residual(half + block, width, width);
    add_norm(half + ".mid.attn_1.norm", width);
    for (const char* part : {"q", "k", "v", "proj_out"})
      add_convolution(half + ".mid.attn_1." + part, width, width, 1);
  }

  void add_encoder() {
    int64_t width = config_.block_out_channels.front();
    positions_per_token_ = 4 * reduction * reduction;
    add_convolution("encoder.conv_in", 3, width);
    for (int64_t level = 0; level < levels_; ++level) {
      const int64_t out = config_.block_out_channels[level];
      for (int64_t block = 0; block < config_.layers_per_block; ++block)
        add_residual(text("encoder.down.", level, ".block.", block), std::exchange(width, out),
                     out);
      if (level + 1 == levels_) break;
      positions_per_token_ /= 4;
      add_convolution(text("encoder.down.", level, ".downsample.conv"), out, out);
    }
    add_middle("encoder", width);
    add_norm("encoder.norm_out", width);
    const int64_t moments = 2 * config_.latent_channels;
    add_convolution("encoder.conv_out", width, moments);
    if (config_.use_quant_conv) add_convolution("quant_conv", moments, moments, 1);
    flops_per_token_pair =
        static_cast<double>(4 * width * positions_per_token_ * positions_per_token_);
    positions_per_token_ = 0;
  }

  void add_decoder() {
    const int64_t channels = config_.latent_channels;
    int64_t width = config_.block_out_channels.back();
    if (config_.use_post_quant_conv) add_convolution("post_quant_conv", channels, channels, 1);
    add_convolution("decoder.conv_in", channels, width);
    add_middle("decoder", width);
    for (int64_t level = levels_ - 1; level >= 0; --level) {
      const int64_t out = config_.block_out_channels[level];
      for (int64_t block = 0; block <= config_.layers_per_block; ++block)
        add_residual(text("decoder.up.", level, ".block.", block), std::exchange(width, out), out);
      if (level > 0) add_convolution(text("decoder.up.", level, ".upsample.conv"), out, out);
    }
    add_norm("decoder.norm_out", width);
    add_convolution("decoder.conv_out", width, 3);
  }

  VaeConfig config_;
  int64_t levels_;
  components::Component part_;
  int64_t positions_per_token_ = 0;  // of the encoder's convolutions that are being declared
};

}  // namespace

std::unique_ptr<Autoencoder> Autoencoder::open(rt::Model& model, const Config& config) {
  if (config.vae_path) return std::make_unique<Vae>(model, config);
  const int64_t side = std::lround(std::sqrt(config.base.in_channels / 12));
  return 12 * side * side == config.base.in_channels ? std::make_unique<Pixels>(side) : nullptr;
}

}  // namespace flux
