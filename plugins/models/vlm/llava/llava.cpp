#include "llava/llava.h"

#include "llava/encoder.h"
#include "llava/image_files.h"
#include "names.h"

namespace vlm {
namespace {

// Interpolates position embeddings for another image size, as transformers does. The rows of the
// class tokens come first.
rt::Tensor resized_positions(const rt::Tensor& stored, const rt::Shape& shape,
                             int64_t class_tokens) {
  const int64_t width = shape.back(), patches = stored.numel() / width - class_tokens;
  const int64_t old_side = std::lround(std::sqrt(patches)),
                side = std::lround(std::sqrt(rt::element_count(shape) / width - class_tokens));
  if (stored.size(-1) != width || patches < 1 || old_side * old_side != patches) return stored;
  const rt::Tensor table = rt::reshape(rt::to(stored, RT_FLOAT32), {-1, width});
  const rt::Tensor grid =
      rt::reshape(rt::permute(rt::narrow(table, 0, class_tokens, patches), {1, 0}),
                  {1, width, old_side, old_side});
  const rt::Tensor resized = rt::op<"upsample_bicubic2d">()(grid, rt::Shape{side, side}, false);
  return rt::reshape(rt::cat({rt::narrow(table, 0, 0, class_tokens),
                              rt::permute(rt::reshape(resized, {width, -1}), {1, 0})},
                             0),
                     shape);
}

class Llava final : public Vision {
 public:
  explicit Llava(const Config& model) : config_(model) {}

  // A model that names its image token has the others already.
  std::vector<Token> tokens() override {
    const std::vector<const char*>& contents = config_.encoder.family().image_tokens;
    std::vector<Token> all{{contents[0], &config_.image_token_index, "image_token_index"}};
    other_ids_.assign(config_.image_token_index < 0 ? contents.size() - 1 : 0, -1);
    for (size_t i = 0; i < other_ids_.size(); ++i)
      all.push_back({contents[i + 1], &other_ids_[i], "vocab_size"});
    return all;
  }

  void describe(rt::chat::Settings& settings) const override {
    settings.images = image_settings(config_);
  }

  void export_processor(rt::Model& model, const rt::chat::Settings& settings,
                        const TokenizerFiles& tokenizer) const override {
    export_llava_processor(model, config_, settings.images,
                           tokenizer.added_token(config_.image_token_index));
  }

  keys::Json to_json() const override { return config_.to_json(); }

  void name(rt::ParameterSpec& spec) const override {
    spec.export_names.clear();
    spec.loaded_name = loaded_name(spec.name);
  }

  rt::Tensor convert(const rt_parameter& declared, const rt::Tensor& stored,
                     bool is_adjacent) const override {
    const EncoderConfig& encoder = config_.encoder;
    const rt::Shape shape(declared.shape, declared.shape + declared.ndim);
    if (encoder.takes_any_size() && is_adjacent)
      return in_rotary_halves(declared, stored, encoder.layer_spec().head_size);
    if (std::string_view(declared.name).find(".position_embedding") != std::string::npos &&
        stored.shape() != shape && config_.model.source.has("vision_image_size"))
      return resized_positions(stored, shape, encoder.class_tokens());
    return stored;
  }

  void declare(rt::Model& model, rt::Field ids) override {
    ids_ = ids;
    encoder_.emplace(model, config_, *this);
  }

  void choose_sources(const components::Component& decoder) const override {
    const Config& model = config_.model;
    if (model.is_whole || (!model.path && !config_.encoder_path)) return;
    encoder_->tower.start_from("encoder_from", config_.encoder_path);
    encoder_->projector.start_from("", std::nullopt);
    decoder.start_from("from", model.path);
  }

  std::vector<int64_t> placeholders() const override { return {config_.image_token_index}; }

  void check(const rt::SampleView& sample) const override {
    const int64_t rows = encoder_->checked_rows(sample),
                  slots = std::ranges::count(rt::elements<int64_t>(sample[ids_]),
                                             config_.image_token_index);
    if (slots != rows) {
      rt::refuse("it has ", slots, " image tokens (of the id ", config_.image_token_index,
                 "), but its images give ", rows, " rows; the numbers must match");
    }
  }

  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const override {
    encoder_->count_work(sample, units);
  }

 private:
  LlavaConfig config_;
  std::vector<int64_t> other_ids_;
  rt::Field ids_;
  std::optional<Encoder> encoder_;
};

}  // namespace

std::unique_ptr<Vision> make_llava(const Config& config) {
  const rt::Options& options = config.source;
  if (config.is_whole && options.has("encoder_from"))
    options.refuse(
        "encoder_from", *config.path,
        " has an encoder already; remove this key, or name a plain language model in model.from");
  if (!config.is_whole && !options.has("encoder_from") && !options.has("vision_model_type"))
    return nullptr;
  return std::make_unique<Llava>(config);
}

}  // namespace vlm
