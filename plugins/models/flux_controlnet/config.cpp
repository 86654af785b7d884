#include "config.h"

#include <cmath>

#include "keys/upstream.h"
#include "names.h"

namespace flux {
namespace {

namespace fs = std::filesystem;
using keys::Json;
using rt::Option;

constexpr const char *kSchedulerClass = "FlowMatchEulerDiscreteScheduler",
                     *kSchedulerFile = "scheduler_config.json";

Option blocks(const char* name, const char* help) {
  return Option::integer(name, help).at_least(0).at_most(1 << 10);
}

const keys::Table<Dimensions> kDimensions{{
    {blocks("num_layers", "The base model's double-stream blocks"), &Dimensions::num_layers},
    {blocks("num_single_layers", "The base model's single-stream blocks"),
     &Dimensions::num_single_layers},
    {keys::size("num_attention_heads", "The number of attention heads"),
     &Dimensions::num_attention_heads},
    {keys::size("attention_head_dim", "The size of an attention head"),
     &Dimensions::attention_head_dim},
    {keys::size("in_channels", "Four times the number of latent channels"),
     &Dimensions::in_channels},
    {keys::size("joint_attention_dim", "T5's hidden size"), &Dimensions::joint_attention_dim},
    {keys::size("pooled_projection_dim", "CLIP's hidden size"), &Dimensions::pooled_projection_dim},
    {Option::boolean("guidance_embeds",
                     "The model takes a guidance scale as input, as FLUX.1-dev does"),
     &Dimensions::guidance_embeds},
}};

const keys::Table<Scheduler> kScheduler{{
    {Option::boolean("use_dynamic_shifting",
                     "Shift the noise schedule by image size, and only when sampling"),
     &Scheduler::use_dynamic_shifting},
    {Option::real("shift", "The noise schedule's shift, without use_dynamic_shifting").above(0),
     &Scheduler::shift},
    {Option::real("base_shift", "The log of the shift at base_image_seq_len"),
     &Scheduler::base_shift},
    {Option::real("max_shift", "The log of the shift at max_image_seq_len"), &Scheduler::max_shift},
    {keys::size("base_image_seq_len", "The image token count at which base_shift applies"),
     &Scheduler::base_image_seq_len},
    {keys::size("max_image_seq_len", "The image token count at which max_shift applies"),
     &Scheduler::max_image_seq_len},
}};

// Original and NeMo files come without a config. Their tensors give every size but the RoPE axes.
void infer(const std::string& path, Dimensions& dimensions) {
  const rt::Archive archive(path);
  const auto has = [&](const std::string& name) { return bool(read_transformer(archive, name)); };
  const auto size_of = [&](const char* name, int axis) {
    const rt::Tensor tensor = read_transformer(archive, name);
    if (!tensor || tensor.numel() == 0 || std::ssize(tensor.shape()) <= axis) {
      rt::refuse(path, " has no config.json, and no ", name,
                 " under diffusers', the original or NeMo's names; is it a Flux transformer?");
    }
    return tensor.size(axis);
  };
  const auto count = [&](const char* prefix, const char* suffix) {
    int64_t found = 0;
    while (has(rt::text(prefix, found, suffix))) ++found;
    return found;
  };
  dimensions.in_channels = size_of("x_embedder.weight", 1);
  dimensions.joint_attention_dim = size_of("context_embedder.weight", 1);
  dimensions.pooled_projection_dim = size_of("time_text_embed.text_embedder.linear_1.weight", 1);
  dimensions.guidance_embeds = has("time_text_embed.guidance_embedder.linear_1.weight");
  dimensions.num_layers = count("transformer_blocks.", ".norm1.linear.weight");
  dimensions.num_single_layers = count("single_transformer_blocks.", ".norm.linear.weight");
  dimensions.attention_head_dim =
      size_of(dimensions.num_layers > 0 ? "transformer_blocks.0.attn.norm_q.weight"
                                        : "single_transformer_blocks.0.attn.norm_q.weight",
              0);
  dimensions.num_attention_heads = size_of("x_embedder.weight", 0) / dimensions.attention_head_dim;
}

void read_stored(const keys::JsonConfig& stored, Dimensions& dimensions,
                 const rt::Options* overrides) {
  stored.expect({{"patch_size", 1}});
  kDimensions.read(stored, dimensions, overrides);
  dimensions.axes_dims_rope = stored.get("axes_dims_rope", dimensions.axes_dims_rope);
  stored.expect({{"out_channels", stored.get("in_channels", Dimensions().in_channels)}});
  keys::finish_diffusers(stored);
}

// `weights` may be an export, a pipeline's transformer/ folder, or a file at a pipeline's top
// level.
std::optional<fs::path> find_scheduler(const fs::path& weights) {
  // Links are not followed, since the Hub's cache links each file into a folder of blobs.
  const fs::path folder =
      fs::absolute(keys::folder_of(weights) / ".").lexically_normal().parent_path();
  const fs::path pipeline = folder.filename() == "transformer" ? folder.parent_path() : folder;
  for (const fs::path& path : {pipeline / "scheduler" / kSchedulerFile, folder / kSchedulerFile}) {
    if (exists(path)) return path;
  }
  return std::nullopt;
}

}  // namespace

Json Dimensions::to_json() const {
  Json json{{"patch_size", 1}, {"axes_dims_rope", axes_dims_rope}};
  kDimensions.write(*this, json);
  return json;
}

double Scheduler::sampling_shift(int64_t tokens) const {
  if (!use_dynamic_shifting) return shift;
  const double share = static_cast<double>(tokens - base_image_seq_len) /
                       static_cast<double>(max_image_seq_len - base_image_seq_len);
  return std::exp(std::lerp(base_shift, max_shift, share));
}

std::vector<Option> Config::options() {
  return kScheduler.append_to(kDimensions.append_to({
      Option::path("controlnet_from",
                   "A saved ControlNet. Default: a copy of the base model's first blocks")
          .or_hub_name(),
      blocks("controlnet_num_layers", "The ControlNet's double-stream blocks. Default: up to 4"),
      blocks("controlnet_num_single_layers",
             "The ControlNet's single-stream blocks. Default: up to 10"),
      Option::boolean("train_base", "Train the base model itself, with no ControlNet")
          .defaults_to("false"),
      Option::path("vae_from", "The VAE's folder, or ae.safetensors. Default: the pipeline's")
          .or_hub_name(),
      Option::path("t5_from", "The T5 encoder's folder. Default: the pipeline's").or_hub_name(),
      Option::path("clip_from", "The CLIP text encoder's folder. Default: the pipeline's")
          .or_hub_name(),
      Option::path("t5_tokenizer", "The T5 tokenizer's folder. Default: the pipeline's, or t5_from")
          .or_hub_tokenizer(),
      Option::path("clip_tokenizer",
                   "The CLIP tokenizer's folder. Default: the pipeline's, or clip_from")
          .or_hub_tokenizer(),
      Option::boolean(
          "encoders",
          "Load the VAE and text encoders for training. Prepared data does not need them")
          .defaults_to("true"),
      Option::boolean("fixed_prompt",
                      "Train without captions, using one zero text token and a zero pooled vector")
          .defaults_to("false"),
      Option::integer("max_sequence_length",
                      "Captions are truncated or padded to this many T5 tokens")
          .defaults_to("512")
          .at_least(1)
          .at_most(1 << 12),
      Option::boolean("sample_latents",
                      "Sample from the VAE's distribution. If false, take its mean")
          .defaults_to("true"),
      Option::string("weighting_scheme", "The distribution of training timesteps")
          .defaults_to("'logit_normal'")
          .one_of("logit_normal|mode|uniform"),
      Option::real("logit_mean", "The mean for logit_normal").defaults_to("0.0"),
      Option::real("logit_std", "The standard deviation for logit_normal")
          .defaults_to("1.0")
          .at_least(0),
      Option::real("mode_scale", "The scale for weighting_scheme = mode")
          .defaults_to("1.29")
          .at_least(-1)
          .at_most(1.75),
      Option::real("guidance_scale", "The guidance scale that the model gets during training")
          .defaults_to("3.5"),
      keys::size("axes_dims_rope", "The channels per head for each of the three RoPE axes").list(),
      keys::harmless_keys(),
  }));
}

Config::Config(const rt::Options& options, const std::string& task)
    : source(options),
      fixed_prompt(options.get<bool>("fixed_prompt")),
      sample_latents(options.get<bool>("sample_latents")),
      max_sequence_length(options.get<int64_t>("max_sequence_length")),
      weighting_scheme(options.get<std::string>("weighting_scheme")),
      logit_mean(options.get<double>("logit_mean")),
      logit_std(options.get<double>("logit_std")),
      mode_scale(options.get<double>("mode_scale")),
      guidance_scale(options.get<double>("guidance_scale")) {
  find_files(options.get<bool>("encoders") || !task.empty());
  read_base();
  if (!options.get<bool>("train_base")) {
    read_controlnet();
  } else if (controlnet_path) {
    options.refuse("controlnet_from", "with train_base there is no ControlNet; remove one of them");
  }
  read_scheduler();
}

void Config::read_scheduler() {
  const bool is_chosen = source.has("use_dynamic_shifting");
  const auto path = base_path ? find_scheduler(*base_path) : std::nullopt;
  scheduler.is_known = path || is_chosen || !base_path;
  if (path) {
    const keys::JsonConfig file(source, "from", *path);
    file.family("_class_name", {kSchedulerClass}, kSchedulerClass);
    file.expect(
        {{"num_train_timesteps", 1000}, {"time_shift_type", "exponential"}, {"shift_terminal", 0}});
    for (const char* flag : {"invert_sigmas", "use_karras_sigmas", "use_exponential_sigmas",
                             "use_beta_sigmas", "stochastic_sampling"})
      file.expect({{flag, false}});
    scheduler.use_dynamic_shifting = false;  // diffusers' default
    kScheduler.read(file, scheduler, &source);
    keys::finish_diffusers(file);
  }
  kScheduler.read(source, scheduler);
  for (const auto& key : kScheduler.keys) {
    const bool is_dynamic = std::string_view(key.option.name) != "shift";
    if (!is_chosen && source.has(key.option.name) && is_dynamic != scheduler.use_dynamic_shifting)
      source.refuse(key.option.name, "it has no effect unless model.use_dynamic_shifting is ",
                    Json(is_dynamic), "; set that too, or remove this key");
  }
  if (scheduler.max_image_seq_len <= scheduler.base_image_seq_len)
    source.refuse("max_image_seq_len", "it must be above base_image_seq_len");
}

std::map<std::string, std::string> Config::export_files() const {
  Json network = published_, schedule{{"_class_name", kSchedulerClass}};
  network.erase("out_channels");  // it equals in_channels, which may have been overridden
  network.update(controlnet.value_or(base).to_json());
  network["_class_name"] = controlnet ? kControlNetClass : kBaseClass;
  kScheduler.write(scheduler, schedule);
  std::map<std::string, std::string> files{{"config.json", network.dump(2) + '\n'}};
  if (!controlnet && scheduler.is_known) files[kSchedulerFile] = schedule.dump(2) + '\n';
  return files;
}

std::optional<keys::JsonConfig> Config::stored(const char* key, const std::string& weights,
                                               const char* class_name) const {
  const fs::path path = keys::folder_of(weights) / "config.json";
  if (!exists(path)) return std::nullopt;
  keys::JsonConfig file(source, key, path);
  if (!fs::is_directory(weights) && file.get<std::string>("_class_name", "") != class_name)
    return std::nullopt;
  file.family("_class_name", {class_name}, class_name);
  return file;
}

void Config::find_files(bool with_encoders) {
  base_path = source.find<std::string>("from");
  const fs::path pipeline = base_path.value_or("");
  const bool is_pipeline = base_path && is_directory(pipeline / "transformer");
  const auto find = [&](const char* key, const char* part) -> MaybePath {
    MaybePath named = source.find<std::string>(key);
    if (named && !fs::exists(*named)) source.refuse(key, *named, " does not exist");
    if (named || part == nullptr || !is_pipeline || !exists(pipeline / part)) return named;
    return pipeline / part;
  };
  controlnet_path = find("controlnet_from", nullptr);
  if (is_pipeline) base_path = pipeline / "transformer";
  if (!with_encoders) return;
  vae_path = find("vae_from", "vae");
  if (!vae_path) vae_path = find("vae_from", "ae.safetensors");
  if (fixed_prompt) return;
  t5_path = find("t5_from", "text_encoder_2");
  clip_path = find("clip_from", "text_encoder");
  if (t5_path.has_value() != clip_path.has_value())
    source.refuse(t5_path ? "clip_from" : "t5_from",
                  "it must be set, since captions need both T5 and CLIP");
  if (!t5_path) return;
  t5_tokenizer = find("t5_tokenizer", "tokenizer_2").value_or(keys::folder_of(*t5_path));
  clip_tokenizer = find("clip_tokenizer", "tokenizer").value_or(keys::folder_of(*clip_path));
}

void Config::read_base() {
  if (base_path) {
    const auto file = stored("from", *base_path, kBaseClass);
    file ? read_stored(*file, base, &source) : infer(*base_path, base);
    if (file && source.get<bool>("train_base")) published_ = file->for_export();
  }
  kDimensions.read(source, base);
  const std::vector<int64_t>& axes = base.axes_dims_rope =
      source.find<std::vector<int64_t>>("axes_dims_rope").value_or(base.axes_dims_rope);
  if (axes.size() != 3 || axes[0] + axes[1] + axes[2] != base.attention_head_dim ||
      std::ranges::any_of(axes, [](int64_t size) { return size < 0 || size % 2 != 0; })) {
    source.refuse("axes_dims_rope", "got ", Json(axes),
                  ", expected three even numbers that add up to attention_head_dim, ",
                  base.attention_head_dim);
  }
  if (base.in_channels % 4 != 0)
    source.refuse("in_channels", "got ", base.in_channels, ", expected a multiple of 4");
}

void Config::read_controlnet() {
  Dimensions& own = controlnet.emplace(base);
  own.num_layers = std::min<int64_t>(4, base.num_layers);
  own.num_single_layers = std::min<int64_t>(10, base.num_single_layers);
  if (controlnet_path) {
    if (const auto file = stored("controlnet_from", *controlnet_path, kControlNetClass)) {
      for (const char* variant : {"num_mode", "conditioning_embedding_channels"}) {
        if (file->find(variant) != nullptr)
          file->refuse(
              rt::text("sets ", variant, ", but union and XLabs ControlNets are not supported"));
      }
      read_stored(*file, own = {}, nullptr);
      published_ = file->for_export();
    } else {
      infer(*controlnet_path, own);
    }
  }
  own.num_layers = source.find<int64_t>("controlnet_num_layers").value_or(own.num_layers);
  own.num_single_layers =
      source.find<int64_t>("controlnet_num_single_layers").value_or(own.num_single_layers);

  const Json wanted = base.to_json(), got = own.to_json();
  for (const auto& [name, value] : wanted.items()) {
    if (name.ends_with("_layers") || name == "guidance_embeds" || got[name] == value) continue;
    source.refuse("controlnet_from", *controlnet_path, " has ", name, " = ", got[name],
                  ", but the base has ", value,
                  "; name the base that it was made for in model.from");
  }
  if (std::min(own.num_layers, base.num_layers) +
          std::min(own.num_single_layers, base.num_single_layers) ==
      0) {
    source.refuse("controlnet_num_layers",
                  "no block of the ControlNet would reach one of the base; "
                  "give it double or single blocks, or set model.train_base=true");
  }
}

}  // namespace flux
