#include "rotary.h"

#include <runtime/ops.hpp>

#include <cmath>
#include <numbers>

namespace vlm {
namespace {

using keys::Json;
using rt::Option;

constexpr double kTurn = 2 * std::numbers::pi;

double yarn_gain(double factor, double strength = 1) {
  return 1 + 0.1 * strength * std::log(std::max(factor, 1.0));
}

}  // namespace

const keys::Table<Rotary>& Rotary::table() {
  const auto positive = [](const char* name, const char* help) {
    return Option::real(name, help).above(0);
  };
  static const keys::Table<Rotary> table{
      {
          {Option::string("rope_type", "The RoPE scaling method")
               .one_of("default|linear|llama3|yarn"),
           &Rotary::type},
          {Option::real("rope_theta", "The RoPE base").above(1), &Rotary::theta},
          {positive("rope_factor", "The RoPE scaling factor"), &Rotary::factor},
          {keys::size("rope_original_max_position_embeddings", "The context length before scaling"),
           &Rotary::original_max_position_embeddings},
          {positive("rope_low_freq_factor", "For llama3: low_freq_factor"),
           &Rotary::low_freq_factor},
          {positive("rope_high_freq_factor", "For llama3: high_freq_factor"),
           &Rotary::high_freq_factor},
          {positive("rope_beta_fast", "For yarn: beta_fast"), &Rotary::beta_fast},
          {positive("rope_beta_slow", "For yarn: beta_slow"), &Rotary::beta_slow},
          {positive("rope_attention_factor", "For yarn: multiplies cos and sin"),
           &Rotary::attention_factor},
          {Option::boolean("rope_truncate", "For yarn: round the ramp's ends to whole dimensions"),
           &Rotary::truncate},
      },
      "rope_"};
  return table;
}

void Rotary::read(const keys::JsonConfig& stored, const rt::Options& overrides) {
  const keys::JsonConfig older = stored.part("rope_scaling"),
                         newer = stored.part("rope_parameters");
  const keys::JsonConfig& inner = older.values().empty() ? newer : older;
  stored.expect({{"partial_rotary_factor", 1}, {"rope_interleaved", false}, {"use_mrope", false}});
  Json values = inner.values();
  values["type"] = inner.get("rope_type", inner.get("type", type));
  values["theta"] = inner.get("rope_theta", stored.get("rope_theta", theta));
  // If rope_scaling is present, transformers ignores rope_parameters, including its rope_theta.
  if (!overrides.has("rope_theta") && newer.get("rope_theta", values["theta"]) != values["theta"])
    stored.refuse(
        "has a rope_scaling beside rope_parameters with another rope_theta; merge the two");
  if (const Json* length = stored.find("original_max_position_embeddings"))
    values["original_max_position_embeddings"] = *length;

  const keys::JsonConfig merged = stored.with(values);
  table().read(merged, *this, &overrides);
  merged.expect({{"partial_rotary_factor", 1}});
  mscale = merged.get("mscale", mscale);
  mscale_all_dim = merged.get("mscale_all_dim", mscale_all_dim);
  merged.refuse_unknown("rope_type rope_theta finetuned");
  if (type != "default") merged.require("factor", "rope_factor");
}

void Rotary::check(const rt::Options& options, int64_t max_positions) {
  table().read(options, *this);
  if (original_max_position_embeddings == 0) original_max_position_embeddings = max_positions;
  if (attention_factor == 0) {
    attention_factor = mscale != 0 && mscale_all_dim != 0
                           ? yarn_gain(factor, mscale) / yarn_gain(factor, mscale_all_dim)
                           : yarn_gain(factor);
  }
  if (type == "default" && factor != 1)
    options.refuse("rope_type", "a rope_factor needs linear, llama3 or yarn");
  if (high_freq_factor <= low_freq_factor)
    options.refuse("rope_high_freq_factor", "it must be above rope_low_freq_factor");
}

void Rotary::write(Json& config) const {
  Json all, scaling{{"rope_type", type}, {"factor", factor}};
  table().write(*this, all);
  const auto keep = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) scaling[name] = all[name];
  };
  if (type == "llama3")
    keep({"original_max_position_embeddings", "low_freq_factor", "high_freq_factor"});
  if (type == "yarn")
    keep({"original_max_position_embeddings", "beta_fast", "beta_slow", "attention_factor",
          "truncate"});
  config.erase("rope_parameters");
  if (config.contains("original_max_position_embeddings"))  // it overrides the inner key
    config["original_max_position_embeddings"] = original_max_position_embeddings;
  config["rope_theta"] = theta;
  config["rope_scaling"] = type == "default" ? Json() : scaling;
}

double Rotary::slowed_share(int64_t pair, double frequency, int64_t head_size) const {
  const auto length = static_cast<double>(original_max_position_embeddings),
             size = static_cast<double>(head_size);
  if (type == "llama3") {
    const double turns = length * frequency / kTurn;
    return std::clamp((high_freq_factor - turns) / (high_freq_factor - low_freq_factor), 0.0, 1.0);
  }
  if (type != "yarn") return 1;
  const auto pair_that_turns = [&](double times) {
    return size * std::log(length / (kTurn * times)) / (2 * std::log(theta));
  };
  const double fast = pair_that_turns(beta_fast), slow = pair_that_turns(beta_slow);
  const double first = std::max(truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncate ? std::ceil(slow) : slow, size - 1);
  return std::clamp((static_cast<double>(pair) - first) / (last == first ? 0.001 : last - first),
                    0.0, 1.0);
}

void Rotary::write_tables(const rt::Pass& pass, int64_t head_size, int64_t length) const {
  std::vector<float> frequencies;
  for (int64_t pair = 0; pair < head_size / 2; ++pair) {
    const double plain =
        std::pow(theta, -2 * static_cast<double>(pair) / static_cast<double>(head_size));
    frequencies.push_back(
        static_cast<float>(std::lerp(plain, plain / factor, slowed_share(pair, plain, head_size))));
  }
  const rt::Tensor angles =
      rt::outer(rt::arange(length, RT_FLOAT32), rt::Tensor::of(frequencies, {head_size / 2}));
  const double gain = type == "yarn" ? attention_factor : 1;
  pass.write("cos", rt::cos(angles) * gain);
  pass.write("sin", rt::sin(angles) * gain);
}

}  // namespace vlm
