#include "llava/encoder.h"

#include <set>

#include "names.h"

namespace vlm {
namespace {

using components::Features;
using rt::Init;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

std::string feature_key(int64_t layer) {
  return rt::text("features of ", layer);
}

}  // namespace

// ---- The forward pass ----

std::vector<std::pair<int64_t, int64_t>> Encoder::image_sizes(const rt::SampleView& sample) const {
  const rt_array pixels = sample[pixels_];
  const std::span<const int64_t> given = rt::elements<int64_t>(sample[sizes_]);
  std::vector sizes(pixels.shape[0], std::pair(pixels.shape[2], pixels.shape[3]));
  for (size_t i = 0; i < given.size() / 2; ++i) sizes.at(i) = {given[2 * i], given[2 * i + 1]};
  return sizes;
}

void Encoder::count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const {
  rt_unit_work tower_work{};
  for (const auto& [height, width] : image_sizes(sample)) {
    const int64_t patches = (height / vision_.patch_size) * (width / vision_.patch_size);
    const auto rows = static_cast<double>(patches + vision_.class_tokens());
    tower_work.rows += rows;
    tower_work.pairs += rows * rows;
  }
  std::ranges::fill(units, tower_work);
  units.back().rows = static_cast<double>(checked_rows(sample));
}

int64_t Encoder::checked_rows(const rt::SampleView& sample) const {
  const rt_array pixels = sample[pixels_];
  const auto sizes = image_sizes(sample);
  int64_t rows = 0;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto [height, width] = sizes[i];
    const int64_t least = vision_.takes_any_size() ? vision_.patch_size : vision_.image_size;
    if (std::min(height, width) < least || std::max(height, width) > vision_.image_size ||
        height > pixels.shape[2] || width > pixels.shape[3]) {
      rt::refuse("image ", i, " is ", height, " x ", width, " in pixel_values of ", pixels.shape[2],
                 " x ", pixels.shape[3], ", expected sides of ", least, " to ", vision_.image_size,
                 " that fit in those");
    }
    rows += config_.tokens_of(height, width);
  }
  return rows;
}

std::vector<Encoder::Image> Encoder::images_of(const Pass& pass) const {
  const rt::BatchField pixels = pass[pixels_], sizes = pass[sizes_];
  const std::vector<int64_t> counts = pixels.sizes(0), heights = pixels.sizes(2),
                             widths = pixels.sizes(3), given = sizes.sizes();
  const int64_t* next_size = sizes.values<int64_t>().data();
  std::vector<Image> images;
  for (int64_t sample = 0; sample < pass.sample_count(); ++sample) {
    const int64_t padded[] = {heights[sample], widths[sample]};
    for (int64_t i = 0; i < counts[sample]; ++i) {
      const int64_t* size = given[sample] > 0 ? next_size + 2 * i : padded;
      images.push_back({sample, i, size[0] / vision_.patch_size, size[1] / vision_.patch_size});
    }
    next_size += 2 * given[sample];
  }
  return images;
}

Stream Encoder::rows_of(const Pass& pass) const {
  std::vector<int64_t> lengths, samples;
  for (const Image& image : images_of(pass)) {
    lengths.push_back(vision_.class_tokens() + image.down * image.across);
    samples.push_back(image.sample);
  }
  return pass.parts("patches", lengths, samples);
}

// Returns [whole rows, 3 * patch * patch], with a row of zeros for each class token.
Tensor Encoder::patches_of(const Pass& pass, const std::vector<Image>& images) const {
  const int64_t side = vision_.patch_size;
  const std::vector<Tensor> values = pass[pixels_].by_sample();
  std::vector<Tensor> rows{rt::zeros({0, 3 * side * side}, RT_FLOAT32)};
  for (const auto& [sample, index, down, across] : images) {
    Tensor planes = rt::select(values[sample], 0, index);
    planes = rt::narrow(rt::narrow(planes, 1, 0, down * side), 2, 0, across * side);
    const Tensor patches =
        rt::permute(rt::reshape(planes, {3, down, side, across, side}), {1, 3, 0, 2, 4});
    rows.push_back(
        rt::pad(rt::reshape(patches, {down * across, -1}), 0, vision_.class_tokens(), 0));
  }
  return rt::cat(rows, 0);
}

void Encoder::embed(const Pass& pass) const {
  const std::vector<Image> images = images_of(pass);
  const Stream rows = rows_of(pass);
  const int64_t width = vision_.hidden_size;
  Tensor x = rt::op<"linear">()(rt::to(rows.take(patches_of(pass, images)), pass.compute_dtype()),
                                rt::reshape(pass[patch_weight_], {width, -1}), pass[patch_bias_]);
  if (vision_.takes_any_size()) {
    write_rotary_tables(pass, images);
  } else {
    const Tensor table = rt::reshape(pass[positions_], {-1, width});
    const Tensor places = rows.take(
        rt::op<"remainder.Scalar">()(rt::arange(rows.info().whole_rows, RT_INT64), table.size(0)));
    if (class_token_)
      x = rt::where(rt::op<"unsqueeze">()(places, 1) < 1, rt::reshape(pass[class_token_], {width}),
                    x);
    x = x + rt::index_select(table, 0, places);
  }
  write(pass, 0, first_norm_.weight ? rt::norm(rows, x, first_norm_) : x);
}

// The tables are indexed by whole row.
void Encoder::write_rotary_tables(const Pass& pass, const std::vector<Image>& images) const {
  std::vector<float> rows, columns;
  for (const Image& image : images) {
    for (int64_t patch = 0; patch < image.down * image.across; ++patch) {
      const auto [row, column] = std::div(patch, image.across);
      rows.push_back(static_cast<float>(row));
      columns.push_back(static_cast<float>(column));
    }
  }
  const Tensor angles = vision_.family().angles(vision_, as_tensor(rows), as_tensor(columns));
  pass.write("patch cos", rt::cos(angles));
  pass.write("patch sin", rt::sin(angles));
}

std::vector<std::string> Encoder::keys_of(int64_t layer) const {
  std::vector<std::string> keys{"patches"};
  if (std::ranges::count(config_.feature_layers, layer) > 0) keys.push_back(feature_key(layer));
  return keys;
}

void Encoder::write(const Pass& pass, int64_t layer, const Tensor& x) const {
  for (const std::string& key : keys_of(layer)) pass.write(key.c_str(), x);
}

void Encoder::project(const Pass& pass) const {
  std::vector<uint8_t> is_kept;
  for (const Image& image : images_of(pass)) {
    is_kept.insert(is_kept.end(), config_.dropped_rows(), 0);
    is_kept.insert(is_kept.end(),
                   vision_.class_tokens() + image.down * image.across - config_.dropped_rows(), 1);
  }
  const Stream rows = rows_of(pass).select("projected", is_kept);
  std::vector<Tensor> layers;
  for (const int64_t layer : config_.feature_layers)
    layers.push_back(rows.filter(pass.read(feature_key(layer).c_str())));
  Tensor x = rt::linear(rows, rt::cat(layers, 1), first_);
  if (config_.projector_hidden_act != "linear")
    x = rt::activation(rows, activation_named(config_.projector_hidden_act), x);
  pass.write("features", rows.whole(rt::linear(rows, x, second_)));
}

// ---- Declarations ----

Encoder::Encoder(rt::Model& model, const LlavaConfig& config, const Vision& owner)
    : tower(model, kEncoder, 0),
      projector(model, kProjector, 0),
      config_(config),
      vision_(config.encoder) {
  const uint32_t flags = RT_FIELD_OPTIONAL | RT_FIELD_ALTERNATIVE;
  const rt_dimension images{"images", 1};
  pixels_ = model.add_field(
      {"pixel_values",
       RT_FLOAT32,
       {images, {nullptr, 3}, {"height", vision_.image_size}, {"width", vision_.image_size}},
       0,
       flags});
  sizes_ = model.add_field({"image_sizes", RT_INT64, {images, {nullptr, 2}}, 0, flags});
  tower.adjust =
      projector.adjust = [this, &owner](const std::string& /*name*/, rt::ParameterSpec& spec) {
        owner.name(spec);
        spec.flags |= flags_;
      };
  add_embedding(model);
  add_blocks(model);
  add_projector(model);
}

void Encoder::add_embedding(rt::Model& model) {
  const EncoderNames& names = vision_.family().names;
  const components::LayerSpec spec = vision_.layer_spec();
  const int64_t width = spec.width, side = vision_.patch_size, places = vision_.image_size / side;
  const bool has_batch_axis = vision_.family().has_batch_axis;
  const Init init = Init::normal(*spec.stddev);
  patch_weight_ = tower.add(rt::text(names.patch, ".weight"), {width, 3, side, side}, init);
  if (vision_.family().has_patch_bias)
    patch_bias_ = tower.add(rt::text(names.patch, ".bias"), {width}, Init::constant(0));
  std::vector<std::string> writes = keys_of(0);
  if (vision_.takes_any_size()) {
    writes.insert(writes.end(), {"patch cos", "patch sin"});
  } else {
    if (names.class_token != nullptr)
      class_token_ = tower.add(names.class_token,
                               has_batch_axis ? rt::Shape{1, 1, width} : rt::Shape{width}, init);
    const int64_t count = vision_.class_tokens() + places * places;
    positions_ =
        tower.add(names.positions,
                  has_batch_axis ? rt::Shape{1, count, width} : rt::Shape{count, width}, init);
  }
  if (names.first_norm != nullptr)
    first_norm_ = tower.norm(names.first_norm, spec.norm_kind, width, spec.eps);
  model.add_unit({.name = rt::text(kEncoder, ".embeddings"),
                  .parameters = tower.take_added(),
                  .writes = writes,
                  .flops_per_token = static_cast<double>(2 * width * 3 * side * side)},
                 [this](const Pass& pass) { embed(pass); });
}

// Layers after the last feature layer are kept for the export, but never run.
void Encoder::add_blocks(rt::Model& model) {
  const EncoderNames& names = vision_.family().names;
  const components::LayerSpec spec = vision_.layer_spec();
  std::vector<std::string> reads{"patches"};
  if (vision_.takes_any_size()) reads.insert(reads.end(), {"patch cos", "patch sin"});
  for (int64_t index = 0; index < vision_.num_hidden_layers; ++index) {
    const bool runs = index < std::ranges::max(config_.feature_layers);
    flags_ = runs ? 0 : RT_PARAMETER_FROZEN;
    const components::Layer layer(tower, rt::text(names.blocks, index), names.layer, spec);
    if (!runs) continue;
    model.add_unit({.name = rt::text(kEncoder, ".layers.", index),
                    .parameters = tower.take_added(),
                    .reads = reads,
                    .writes = keys_of(index + 1),
                    .flops_per_token = layer.flops_per_row(),
                    .flops_per_token_pair = static_cast<double>(4 * spec.heads * spec.head_size)},
                   [=, this](const Pass& pass) {
                     const Stream rows = rows_of(pass);
                     rt::Attention attention;
                     if (vision_.takes_any_size())
                       attention = {.cos = pass.read("patch cos"),
                                    .sin = pass.read("patch sin"),
                                    .table_rows = rt::arange(rows.info().whole_rows, RT_INT64)};
                     write(pass, index + 1, layer(rows, pass.read("patches"), attention));
                   });
  }
  flags_ = RT_PARAMETER_FROZEN;
  if (names.last_norm != nullptr) tower.norm(names.last_norm, spec.norm_kind, spec.width, spec.eps);
  if (const auto add_head = vision_.family().add_head)
    add_head(tower, vision_,
             config_.encoder_path ? keys::stored_shapes(*config_.encoder_path) : keys::Shapes());
  flags_ = 0;
}

// transformers' LLaVA always has two projector layers, so a linear projector gets a frozen identity
// as its second.
void Encoder::add_projector(rt::Model& model) {
  const int64_t width = config_.model.decoder.hidden_size,
                features = vision_.hidden_size * std::ssize(config_.feature_layers);
  const bool has_bias = config_.multimodal_projector_bias;
  if (config_.mm_projector == "linear") {
    first_ = projector.linear("linear_1", features, width, has_bias);
    std::vector<float> identity(width * width);
    for (int64_t i = 0; i < width; ++i) identity[i * (width + 1)] = 1;
    flags_ = RT_PARAMETER_FROZEN;
    second_.weight =
        projector.add("linear_2.weight", {width, width}, Init::of(std::move(identity)));
    if (has_bias) second_.bias = projector.add("linear_2.bias", {width}, Init::constant(0));
  } else {
    first_ = projector.linear("linear_1", features, Features::mlp(width), has_bias);
    second_ = projector.linear("linear_2", Features::mlp(width), width, has_bias);
  }
  std::set<std::string> reads;
  for (const int64_t layer : config_.feature_layers) reads.insert(feature_key(layer));
  model.add_unit({.name = kProjector,
                  .parameters = projector.take_added(),
                  .reads = {reads.begin(), reads.end()},
                  .writes = {"features"},
                  .flops_per_token = static_cast<double>(2 * width * (features + width))},
                 [this](const Pass& pass) { project(pass); });
}

}  // namespace vlm
