#include "harness/simulated.h"

#include <cmath>
#include <format>

namespace {

constexpr const char* kLosses = "the losses";

double squared_distance(const Array& a, const Array& b) {
  double sum = 0;
  for (size_t i = 0; i < a.values.size(); ++i) sum += std::pow(a.values[i] - b.values.at(i), 2);
  return sum;
}

}  // namespace

Outcome simulate(Workspace& workspace, const std::string& arguments, const std::string& gpus,
                 const std::string& broken) {
  const std::string usual = std::exchange(workspace.program, "runtime-sim");
  Outcome outcome = workspace.command(
      arguments + " run.device=cuda run.threads=1",
      std::format("RUNTIME_SIM_COUNTS=counts RUNTIME_SIM_GPUS={} RUNTIME_SIM_BROKEN=\"{}\"", gpus,
                  broken));
  workspace.program = usual;
  return outcome;
}

fs::path train_simulated(Workspace& workspace, const std::string& settings,
                         const std::string& gpus) {
  static int runs = 0;
  const std::string name = std::format("simulated-{}", ++runs);
  const Outcome outcome =
      simulate(workspace, "run exp.toml run.dir=" + name + " " + settings, gpus);
  REQUIRE_MESSAGE(outcome.status == 0, settings, "\n", outcome.err);
  REQUIRE(outcome.mentions("Simulated GPU") == 1);
  return workspace / name;
}

CpuRun::CpuRun(Workspace& workspace, const std::string& settings)
    : workspace_(workspace),
      settings_("checkpoint.every_steps=1 " + settings + " "),
      reference_(workspace, settings) {}

void CpuRun::check_fp32(const std::string& layout) const {
  INFO(settings_, layout);
  const fs::path run = train_simulated(workspace_, settings_ + "precision.compute=fp32 " + layout);
  CHECK(reference_.difference_of(run) == "");
}

void CpuRun::check_narrow(const Format& format, const std::string& layout) {
  INFO(settings_, format.settings, " ", layout);
  CHECK(excess(format, layout) == "");
}

std::string CpuRun::excess(const Format& format, const std::string& layout) {
  const std::string settings = settings_ + format.settings + " ";
  Errors& plain = plain_errors_[format.settings];
  if (plain.empty()) {
    plain =
        errors_of(workspace_.train(settings + "run.fused_kernels=false precision.emulate=true"));
    // A loss is one number, whose errors may cancel by luck. So it may be off by one rounding.
    plain[kLosses] = std::max(plain[kLosses], format.rounding / 2);
  }
  const fs::path run = train_simulated(workspace_, settings + layout, format.gpus);
  for (const auto& [measure, error] : errors_of(run)) {
    if (!std::isfinite(error) || !std::isfinite(plain[measure]) || error > 2 * plain[measure])
      return std::format("{}: {:.2e}, but plain ATen has {:.2e}", measure, error, plain[measure]);
  }
  return "";
}

// Under SGD, the whole run's update of a tensor is the sum of its gradients.
CpuRun::Errors CpuRun::errors_of(const fs::path& run) const {
  const std::vector<json> expected = Workspace::metrics(reference_.run()),
                          got = Workspace::metrics(run);
  REQUIRE(got.size() == expected.size());
  const auto last = static_cast<int>(expected.size());
  const Arrays exact = read_checkpoint(reference_.run(), last),
               weights = read_checkpoint(run, last);
  std::vector<std::pair<double, double>> squares;  // of each tensor's error and update
  double all_errors = 0, all_updates = 0;
  for (const auto& [name, tensor] : exact) {
    const double update = squared_distance(tensor, reference_.initial_weights().at(name));
    if (update == 0) continue;  // it is frozen, and so stored in the narrow format
    squares.emplace_back(squared_distance(tensor, weights.at(name)), update);
    all_errors += squares.back().first;
    all_updates += squares.back().second;
  }
  REQUIRE(std::isfinite(all_errors));  // std::max would pass over NaN
  // Some true gradients are zero, so no update counts as smaller than a hundredth of the whole.
  double worst = 0;
  for (const auto& [error, update] : squares)
    worst = std::max(worst, error / std::max(update, all_updates / 1e4));
  double losses = 0;
  for (int i = 0; i < last; ++i)
    losses = std::max(
        losses, std::abs(got[i]["loss"].get<double>() / expected[i]["loss"].get<double>() - 1));
  return {{kLosses, losses},
          {"the whole update", std::sqrt(all_errors / all_updates)},
          {"the worst tensor's update", std::sqrt(worst)}};
}
