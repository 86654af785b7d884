#include "verify/verify.h"

#include <cmath>

#include "checkpoint/checkpoint.h"
#include "checkpoint/folders.h"
#include "comm/watch.h"
#include "train/commands.h"
#include "train/update.h"
#include "verify/event_logs.h"
#include "verify/record.h"

namespace runtime {
namespace {

constexpr double kScalarLimit = 1e-4, kTensorLimit = 1e-3;

// Plain SGD, since Adam hides a wrong scale and magnifies rounding noise, and so does clipping. The
// rate is high enough for an update to stand well above the rounding of the weights.
const std::vector<std::string> kForced = {
    "precision.compute=fp32",  "precision.reduce=fp32", "precision.master=fp32",
    "optimizer.name=sgd",      "optimizer.momentum=0",  "optimizer.clip_norm=0",
    "optimizer.lr=0.01",       "optimizer.lr_scale={}", "precision.fp8=off",
    "precision.fp8_layers=[]", "precision.fp4=off",     "precision.fp4_layers=[]"};

class ScratchFolder {
 public:
  ScratchFolder() : path_((fs::temp_directory_path() / "runtime-verify-XXXXXX").string()) {
    if (mkdtemp(path_.data()) == nullptr)
      fail("{}: cannot create it: {}; set TMPDIR", path_, std::strerror(errno));
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path path() const { return path_; }

 private:
  std::string path_;
};

Experiment experiment_for(Invocation given, const fs::path& folder,
                          const std::vector<std::string>& further) {
  for (const auto* overrides : {&kForced, &further})
    given.overrides.insert(given.overrides.end(), overrides->begin(), overrides->end());
  given.overrides.push_back("run.dir=" + to_toml({folder.string()}));
  return {given.file, given.strategies, given.overrides};
}

void record(const Experiment& experiment, int ranks, int steps) {
  launch_apart(ranks, [&](const World& world) {
    run_watched(world, timeouts_of(experiment),
                [&](const World& met) { record_run(experiment, met, steps); });
  });
}

// The worst relative error of the tensors, and the first that is past the limit.
struct TensorErrors {
  double worst = 0;
  std::string first;
};

// `value` gives a parameter's tensor in the reference run, or in the other; undefined to skip it.
using TensorSource = std::function<at::Tensor(const StoredParameter&, bool in_reference)>;

TensorErrors compare(const std::vector<StoredParameter>& parameters, const TensorSource& value) {
  const auto norm = [](const at::Tensor& tensor) {
    return std::sqrt(sums_of_squares({tensor.view(-1)}).item<double>());
  };
  std::vector<double> sizes, differences;
  for (const auto& parameter : parameters) {
    const at::Tensor expected = value(parameter, true);
    sizes.push_back(expected.defined() ? norm(expected) : 0);
    differences.push_back(expected.defined() ? norm(value(parameter, false).sub(expected)) : 0);
  }
  // Some true gradients are zero, so a tensor counts as at least a thousandth of the largest.
  const double floor = std::ranges::max(sizes) / 1000;
  TensorErrors errors;
  for (size_t i = 0; i < sizes.size(); ++i) {
    double error = differences[i] == 0 ? 0 : differences[i] / std::max(sizes[i], floor);
    if (std::isnan(error)) error = INFINITY;
    errors.worst = std::max(errors.worst, error);
    if (error > kTensorLimit && errors.first.empty())
      errors.first = fmt::format("{} differs by {:.1e}", parameters[i].name, error);
  }
  return errors;
}

double relative_error(double got, double expected) {
  const double error = got == expected ? 0 : std::abs(got / expected - 1);
  return std::isnan(error) ? INFINITY : error;
}

// Prints the step's line of the table, and returns its first difference, if any.
std::string compare_step(int step, const std::array<fs::path, 2>& runs,
                         const EventLogs::StepResult& got, const EventLogs::StepResult& expected) {
  const auto open = [&](int which, int at) { return Checkpoint(step_folder(runs[which], at)); };
  std::array<Checkpoint, 2> before{open(0, step - 1), open(1, step - 1)},
      after{open(0, step), open(1, step)};
  const auto& parameters = after[1].manifest().parameters;
  const TensorErrors gradients = compare(parameters, [&](const auto& parameter, bool which) {
    return after[1].has(kGradientRole, parameter.name)
               ? after[which].read_whole(kGradientRole, parameter, at::kFloat)
               : at::Tensor();
  });
  const TensorErrors updates = compare(parameters, [&](const auto& parameter, bool which) {
    const auto weight = [&](Checkpoint& saved) {
      return saved.read_whole(kWeightRole, parameter, at::kFloat);
    };
    const at::Tensor reference = weight(after[1]);
    at::Tensor update = reference.sub(weight(before[1]));
    if (which) return update;
    // Equal updates can still round a weight to either of two neighbouring floats.
    const at::Tensor other = weight(after[0]).sub(weight(before[0])), size = reference.abs();
    const at::Tensor spacing = size.nextafter(size.add(1).mul(2)).sub(size);
    return update.where(other.sub(update).abs().le(spacing), other);
  });
  const bool same_samples = got.samples == expected.samples;
  const double loss = relative_error(got.loss, expected.loss),
               norm = relative_error(got.grad_norm, expected.grad_norm);
  fmt::print("{:>5}  {:>10}  {:>8.1e}  {:>9.1e}  {:>9.1e}  {:>8.1e}\n", step,
             same_samples ? fmt::format("{} same", got.samples.size()) : "DIFFER", loss, norm,
             gradients.worst, updates.worst);

  if (!same_samples) return "the samples differ";
  if (!gradients.first.empty()) return "the gradient of " + gradients.first;
  if (!updates.first.empty()) return "the update of " + updates.first;
  if (!got.unequal_copies.empty())
    return fmt::format("the ranks' copies of {} differ", got.unequal_copies);
  if (loss > kScalarLimit)
    return fmt::format("the loss is {}, but {} on one rank", got.loss, expected.loss);
  if (norm > kScalarLimit)
    return fmt::format("the gradient norm is {}, but {} on one rank", got.grad_norm,
                       expected.grad_norm);
  return "";
}

}  // namespace

void verify(const Invocation& given, int steps) {
  const ScratchFolder scratch;
  const std::array<fs::path, 2> runs{scratch.path() / "layout", scratch.path() / "reference"};
  const Experiment layout = experiment_for(given, runs[0], {});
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
  if (!layout.train.has("micro_batch_samples") && !layout.train.has("micro_batch_tokens")) {
    // One rank cannot be expected to hold what all of them held together.
    const int64_t share =
        layout.train.find<int64_t>("batch_samples").value_or(0) / given.launch.ranks;
    plain.push_back(fmt::format("train.micro_batch_samples={}", std::max<int64_t>(share, 1)));
  }
  Experiment reference = experiment_for(given, runs[1], plain);
  reference.strategies.clear();
  record(reference, 1, steps);

  const EventLogs got(runs[0], given.launch.ranks), expected(runs[1], 1);
  fmt::print(
      "Relative differences from one rank:\n step     samples      loss  grad norm  gradients   "
      "updates\n");
  std::string difference = got.disagreement.value_or("");
  for (int step = 1; step <= steps; ++step) {
    const std::string found = compare_step(step, runs, got.steps.at(step), expected.steps.at(step));
    if (difference.empty() && !found.empty())
      difference = fmt::format("in step {}, {}", step, found);
  }
  fmt::print("limit              {0:>8.1e}  {0:>9.1e}  {1:>9.1e}  {1:>8.1e}\n", kScalarLimit,
             kTensorLimit);
  std::fflush(stdout);
  if (!difference.empty()) fail("this layout does not match one rank: {}", difference);
  fmt::print(
      "This layout matches one rank, and all ranks issued the same collectives ({} on rank 0).\n",
      got.collectives);
}

}  // namespace runtime
