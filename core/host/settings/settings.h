// The host's config sections as typed values. options.cpp declares their keys, defaults and help.
// Each section is parsed and checked once, so the code that trains reads no setting by its name.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/random.h"
#include "config/section.h"
#include "remote/settings.h"

namespace runtime {

using Patterns = std::vector<std::string>;

// Remembers where each key was set, so that an error can point there.
class HostSettings : protected Section {
 public:
  using Section::is_given;
  using Section::locate;
  using Section::refuse;
  const Section& section() const { return *this; }

 protected:
  // The options in `undefaulted` are unset unless the user gives them.
  HostSettings(const char* name, const RawSection& raw, const Patterns& undefaulted = {});
  // The enumerators are in the order of the option's choices.
  template <typename Enum>
  Enum choice(const std::string& key) const {
    return static_cast<Enum>(index_of_choice(key));
  }

  bool has_default_value(const std::string& key) const;

 private:
  size_t index_of_choice(const std::string& key) const;
};

struct RunSettings : HostSettings {
  explicit RunSettings(const RawSection& raw) : HostSettings("run", raw) {}
  // Returns the root key for one kind of randomness, such as the initial weights.
  RandomKey key(const char* purpose) const { return RandomKey(seed).child(purpose); }

  fs::path dir = resolve_path("", find<std::string>("dir").value_or(""));
  int64_t seed = get<int64_t>("seed");
  std::string device = get<std::string>("device");
  std::optional<int64_t> threads = find<int64_t>("threads");
  bool fused_kernels = get<bool>("fused_kernels");
  std::optional<bool> cudnn_attention = find<bool>("cudnn_attention");
  bool deterministic = get<bool>("deterministic");
  bool shared_memory = get<bool>("shared_memory");
  bool check_rows = get<bool>("check_rows");
  bool check_buffers = get<bool>("check_buffers");
  std::optional<double> time_limit_seconds = find<double>("time_limit_seconds");
  double startup_timeout_seconds = get<double>("startup_timeout_seconds");
  double timeout_seconds = get<double>("timeout_seconds");
  std::vector<std::string> plugin_path = list<std::string>("plugin_path");
};

enum class Recompute : uint8_t { kNone, kSelective, kFull };

struct TrainSettings : HostSettings {
  explicit TrainSettings(const RawSection& raw) : HostSettings("train", raw) {}
  bool accumulates() const { return micro_batch_samples || micro_batch_tokens; }

  std::optional<int64_t> steps = find<int64_t>("steps");
  std::optional<double> epochs = find<double>("epochs");
  std::optional<int64_t> batch_samples = find<int64_t>("batch_samples");
  std::optional<int64_t> batch_tokens = find<int64_t>("batch_tokens");
  std::optional<int64_t> micro_batch_samples = find<int64_t>("micro_batch_samples");
  std::optional<int64_t> micro_batch_tokens = find<int64_t>("micro_batch_tokens");
  int64_t max_skipped_steps = get<int64_t>("max_skipped_steps");
  std::optional<int64_t> early_stopping_patience = find<int64_t>("early_stopping_patience");
  double early_stopping_threshold = get<double>("early_stopping_threshold");
  bool allow_random_frozen = get<bool>("allow_random_frozen");
  Recompute recompute = choice<Recompute>("recompute");
  int64_t recompute_every = get<int64_t>("recompute_every");
  Patterns recompute_units = list<std::string>("recompute_units");
};

struct OptimizerSettings : HostSettings {
  enum Algorithm : uint8_t { kAdamW, kAdam, kSgd };
  explicit OptimizerSettings(const RawSection& raw);

  Algorithm algorithm = choice<Algorithm>("name");
  double lr = get<double>("lr");
  std::vector<double> betas = list<double>("betas");
  double eps = get<double>("eps");
  double momentum = get<double>("momentum");
  double weight_decay = get<double>("weight_decay");
  Patterns no_decay = list<std::string>("no_decay");
  std::map<std::string, double> lr_scale;  // by pattern
  double clip_norm = get<double>("clip_norm");
  bool in_backward = get<bool>("in_backward");
};

struct ScheduleSettings : HostSettings {
  enum Kind : uint8_t { kConstant, kLinear, kCosine };
  explicit ScheduleSettings(const RawSection& raw) : HostSettings("schedule", raw) {}

  Kind kind = choice<Kind>("kind");
  std::optional<int64_t> warmup_steps = find<int64_t>("warmup_steps");
  std::optional<double> warmup_ratio = find<double>("warmup_ratio");
  std::optional<double> init_lr = find<double>("init_lr");
  double end_lr = get<double>("end_lr");
  std::optional<int64_t> end_step = find<int64_t>("end_step");
};

struct EmaSettings : HostSettings {
  explicit EmaSettings(const RawSection& raw) : HostSettings("ema", raw) {}

  std::optional<double> decay = find<double>("decay");
};

struct LoraSettings : HostSettings {
  // If the run `continues` an adapter, that supplies whatever the user leaves unset.
  explicit LoraSettings(const RawSection& raw, bool continues = false)
      : HostSettings("lora", raw, continues ? Patterns{"rank", "dropout"} : Patterns()),
        is_enabled(continues || has("targets")) {}

  bool is_enabled;
  Patterns targets = has("targets") ? list<std::string>("targets") : Patterns();
  std::optional<int64_t> rank = find<int64_t>("rank");
  std::optional<double> alpha = find<double>("alpha");
  std::optional<double> dropout = find<double>("dropout");
  Patterns also_train = list<std::string>("also_train");
};

struct PrecisionSettings : HostSettings {
  // Holds the keys fp8 and fp8_layers, or fp4 and fp4_layers.
  struct Format {
    std::string key, recipe;
    std::optional<std::vector<int64_t>> layers;
  };
  explicit PrecisionSettings(const RawSection& raw) : HostSettings("precision", raw) {}

  std::string compute = get<std::string>("compute");
  std::string reduce = get<std::string>("reduce");
  std::string master = get<std::string>("master");
  double loss_scale = get<double>("loss_scale");
  int64_t loss_scale_steps = get<int64_t>("loss_scale_steps");
  Format fp8 = format("fp8"), fp4 = format("fp4");
  std::string fp8_format = get<std::string>("fp8_format");
  int64_t fp8_history = get<int64_t>("fp8_history");
  std::string fp8_algorithm = get<std::string>("fp8_algorithm");
  int64_t fp8_margin = get<int64_t>("fp8_margin");
  bool emulate = get<bool>("emulate");
  std::optional<int64_t> statistics_every_steps = find<int64_t>("statistics_every_steps");

 private:
  Format format(const std::string& key) const;
};

struct CheckpointSettings : HostSettings {
  explicit CheckpointSettings(const RawSection& raw) : HostSettings("checkpoint", raw) {}
  bool resumes_by_path() const { return resume != "auto" && resume != "never"; }

  bool enabled = get<bool>("enabled");
  std::optional<int64_t> every_steps = find<int64_t>("every_steps");
  double every_seconds = get<double>("every_seconds");
  bool has_default_timer = has_default_value("every_seconds");
  std::optional<int64_t> keep_timed = find<int64_t>("keep_timed");
  bool at_start = get<bool>("at_start");
  std::optional<fs::path> dir = find<std::string>("dir");
  std::optional<int64_t> keep = find<int64_t>("keep");
  std::optional<int64_t> keep_best = find<int64_t>("keep_best");
  std::optional<std::string> best_metric = find<std::string>("best_metric");
  std::string best_mode = get<std::string>("best_mode");
  std::string resume = get<std::string>("resume");
  Patterns allow_changes = list<std::string>("allow_changes");
  bool weights_only = get<bool>("weights_only");
  bool async = get<bool>("async");
  int64_t staging_mib = get<int64_t>("staging_mib");
  double timeout_seconds = get<double>("timeout_seconds");
  bool exports = get<bool>("export");
  std::string export_dtype = get<std::string>("export_dtype");
};

struct LogSettings : HostSettings {
  explicit LogSettings(const RawSection& raw) : HostSettings("log", raw) {}

  int64_t every_steps = get<int64_t>("every_steps");
  bool tensorboard = get<bool>("tensorboard");
  double finish_seconds = get<double>("finish_seconds");
  bool events = get<bool>("events");
};

struct RemoteSettings : HostSettings, remote::Settings {
  explicit RemoteSettings(const RawSection& raw);
};

struct ProfileSettings : HostSettings {
  explicit ProfileSettings(const RawSection& raw) : HostSettings("profile", raw) {}

  std::optional<int64_t> first_step = find<int64_t>("first_step");
  int64_t steps = get<int64_t>("steps");
  std::vector<int64_t> ranks = list<int64_t>("ranks");
  bool uses_nvtx = get<std::string>("output") == "nvtx";
};

// Holds the host's keys in [sample].
struct SamplingSettings {
  bool is_enabled() const { return every_steps || at_start; }

  std::optional<int64_t> every_steps{};
  bool at_start = false;
};

// Holds the host's keys in [model]. The rest of that section belongs to the plugin.
struct ModelSettings {
  explicit ModelSettings(const Section& model);

  std::optional<std::string> from;
  bool strict;
  Patterns freeze;
};

// Holds the host's keys in [data], [mix.NAME] or [validation].
struct DataSettings {
  explicit DataSettings(const Section& data);

  bool shuffle;
  int64_t max_skipped, workers;
  double validation_fraction = 0;                   // not in [validation]
  double weight = 1;                                // only in [mix.NAME]
  std::optional<int64_t> every_steps, max_samples;  // only in [validation]
};

// Holds the sections that no plugin adds keys to.
struct HostConfig {
  explicit HostConfig(const Document& document);
  // Returns true if the user has asked for the best checkpoint, or for early stopping.
  bool seeks_best() const { return checkpoint.best_metric || train.early_stopping_patience; }

  RunSettings run;
  TrainSettings train;
  OptimizerSettings optimizer;
  ScheduleSettings schedule;
  EmaSettings ema;
  LoraSettings lora;
  PrecisionSettings precision;
  CheckpointSettings checkpoint;
  RemoteSettings remote;
  LogSettings log;
  ProfileSettings profile;
};

}  // namespace runtime
