#include "settings/settings.h"

#include "base/scratch_folder.h"
#include "base/text.h"
#include "settings/options.h"
#include "unit.h"

namespace runtime {
namespace {

// Formats a field as the TOML text that should have set it.
template <typename T>
std::string shown(const T& field) {
  if constexpr (requires { field.has_value(); }) {
    return field ? shown(*field) : "unset";
  } else if constexpr (std::is_convertible_v<T, std::string>) {
    return "'" + std::string(field) + "'";
  } else if constexpr (requires { typename T::mapped_type; }) {
    std::vector<std::string> items;
    for (const auto& [name, item] : field) items.push_back(name + " = " + shown(item));
    return fmt::format("{{{}}}", fmt::join(items, ", "));
  } else if constexpr (std::ranges::range<T>) {
    std::vector<std::string> items;
    for (const auto& item : field) items.push_back(shown(item));
    return fmt::format("[{}]", fmt::join(items, ", "));
  } else {
    return fmt::to_string(field);
  }
}

// Returns every field of the typed settings under its config key.
TomlValues typed_fields(const Document& document) {
  const auto [run, train, optimizer, schedule, ema, lora, precision, checkpoint, remote, log,
              profile] = HostConfig(document);
  const ModelSettings model({"model", host_options("model"), document.section("model")});
  const DataSettings data({"data", host_options("data"), document.section("data")});
  const auto with_data_keys = [&](const char* section, const char* name) {
    Declarations both = host_options("data");
    std::ranges::copy(host_options(section), std::back_inserter(both));
    return DataSettings({name, both, document.section(name)});
  };
  const DataSettings validation = with_data_keys("validation", "validation");
  const DataSettings mix = with_data_keys("mix", "mix.a");

  const std::map<Recompute, std::string> recompute{
      {Recompute::kNone, "none"}, {Recompute::kSelective, "selective"}, {Recompute::kFull, "full"}};
  const std::map<int, std::string> algorithms{{OptimizerSettings::kSgd, "sgd"},
                                              {OptimizerSettings::kAdam, "adam"},
                                              {OptimizerSettings::kAdamW, "adamw"}};
  const std::map<int, std::string> schedules{{ScheduleSettings::kConstant, "constant"},
                                             {ScheduleSettings::kLinear, "linear"},
                                             {ScheduleSettings::kCosine, "cosine"}};
  TomlValues fields{
      {"train.recompute", shown(recompute.at(train.recompute))},
      {"optimizer.name", shown(algorithms.at(optimizer.algorithm))},
      {"schedule.kind", shown(schedules.at(schedule.kind))},
      {"precision.fp8", shown(precision.fp8.recipe)},
      {"precision.fp8_layers", shown(precision.fp8.layers)},
      {"precision.fp4", shown(precision.fp4.recipe)},
      {"precision.fp4_layers", shown(precision.fp4.layers)},
      {"checkpoint.export", shown(checkpoint.exports)},
      {"remote.cache_gib",
       shown(std::round(100.0 * static_cast<double>(remote.cache_bytes) / (1 << 30)) / 100)},
      {"profile.output", profile.uses_nvtx ? "'nvtx'" : "'chrome'"}};
  // The other fields have the names of their keys.
#define F(field) fields[#field] = shown(field);
  // clang-format off
  F(run.dir) F(run.seed) F(run.device) F(run.threads) F(run.fused_kernels) F(run.cudnn_attention)
  F(run.deterministic) F(run.shared_memory) F(run.check_rows) F(run.check_buffers)
  F(run.time_limit_seconds) F(run.startup_timeout_seconds) F(run.timeout_seconds) F(run.plugin_path)
  F(model.from) F(model.strict) F(model.freeze)
  F(data.shuffle) F(data.validation_fraction) F(data.max_skipped) F(data.workers)
  F(validation.every_steps) F(validation.max_samples)
  F(train.steps) F(train.epochs) F(train.batch_samples) F(train.batch_tokens)
  F(train.micro_batch_samples) F(train.micro_batch_tokens) F(train.max_skipped_steps)
  F(train.early_stopping_patience) F(train.early_stopping_threshold)
  F(train.allow_random_frozen) F(train.recompute_every) F(train.recompute_units)
  F(optimizer.lr) F(optimizer.betas) F(optimizer.eps) F(optimizer.momentum)
  F(optimizer.weight_decay) F(optimizer.no_decay) F(optimizer.lr_scale) F(optimizer.clip_norm)
  F(optimizer.in_backward)
  F(schedule.warmup_steps) F(schedule.warmup_ratio)
  F(schedule.init_lr) F(schedule.end_lr) F(schedule.end_step)
  F(ema.decay)
  F(lora.targets) F(lora.rank) F(lora.alpha) F(lora.dropout) F(lora.also_train)
  F(precision.compute) F(precision.reduce) F(precision.master) F(precision.loss_scale)
  F(precision.loss_scale_steps) F(precision.fp8_format) F(precision.fp8_history)
  F(precision.fp8_algorithm) F(precision.fp8_margin) F(precision.emulate)
  F(precision.statistics_every_steps)
  F(checkpoint.enabled) F(checkpoint.every_steps) F(checkpoint.every_seconds)
  F(checkpoint.keep_timed) F(checkpoint.at_start) F(checkpoint.dir) F(checkpoint.keep)
  F(checkpoint.keep_best) F(checkpoint.resume) F(checkpoint.allow_changes)
  F(checkpoint.best_metric) F(checkpoint.best_mode)
  F(checkpoint.weights_only) F(checkpoint.async) F(checkpoint.staging_mib)
  F(checkpoint.timeout_seconds) F(checkpoint.export_dtype)
  F(mix.weight) F(remote.cache_dir) F(remote.retry_seconds)
  F(log.every_steps) F(log.tensorboard) F(log.finish_seconds) F(log.events)
  F(profile.first_step) F(profile.steps) F(profile.ranks)
  // clang-format on
#undef F
                                                                                      return fields;
}

// Returns at least two different values that the option accepts, as TOML text.
std::vector<std::string> valid_values(const rt_option& option) {
  std::vector<std::string> values{"'/a'", "'/b'"};
  if (option.type == RT_OPTION_BOOL) values = {"true", "false"};
  if (option.type == RT_OPTION_INT) values = {"5", "7"};
  if (option.type == RT_OPTION_FLOAT)
    values = {shown(option.minimum + 0.25), shown(option.minimum + 0.75)};
  if (option.choices != nullptr) {
    values = split(option.choices, '|');
    for (std::string& value : values) value = shown(value);
  }
  for (std::string& value : values) {
    if ((option.flags & RT_OPTION_LIST) != 0) value = fmt::format("[{0}, {0}]", value);
    if ((option.flags & RT_OPTION_TABLE) != 0) value = fmt::format("{{a = {}}}", value);
  }
  return values;
}

Document document_with(const std::vector<std::string>& overrides) {
  const ScratchFolder folder;
  write_file(folder.path() / "exp.toml", "[run]\ndir = 'run'");
  Document document(folder.path() / "exp.toml");
  for (const std::string& assignment : overrides) document.apply_override(assignment);
  return document;
}

TEST_CASE("each declared key, with each of its choices, sets its typed field and no other") {
  const Document base =
      document_with({"model.plugin=a", "data.plugin=a", "validation.plugin=a", "optimizer.name=sgd",
                     "lora.targets=a", "lora.alpha=1", "profile.first_step=1",
                     "train.early_stopping_patience=1", "mix.a.plugin=a", "mix.a.weight=1"});
  const TomlValues before = typed_fields(base);
  for (const auto& [section, options] : host_options()) {
    for (const rt_option& option : options) {
      const std::string key = section + "." + option.name;
      // These are read once the plugins are known.
      if (key.ends_with(".plugin") || section == "logger" || section == "sample" ||
          (section != "checkpoint" && yields_to_plugins(option.name)))
        continue;
      for (const std::string& value : valid_values(option)) {
        Document document = base;
        document.apply_override((section == "mix" ? "mix.a.weight" : key) + "=" + value);
        TomlValues expected = before;
        expected[key] = value;
        if (option.alternative != nullptr) expected[section + "." + option.alternative] = "unset";
        for (const auto& [field, got, wanted] : differences(typed_fields(document), expected))
          FAIL_CHECK(key, "=", value, ": ", field, " is ", got, ", expected ", wanted);
      }
    }
  }
}

TEST_CASE("settings that contradict each other or are incomplete are rejected") {
  for (const auto& [assignment, key] : {std::pair("optimizer.momentum=0.9", "optimizer.momentum"),
                                        {"optimizer.betas=[0.9]", "optimizer.betas"},
                                        {"train.early_stopping_threshold=0.1", "patience"},
                                        {"profile.steps=2", "profile.first_step"},
                                        {"run.dir=''", "run.dir"}})
    CHECK_REJECTS(key, HostConfig(document_with({assignment})));
}

}  // namespace
}  // namespace runtime
