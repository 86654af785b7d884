// Tests that two ranks give the same result as one.
#include <algorithm>

#include "base/paths.h"
#include "base/text.h"
#include "check/checks.h"
#include "hf/resolve.h"
#include "model/model.h"
#include "run/derived_files.h"
#include "verify/verify.h"

namespace runtime {
namespace {

constexpr int kSteps = 2;
constexpr size_t kMaxListBytes = 1 << 10;

Invocation on_two_ranks(const Subject& subject, const Overrides& overrides = {}) {
  Invocation config = with(subject.config, overrides);
  config.launch.ranks = 2;
  if (subject.plugin.kind() == PluginKind::kStrategy && declares(subject.plugin.options(), "size"))
    config.overrides.push_back(subject.section + ".size=2");
  return config;
}

void verify_silently(const Invocation& config) {
  verify(config, kSteps, [](const std::string& /*line*/) {});
}

// A plugin may reject a variant without failing the test, since the user then gets an error.
std::string try_each(const std::vector<std::string>& variants,
                     const std::function<void(const std::string&)>& compare) {
  std::vector<std::string> matching;
  std::string refusals;
  for (const std::string& variant : variants) {
    try {
      compare(variant);
      matching.push_back(variant);
    } catch (const Error& error) {
      if (error.is_clean_stop()) throw;
      if (error.exit_status() != RT_BAD_INPUT) fail("with {}: {}", variant, error.what());
      refusals += fmt::format("\n{:21}{} is refused: {}", "", variant, error.what());
    }
  }
  if (matching.empty()) return "nothing was compared" + refusals;
  return fmt::format("two ranks match one with {}{}", fmt::join(matching, ", "), refusals);
}

std::vector<std::string> lines_of(const char* name) {
  return split(read_file(templates_folder() / "check" / name, kMaxListBytes), '\n');
}

bool has_experts(const Invocation& config) {
  Experiment experiment = experiment_of(config);
  resolve_hub_names(experiment.model.settings, HubFiles::kWithoutWeights);
  const Model model(experiment.model, nullptr, deriver_for(experiment, World()));
  return model.blueprint().common_experts() > 0;
}

}  // namespace

std::string expert_layout() {
  return lines_of("expert-layout.txt").at(0);
}

std::string check_layouts(const Subject& subject) {
  std::vector<std::string> layouts = lines_of("layouts.txt");
  if (has_experts(subject.config)) layouts.push_back(expert_layout());
  return try_each(layouts, [&](const std::string& strategies) {
    Invocation config = on_two_ranks(subject);
    config.strategies = strategies;
    verify_silently(config);
  });
}

std::string check_two_ranks(const Subject& subject) {
  verify_silently(on_two_ranks(subject));
  return "they match one rank";
}

std::string check_one_sample(const Subject& subject) {
  verify_silently(on_two_ranks(subject, {"train.batch_samples=1"}));
  return "two ranks with one sample match one rank";
}

std::string check_bfloat16(const Subject& subject) {
  return try_each({"precision.compute=bf16", "precision.reduce=bf16"},
                  [&](const std::string& precision) {
                    verify_roughly(on_two_ranks(subject), precision, kSteps);
                  });
}

}  // namespace runtime
