#include "verify/verify.h"

#include <spdlog/spdlog.h>

#include <cmath>

#include "base/scratch_folder.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folders.h"
#include "comm/watchdog/watchdog.h"
#include "launch/variants.h"
#include "startup/startup.h"
#include "verify/event_logs.h"
#include "verify/record.h"
#include "verify/tensor_errors.h"

namespace runtime {
namespace {

constexpr double kScalarLimit = 1e-4;
// Several ranks sum in a different order than one does, and bf16 has only 8 significant bits.
constexpr double kRoundedLimit = 0.02;

void record(const Experiment& experiment, int ranks, int steps) {
  launch_isolated(ranks, [&](const World& world) {
    run_with_watchdog(world, timeouts_of(experiment.run),
                      [&](const World& joined) { record_run(experiment, joined, steps); });
  });
}

double relative_error(double got, double expected) {
  const double error = got == expected ? 0 : std::abs(got / expected - 1);
  return std::isnan(error) ? INFINITY : error;
}

std::string compare_results(const EventLogs::StepResult& got, const EventLogs::StepResult& expected,
                            double limit) {
  if (!got.unequal_copies.empty())
    return fmt::format("the ranks' copies of {} differ", got.unequal_copies);
  if (relative_error(got.loss, expected.loss) > limit)
    return fmt::format("the loss is {}, but {} on one rank", got.loss, expected.loss);
  if (relative_error(got.grad_norm, expected.grad_norm) > limit)
    return fmt::format("the gradient norm is {}, but {} on one rank", got.grad_norm,
                       expected.grad_norm);
  return "";
}

// Prints the step's line of the table, and returns its first difference, if any.
std::string compare_step(int step, const std::array<fs::path, 2>& runs,
                         const EventLogs::StepResult& got, const EventLogs::StepResult& expected,
                         const Printer& print) {
  const auto open = [&](int which, int at) { return Checkpoint(step_folder(runs[which], at)); };
  std::array<Checkpoint, 2> before{open(0, step - 1), open(1, step - 1)},
      after{open(0, step), open(1, step)};
  TensorErrors gradients, updates;
  for (const StoredParameter& parameter : after[1].manifest().parameters) {
    const auto read = [&](Checkpoint& saved, const char* role) {
      return saved.read_whole(role, parameter, at::kFloat);
    };
    if (after[1].has(kGradientRole, parameter.name))
      gradients.add(parameter.name, read(after[0], kGradientRole), read(after[1], kGradientRole));
    const at::Tensor reference = read(after[1], kWeightRole), size = reference.abs();
    const at::Tensor update = reference.sub(read(before[1], kWeightRole));
    const at::Tensor other = read(after[0], kWeightRole).sub(read(before[0], kWeightRole));
    // Equal updates can still round a weight to either of two neighbouring floats.
    const at::Tensor spacing = size.nextafter(size.add(1).mul(2)).sub(size);
    updates.add(parameter.name, update.where(other.sub(update).abs().le(spacing), other), update);
  }
  const bool same_samples = got.samples == expected.samples;
  const double loss = relative_error(got.loss, expected.loss),
               norm = relative_error(got.grad_norm, expected.grad_norm);
  print(fmt::format("{:>5}  {:>10}  {:>8.1e}  {:>9.1e}  {:>9.1e}  {:>8.1e}\n", step,
                    same_samples ? fmt::format("{} same", got.samples.size()) : "DIFFER", loss,
                    norm, gradients.worst(), updates.worst()));

  if (!same_samples) return "the samples differ";
  if (!gradients.first().empty()) return "the gradient of " + gradients.first();
  if (!updates.first().empty()) return "the update of " + updates.first();
  return compare_results(got, expected, kScalarLimit);
}

// Returns the folders of the run on the layout and of the run on one rank.
std::array<fs::path, 2> record_both(const Invocation& given, const Overrides& precision, int steps,
                                    const fs::path& scratch) {
  std::array<fs::path, 2> runs{scratch / "layout", scratch / "reference"};
  const auto config = [&](const fs::path& run) {
    return with(for_comparing(given, run), precision);
  };
  const Experiment layout = experiment_of(config(runs[0]));
  try {
    record(layout, given.launch.ranks, steps);
  } catch (const Error& error) {
    // Ranks that disagree on a collective hang or crash, and only their logs say why.
    const std::optional<std::string> disagreement =
        EventLogs(runs[0], given.launch.ranks).disagreement;
    if (error.exit_status() != RT_FAILED || !disagreement) throw;
    fail("{}\nWhen the run ended, {}", error.what(), *disagreement);
  }
  std::vector<std::string> plain = {"train.recompute=none", "optimizer.in_backward=false"};
  if (!layout.train.accumulates()) {
    // One rank may not have the memory for the whole global batch.
    const int64_t share = layout.train.batch_samples.value_or(0) / given.launch.ranks;
    plain.push_back(fmt::format("train.micro_batch_samples={}", std::max<int64_t>(share, 1)));
  }
  Experiment reference = experiment_of(with(config(runs[1]), plain));
  reference.strategies.clear();
  record(reference, 1, steps);
  return runs;
}

struct RecordedRuns {
  RecordedRuns(const Invocation& given, const Overrides& precision, int steps)
      : folders(record_both(given, precision, steps, scratch.path())),
        got(folders[0], given.launch.ranks),
        expected(folders[1], 1) {}

  const ScratchFolder scratch;
  const std::array<fs::path, 2> folders;
  const EventLogs got, expected;
};

void warn_of_replaced(const Overrides& typed) {
  const Overrides own = for_comparing({}, "").overrides;
  for (const std::string& setting : typed) {
    const std::string key = setting.substr(0, setting.find('=') + 1);
    const auto same = std::ranges::find_if(own, [&](const auto& o) { return o.starts_with(key); });
    if (same != own.end() && *same != setting && key != "run.dir=")
      spdlog::warn("{} is not used, since verify compares with {}", setting, *same);
  }
}

}  // namespace

void verify(const Invocation& given, int steps, const Printer& print) {
  warn_of_replaced(given.overrides);
  const auto [scratch, runs, got, expected] = RecordedRuns(given, {}, steps);
  print(fmt::format(
      "Relative differences from one rank:\n step     samples      loss  grad norm  gradients   "
      "updates\n"));
  std::string difference = got.disagreement.value_or("");
  for (int step = 1; step <= steps; ++step) {
    const std::string found =
        compare_step(step, runs, got.steps.at(step), expected.steps.at(step), print);
    if (difference.empty() && !found.empty())
      difference = fmt::format("in step {}, {}", step, found);
  }
  print(fmt::format("limit              {0:>8.1e}  {0:>9.1e}  {1:>9.1e}  {1:>8.1e}\n", kScalarLimit,
                    TensorErrors::kLimit));
  if (!difference.empty()) fail("this layout does not match one rank: {}", difference);
  print(fmt::format(
      "This layout matches one rank, and all ranks issued the same collectives ({} on rank 0).\n",
      got.collectives));
}

void verify_roughly(const Invocation& given, const std::string& precision, int steps) {
  const auto [scratch, runs, got, expected] = RecordedRuns(given, {precision}, steps);
  for (int step = 1; step <= steps; ++step) {
    const std::string found =
        compare_results(got.steps.at(step), expected.steps.at(step), kRoundedLimit);
    if (!found.empty()) fail("in step {}, {}", step, found);
  }
}

}  // namespace runtime
