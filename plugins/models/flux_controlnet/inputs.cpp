#include "inputs.h"

namespace flux {
namespace {

using rt::Pass;
using rt::Stream;
using rt::Tensor;

constexpr uint32_t kAlternative = RT_FIELD_OPTIONAL | RT_FIELD_ALTERNATIVE;

bool is_declared(rt::Field field) {
  return field.index >= 0;
}

// Returns each sample's size along an axis, or 0 for a sample that lacks the field.
std::vector<int64_t> sizes_of(const Pass& pass, rt::Field field, int axis = 0) {
  return is_declared(field) ? pass[field].sizes(axis) : std::vector<int64_t>(pass.sample_count());
}

bool has(const rt::SampleView& sample, rt::Field field) {
  return is_declared(field) && rt::element_count(sample[field]) > 0;
}

// Returns each sample's [channels, height, width] tensor, or an empty handle if it lacks the field.
std::vector<Tensor> planes_of(const Pass& pass, rt::Field field) {
  if (!is_declared(field)) return std::vector<Tensor>(pass.sample_count());
  std::vector<Tensor> planes = pass[field].by_sample();
  std::ranges::replace_if(
      planes, [](const Tensor& tensor) { return tensor.numel() == 0; }, Tensor());
  return planes;
}

// Packs each sample's latents into this rank's image rows, with zeros for an empty handle.
Tensor packed_rows(const Tokens& tokens, const std::vector<Tensor>& planes, int64_t width) {
  std::vector<Tensor> rows{rt::zeros({0, width}, RT_FLOAT32)};
  for (size_t i = 0; i < planes.size(); ++i) {
    const auto [down, across] = tokens.grids[i];
    rows.push_back(planes[i] ? pack(planes[i]) : rt::zeros({down * across, width}, RT_FLOAT32));
  }
  return tokens.image.take(rt::cat(rows, 0));
}

bool any(const std::vector<Tensor>& tensors) {
  return std::ranges::any_of(tensors, [](const Tensor& tensor) { return bool(tensor); });
}

// Returns `per_sample`, [samples, width], with `values` in the rows whose size is not 0.
Tensor overwritten(const Tensor& per_sample, const std::vector<int64_t>& sizes,
                   const Tensor& values) {
  std::vector<int64_t> places;
  for (int64_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] > 0) places.push_back(i);
  }
  if (places.empty()) return per_sample;
  const Tensor rows = rt::reshape(rt::to(values, per_sample.dtype()), {std::ssize(places), -1});
  return rt::op<"index_copy">()(per_sample, 0, Tensor::of(places, {std::ssize(places)}), rows);
}

}  // namespace

// ---- Declarations ----

Inputs::Inputs(rt::Model& model, const Config& config)
    : config_(config), autoencoder_(Autoencoder::open(model, config)) {
  add_image_fields(model);
  std::vector<std::string> writes{"latents"};
  if (config.controlnet) writes.emplace_back("control");
  // The unit's name seeds its random numbers, so renaming it would change every run.
  model.add_unit({"pictures",
                  autoencoder_ ? autoencoder_->encoder : std::vector<rt::Parameter>(),
                  {},
                  writes,
                  autoencoder_ ? autoencoder_->flops_per_token : 0,
                  autoencoder_ ? autoencoder_->flops_per_token_pair : 0},
                 [this](const Pass& pass) {
                   pass.write("latents", encode(pass, target_));
                   if (config_.controlnet) pass.write("control", encode(pass, control_));
                 });
  add_prompts(model);
}

void Inputs::add_image_fields(rt::Model& model) {
  const int64_t features = config_.base.in_channels;
  const std::vector<rt_dimension> latents{{nullptr, features / 4}, {"height", 64}, {"width", 64}};
  const uint32_t flags = autoencoder_ ? RT_FIELD_OPTIONAL : 0;
  target_.latents = model.add_field({"latents", RT_FLOAT32, latents, 0, flags, features});
  // Data that was prepared for a ControlNet can also train the base model.
  control_.latents = model.add_field(
      {"control_latents", RT_FLOAT32, latents, 0, config_.controlnet ? flags : kAlternative});
  noise_ = model.add_field({"noise", RT_FLOAT32, latents, 0, kAlternative});
  sigma_ = model.add_field({"sigma", RT_FLOAT32, {{nullptr, 1}}, 0, kAlternative});
  if (!autoencoder_) return;

  const int64_t side = 2 * autoencoder_->reduction;  // pixels per side of a token
  const std::vector<rt_dimension> pixels{
      {nullptr, 3}, {"pixel_height", 32 * side}, {"pixel_width", 32 * side}};
  target_.pixels = model.add_field({"image", RT_FLOAT32, pixels, 0, kAlternative, 3 * side * side});
  if (config_.controlnet)
    control_.pixels = model.add_field({"control", RT_FLOAT32, pixels, 0, kAlternative});
  model.add_property("image_multiple", rt::text(side));
}

void Inputs::add_prompts(rt::Model& model) {
  std::vector<std::string> reads;
  if (config_.fixed_prompt) {
    model.add_property(RT_PROPERTY_EXTRA_TOKENS, "1");
  } else {
    const uint32_t flags = config_.t5_path ? RT_FIELD_OPTIONAL : 0;
    const int64_t width = config_.base.joint_attention_dim;
    prompt_embeds_ = model.add_field({"prompt_embeds",
                                      RT_FLOAT32,
                                      {{"text", config_.max_sequence_length}, {nullptr, width}},
                                      0,
                                      flags,
                                      width});
    pooled_embeds_ = model.add_field({"pooled_prompt_embeds",
                                      RT_FLOAT32,
                                      {{nullptr, config_.base.pooled_projection_dim}},
                                      0,
                                      flags});
    model.add_property("needs_prompt", "true");
  }
  if (config_.t5_path) {
    clip_ids_ = add_clip(model, config_);
    first_t5_unit_ = model.unit_count();
    t5_ids_ = add_t5(model, config_, [this](const Pass& pass) { return text_of(pass, true); });
    reads = {"t5", "clip"};
  }
  prompts_unit_ = model.unit_count();
  model.add_unit({"prompts", {}, reads, {"text", "pooled"}},
                 [this](const Pass& pass) { write_prompts(pass); });
}

// ---- One sample ----

Tokens::Grid Inputs::checked_grid(const rt::SampleView& sample, const ImageFields& fields) const {
  const bool is_raw = has(sample, fields.pixels);
  if (is_raw == has(sample, fields.latents))
    rt::refuse("it has ", is_raw ? "both" : "neither", " the ", fields.name, "'s pixels ",
               is_raw ? "and" : "nor", " its latents; give one");
  const int64_t* shape = sample[is_raw ? fields.pixels : fields.latents].shape;
  const int64_t side = is_raw ? 2 * autoencoder_->reduction : 2;
  if (shape[1] % side != 0 || shape[2] % side != 0) {
    rt::refuse("the ", fields.name, "'s ", is_raw ? "pixels" : "latents", " are ", shape[1], " x ",
               shape[2], ", expected multiples of ", side);
  }
  return {shape[1] / side, shape[2] / side};
}

int64_t Inputs::checked_text_length(const rt::SampleView& sample) const {
  if (config_.fixed_prompt) return 1;
  if (has(sample, prompt_embeds_) == has(sample, t5_ids_) ||
      has(sample, pooled_embeds_) == has(sample, clip_ids_))
    rt::refuse(
        "expected one of prompt_embeds and t5_ids, and one of pooled_prompt_embeds and clip_ids");
  if (config_.t5_path && has(sample, prompt_embeds_)) {
    std::call_once(advised_, [] {
      rt::log("the data is prepared, so model.encoders=false would save time and memory");
    });
  }
  return sample[has(sample, t5_ids_) ? t5_ids_ : prompt_embeds_].shape[0];
}

rt::Counts Inputs::count(const rt::SampleView& sample) const {
  const auto [down, across] = checked_grid(sample, target_);
  const auto expect_same = [&](Tokens::Grid other, const char* name) {
    if (other.height == down && other.width == across) return;
    rt::refuse("the ", name, " makes ", other.height, " x ", other.width, " tokens, and the image ",
               down, " x ", across, "; they must agree");
  };
  if (config_.controlnet) expect_same(checked_grid(sample, control_), "control");
  if (has(sample, noise_)) expect_same(checked_grid(sample, {"noise", noise_}), "noise");
  for (const float sigma : rt::elements<float>(sample[sigma_])) {
    if (!(sigma >= 0 && sigma <= 1)) rt::refuse("sigma is ", sigma, ", expected 0 to 1");
  }
  return {checked_text_length(sample) + down * across, {down * across * config_.base.in_channels}};
}

void Inputs::count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const {
  const auto [down, across] = checked_grid(sample, target_);
  const auto tokens = static_cast<double>(down * across);
  const int images = (has(sample, target_.pixels) ? 1 : 0) + (has(sample, control_.pixels) ? 1 : 0);
  units[0] = {images * tokens, images * tokens * tokens};
  for (int32_t unit = 1; unit < prompts_unit_; ++unit) {
    const auto ids =
        static_cast<double>(rt::element_count(sample[unit < first_t5_unit_ ? clip_ids_ : t5_ids_]));
    units[unit] = {ids, ids * ids};
  }
}

// ---- A micro-batch ----

Tokens Inputs::tokens(const Pass& pass) const {
  const int64_t side = autoencoder_ ? 2 * autoencoder_->reduction : 1;
  const auto tokens_along = [&](int axis) {
    std::vector<int64_t> counts = sizes_of(pass, target_.latents, axis);
    std::ranges::transform(
        counts, sizes_of(pass, target_.pixels, axis), counts.begin(),
        [&](int64_t latents, int64_t pixels) { return latents / 2 + pixels / side; });
    return counts;
  };
  const std::vector<int64_t> heights = tokens_along(1), widths = tokens_along(2),
                             ids = sizes_of(pass, t5_ids_);
  std::vector<int64_t> text_lengths = sizes_of(pass, prompt_embeds_), lengths;
  std::vector<Tokens::Grid> grids;
  std::vector<uint8_t> is_text, is_image;
  for (size_t i = 0; i < ids.size(); ++i) {
    text_lengths[i] += config_.fixed_prompt ? 1 : ids[i];
    grids.push_back({heights[i], widths[i]});
    lengths.push_back(text_lengths[i] + heights[i] * widths[i]);
    is_text.insert(is_text.end(), text_lengths[i], 1);
    is_text.insert(is_text.end(), heights[i] * widths[i], 0);
  }
  for (const uint8_t mark : is_text) is_image.push_back(1 - mark);
  const Stream all = pass.stream("tokens", lengths);
  return {all, all.select("text", is_text), all.select("image", is_image), text_lengths, grids};
}

Stream Inputs::text_of(const Pass& pass, bool with_ids) const {
  const Tokens all = tokens(pass);
  const std::vector<int64_t> ids = sizes_of(pass, t5_ids_);
  std::vector<uint8_t> marks;
  for (size_t i = 0; i < ids.size(); ++i)
    marks.insert(marks.end(), all.text_lengths[i], (ids[i] > 0) == with_ids ? 1 : 0);
  return all.text.select(with_ids ? "captions" : "prepared text", marks);
}

Tensor Inputs::encode(const Pass& pass, const ImageFields& fields) const {
  std::vector<Tensor> means = planes_of(pass, fields.latents), deviations(means.size());
  const std::vector<Tensor> pixels = planes_of(pass, fields.pixels);
  for (size_t i = 0; i < means.size(); ++i) {
    if (!pixels[i]) continue;
    const Autoencoder::Distribution latents = autoencoder_->encode(pass, pixels[i]);
    means[i] = latents.mean;
    if (config_.sample_latents) deviations[i] = latents.deviation;
  }
  const Tokens all = tokens(pass);
  const int64_t width = config_.base.in_channels;
  Tensor mean = packed_rows(all, means, width);
  if (!any(deviations)) return mean;
  return mean +
         packed_rows(all, deviations, width) * rt::random(all.image, fields.name, RT_NORMAL, width);
}

void Inputs::write_prompts(const Pass& pass) const {
  const Stream prepared = text_of(pass, false);
  const rt::Shape shape{prepared.info().whole_rows, config_.base.joint_attention_dim};
  const rt_dtype dtype = pass.compute_dtype();
  Tensor text = config_.fixed_prompt ? rt::zeros(shape, dtype)
                                     : rt::reshape(pass[prompt_embeds_].tensor(), shape);
  text = rt::to(prepared.take(text), dtype);
  Tensor pooled = rt::zeros({pass.sample_count(), config_.base.pooled_projection_dim}, dtype);
  if (!config_.fixed_prompt)
    pooled = overwritten(pooled, sizes_of(pass, pooled_embeds_), pass[pooled_embeds_].tensor());
  if (config_.t5_path) {
    text = rt::join(prepared, text, text_of(pass, true), pass.read("t5"));
    pooled = overwritten(pooled, sizes_of(pass, clip_ids_), pass.read("clip"));
  }
  pass.write("text", text);
  pass.write("pooled", pooled);
}

Tensor Inputs::noise(const Pass& pass, const Tokens& tokens) const {
  const int64_t width = config_.base.in_channels;
  Tensor sampled = rt::random(tokens.image, "noise", RT_NORMAL, width);
  const std::vector<Tensor> given = planes_of(pass, noise_);
  if (!any(given)) return sampled;
  const Tensor channels = Tensor::of(sizes_of(pass, noise_), {pass.sample_count(), 1});
  return rt::where(tokens.image.broadcast(channels) >= 1, packed_rows(tokens, given, width),
                   sampled);
}

Tensor Inputs::with_given_sigmas(const Pass& pass, const Tensor& sampled) const {
  return overwritten(sampled, sizes_of(pass, sigma_), pass[sigma_].tensor());
}

}  // namespace flux
