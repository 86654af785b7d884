#include "tokenizer.h"

#include <runtime/archive.hpp>
#include <runtime/ops.hpp>

#include <cmath>
#include <map>

#include "autoencoder/layers.h"

namespace gpt_c2i {
namespace {

using rt::op;
using rt::Tensor;

// Encodes each pixel as one code: its brightness, in evenly spaced levels from black to white.
class GreyLevels : public Tokenizer {
 public:
  explicit GreyLevels(const Config& config)
      : side_(config.grid_size()), half_range_(static_cast<double>(config.vocab_size - 1) / 2) {}

  int64_t downsample_size() const override { return 1; }

  Tensor encode(const Tensor& pixels) const override {
    const Tensor brightness =
        rt::sum(pixels * Tensor::of<float>({0.299F, 0.587F, 0.114F}, {3, 1, 1}), 1);
    return rt::reshape(rt::to(op<"round">()((brightness + 1) * half_range_), RT_INT64),
                       {-1, side_ * side_});
  }
  Tensor decode(const Tensor& codes) const override {
    const Tensor grey =
        rt::reshape(rt::to(codes, RT_FLOAT32) / half_range_ - 1, {-1, 1, side_, side_});
    return rt::cat({grey, grey, grey}, 1);
  }

 private:
  int64_t side_;
  double half_range_;
};

// LlamaGen's VQ model, in fp32. Its levels, blocks and widths are inferred from the stored tensors.
class VectorQuantiser : public Tokenizer {
 public:
  VectorQuantiser(const Config& config, const std::string& path)
      : config_(config),
        path_(path),
        layers_([this](const std::string& name) { return weight(name); }) {
    const rt::Archive archive(path);
    for (const rt::Archive::Entry& entry : archive.entries()) {
      const std::string name(entry.name);
      weights_[name] = rt::to(archive.read(name), RT_FLOAT32).on_device();
    }
    codebook_ = normalize_rows(weight("quantize.embedding.weight"));
    if (codebook_.size(0) != config.vocab_size)
      refuse(rt::text("has ", codebook_.size(0), " codes, but model.vocab_size is ",
                      config.vocab_size));
    while (has(rt::text("encoder.conv_blocks.", levels_))) ++levels_;
    if (levels_ == 0 || levels_ > 10)
      refuse(rt::text("has ", levels_, " encoder levels, expected 1 to 10"));
    try {  // finds bad shapes before the first batch is generated
      const int64_t side = 2 * VectorQuantiser::downsample_size();
      VectorQuantiser::decode(VectorQuantiser::encode(rt::zeros({1, 3, side, side}, RT_FLOAT32)));
    } catch (const rt::Error& error) {
      if (error.code() == RT_BAD_INPUT) throw;
      refuse(rt::text("has tensors whose shapes do not fit each other: ", error.what()));
    }
  }

  int64_t downsample_size() const override { return int64_t{1} << (levels_ - 1); }

  Tensor encode(const Tensor& pixels) const override {
    Tensor x = layers_.convolve(pixels, "encoder.conv_in");
    for (int level = 0; level < levels_; ++level) {
      const std::string name = rt::text("encoder.conv_blocks.", level);
      x = run_level(x, name);
      if (level + 1 < levels_) x = layers_.downsample(x, name + ".downsample");
    }
    x = layers_.normalize_and_convolve(run_middle(x, "encoder"), "encoder.norm_out",
                                       "encoder.conv_out");
    x = rt::permute(layers_.convolve(x, "quant_conv"), {0, 2, 3, 1});
    // For unit vectors, the nearest neighbour has the largest dot product.
    const Tensor similarities =
        op<"linear">()(normalize_rows(rt::reshape(x, {-1, x.size(3)})), codebook_);
    return rt::reshape(op<"argmax">()(similarities, 1), {pixels.size(0), -1});
  }

  Tensor decode(const Tensor& codes) const override {
    const int64_t grid = std::lround(std::sqrt(codes.size(1)));
    Tensor x = rt::index_select(codebook_, 0, rt::reshape(codes, {-1}));
    x = rt::contiguous(rt::permute(rt::reshape(x, {codes.size(0), grid, grid, -1}), {0, 3, 1, 2}));
    x = run_middle(layers_.convolve(layers_.convolve(x, "post_quant_conv"), "decoder.conv_in"),
                   "decoder");
    for (int level = 0; level < levels_; ++level) {
      const std::string name = rt::text("decoder.conv_blocks.", level);
      x = run_level(x, name);
      if (level + 1 < levels_) x = layers_.upsample(x, name + ".upsample");
    }
    return layers_.normalize_and_convolve(x, "decoder.norm_out", "decoder.conv_out");
  }

 private:
  static Tensor normalize_rows(const Tensor& x) {
    return x / op<"clamp_min">()(op<"linalg_vector_norm">()(x, 2, rt::Shape{-1}, true), 1e-12);
  }

  Tensor run_level(Tensor x, const std::string& name) const {
    for (int block = 0; block == 0 || has(rt::text(name, ".res.", block)); ++block) {
      x = layers_.residual(x, rt::text(name, ".res.", block));
      if (has(name + ".attn")) x = layers_.attend(x, rt::text(name, ".attn.", block));
    }
    return x;
  }
  Tensor run_middle(const Tensor& x, const std::string& half) const {
    return layers_.residual(layers_.attend(layers_.residual(x, half + ".mid.0"), half + ".mid.1"),
                            half + ".mid.2");
  }

  bool has(const std::string& module) const {
    const auto next = weights_.lower_bound(module + ".");
    return next != weights_.end() && next->first.starts_with(module + ".");
  }
  const Tensor& weight(const std::string& name) const {
    if (!weights_.contains(name))
      refuse("has no tensor " + name + "; expected a VQ model, such as vq_ds16_c2i.pt");
    return weights_.at(name);
  }
  [[noreturn]] void refuse(const std::string& reason) const {
    config_.source.refuse("tokenizer", path_, " ", reason);
  }

  const Config& config_;
  std::string path_;
  std::map<std::string, Tensor> weights_;
  autoencoder::Layers layers_;
  Tensor codebook_;  // [codes, size]
  int levels_ = 0;
};

}  // namespace

std::unique_ptr<Tokenizer> Tokenizer::open(const Config& config) {
  const auto name = config.source.find<std::string>("tokenizer");
  if (!name)
    config.source.refuse("tokenizer",
                         "missing; set it to VQ weights, such as vq_ds16_c2i.pt, or to \"grey\"");
  std::unique_ptr<Tokenizer> tokenizer;
  if (*name == "grey") {
    tokenizer = std::make_unique<GreyLevels>(config);
  } else {
    tokenizer = std::make_unique<VectorQuantiser>(config, *name);
  }
  if (config.downsample_size != 0 && config.downsample_size != tokenizer->downsample_size()) {
    config.source.refuse("tokenizer", *name, " downsamples by ", tokenizer->downsample_size(),
                         ", but model.downsample_size is ", config.downsample_size,
                         "; change one of them");
  }
  return tokenizer;
}

}  // namespace gpt_c2i
