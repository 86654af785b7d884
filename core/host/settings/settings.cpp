#include "settings/settings.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "base/url.h"
#include "settings/options.h"

namespace runtime {
namespace {

Declarations without_defaults(Declarations options, const Patterns& keys) {
  for (rt_option& option : options) {
    if (std::ranges::count(keys, option.name) > 0) option.default_value = nullptr;
  }
  return options;
}

}  // namespace

HostSettings::HostSettings(const char* name, const RawSection& raw, const Patterns& undefaulted)
    : Section(name, without_defaults(host_options(name), undefaulted), raw) {}

size_t HostSettings::index_of_choice(const std::string& key) const {
  const auto option = std::ranges::find(declarations(), key, &rt_option::name);
  const std::vector<std::string> choices = split(option->choices, '|');
  return std::ranges::find(choices, get<std::string>(key)) - choices.begin();
}

bool HostSettings::has_default_value(const std::string& key) const {
  const auto option = std::ranges::find(declarations(), key, &rt_option::name);
  return default_of(*option) == *value(key);
}

OptimizerSettings::OptimizerSettings(const RawSection& raw) : HostSettings("optimizer", raw) {
  const auto& table = get<Value::Table>("lr_scale");
  for (size_t i = 0; i < table.names.size(); ++i)
    lr_scale[table.names[i]] = table.values[i].get<double>();
  if (betas.size() != 2)
    refuse("betas", "got {}, expected two numbers, such as [0.9, 0.98]", betas);
  if (momentum != 0 && algorithm != kSgd)
    refuse("momentum", "it applies only to sgd; {} takes betas instead", get<std::string>("name"));
}

PrecisionSettings::Format PrecisionSettings::format(const std::string& key) const {
  Format format{key, get<std::string>(key)};
  if (has(key + "_layers")) format.layers = list<int64_t>(key + "_layers");
  return format;
}

RemoteSettings::RemoteSettings(const RawSection& raw) : HostSettings("remote", raw) {
  cache_dir = find<std::string>("cache_dir");
  cache_bytes = static_cast<int64_t>(get<double>("cache_gib") * (1 << 30));
  retry_seconds = get<double>("retry_seconds");
  if (cache_dir) check_is_local(*cache_dir, locate("cache_dir"));
}

ModelSettings::ModelSettings(const Section& model)
    : from(model.find<std::string>("from")),
      strict(model.get<bool>("strict")),
      freeze(model.list<std::string>("freeze")) {}

DataSettings::DataSettings(const Section& data)
    : shuffle(data.get<bool>("shuffle")),
      max_skipped(data.get<int64_t>("max_skipped")),
      workers(data.get<int64_t>("workers")) {
  if (data.name().starts_with("mix.")) weight = data.get<double>("weight");
  if (data.name() != "validation") {
    validation_fraction = data.get<double>("validation_fraction");
  } else {
    every_steps = data.find<int64_t>("every_steps");
    max_samples = data.find<int64_t>("max_samples");
  }
}

HostConfig::HostConfig(const Document& document)
    : run(document.section("run")),
      train(document.section("train")),
      optimizer(document.section("optimizer")),
      schedule(document.section("schedule")),
      ema(document.section("ema")),
      lora(document.section("lora")),
      precision(document.section("precision")),
      checkpoint(document.section("checkpoint")),
      remote(document.section("remote")),
      log(document.section("log")),
      profile(document.section("profile")) {
  if (document.sections().contains("ema") && !ema.decay)
    ema.refuse("decay", "missing; set it, or remove [ema]");
  if (train.early_stopping_threshold > 0 && !train.early_stopping_patience)
    train.refuse("early_stopping_threshold", "it needs train.early_stopping_patience; set that");
  if (document.sections().contains("profile") && !profile.first_step)
    profile.refuse("first_step", "missing; set it, or remove [profile]");
  if (run.dir.empty()) run.refuse("dir", "got \"\", expected the path of a folder");
  check_is_local(run.dir, run.locate("dir"));
  for (const std::string& folder : run.plugin_path)
    check_is_local(folder, run.locate("plugin_path"));
  if (checkpoint.dir && is_url(*checkpoint.dir) && !is_s3(*checkpoint.dir))
    checkpoint.refuse("dir", "the Hub cannot take checkpoints; name a folder or an s3:// URL");
}

}  // namespace runtime
