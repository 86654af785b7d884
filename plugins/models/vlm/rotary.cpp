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

void Rotary::read(const keys::JsonConfig& stored, const rt::Options& overrides, Mrope form) {
  const keys::JsonConfig older = stored.part("rope_scaling"),
                         newer = stored.part("rope_parameters");
  const keys::JsonConfig& inner = older.values().empty() ? newer : older;
  stored.expect({{"partial_rotary_factor", 1}, {"rope_interleaved", false}, {"use_mrope", false}});
  Json values = inner.values();
  values["type"] = inner.get("rope_type", inner.get("type", type));
  if (form != Mrope::kNone && values["type"] == "mrope") values["type"] = "default";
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
  if (form != Mrope::kNone) {
    mrope_section = merged.get("mrope_section", mrope_section);
    merged.expect({{"mrope_interleaved", form == Mrope::kInterleaved}});
  }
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

void Rotary::choose_sections(const rt::Options& options, Mrope form, int64_t head_size) {
  mrope = form;
  mrope_section = options.find<std::vector<int64_t>>("mrope_section").value_or(mrope_section);
  if (form == Mrope::kNone) {
    if (options.has("mrope_section"))
      options.refuse("mrope_section", "only the Qwen-VL families have M-RoPE; remove this key");
    return;
  }
  // For a head of 128, these are transformers' defaults.
  const int64_t pairs = head_size / 2, side = pairs * 3 / 8;
  if (mrope_section.empty())
    mrope_section = form == Mrope::kSections ? std::vector{pairs - 2 * side, side, side}
                                             : std::vector<int64_t>{24, 20, 20};
  if (mrope_section.size() != 3 || std::ranges::min(mrope_section) < 0 ||
      (form == Mrope::kSections &&
       std::reduce(mrope_section.begin(), mrope_section.end()) != pairs))
    options.refuse("mrope_section", "got ", Json(mrope_section),
                   ", expected three counts that add up to half the head size, ", pairs);
}

void Rotary::write(Json& config) const {
  Json all, scaling{{"rope_type", type}};
  if (type != "default") scaling["factor"] = factor;
  if (mrope != Mrope::kNone) scaling["mrope_section"] = mrope_section;
  if (mrope == Mrope::kInterleaved) scaling["mrope_interleaved"] = true;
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
  config["rope_scaling"] = scaling.size() > 1 ? scaling : Json();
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

int64_t Rotary::axis_of(int64_t pair) const {
  const std::vector<int64_t>& counts = mrope_section;
  if (mrope == Mrope::kInterleaved) return pair / 3 < counts[pair % 3] ? pair % 3 : 0;
  return pair < counts[0] ? 0 : pair < counts[0] + counts[1] ? 1 : 2;
}

void Rotary::write_tables(const rt::Pass& pass, int64_t head_size,
                          const rt::Tensor& positions) const {
  const bool has_axes = positions.shape().size() == 2;
  std::vector<float> frequencies;
  std::vector<int64_t> axes;
  for (int64_t pair = 0; pair < head_size / 2; ++pair) {
    const double plain =
        std::pow(theta, -2 * static_cast<double>(pair) / static_cast<double>(head_size));
    frequencies.push_back(
        static_cast<float>(std::lerp(plain, plain / factor, slowed_share(pair, plain, head_size))));
    if (has_axes) axes.push_back(axis_of(pair));
  }
  const rt::Tensor angles =
      has_axes ? rt::index_select(positions, 1, as_tensor(axes)) * as_tensor(frequencies)
               : rt::outer(positions, as_tensor(frequencies));
  const double gain = type == "yarn" ? attention_factor : 1;
  pass.write("cos", rt::cos(angles) * gain);
  pass.write("sin", rt::sin(angles) * gain);
}

}  // namespace vlm
