#include "tasks/training_sampler.h"

#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>

#include <fstream>

#include "base/signals.h"
#include "base/text.h"
#include "checkpoint/folders.h"
#include "comm/store.h"
#include "ops/flash_attention.h"
#include "run/derived_files.h"
#include "tasks/new_files.h"
#include "telemetry/log.h"

namespace runtime {
namespace {

constexpr const char *kTask = "sample", *kBegun = ".begun", *kFinished = ".finished";

Deriver deriver_beside(const Job& job) {
  return [&job](const Derivation& wanted) {
    const auto& known = job.model.blueprint().derived_files;
    if (const auto file = known.find(wanted.name);
        file != known.end() && file->second.key == wanted.key)
      return file->second.text;
    return deriver_for(job.experiment,
                       job.world)({"sample-" + wanted.name, wanted.key, wanted.make});
  };
}

// Returns the whole parameter in its compute dtype. That is no copy, if the rank holds it so.
at::Tensor whole_value(Layout& layout, const Parameter& parameter) {
  const Shape shape = shape_of(parameter.declaration);
  const at::TensorOptions options = layout.device().options(parameter.compute_type);
  const Mesh& mesh = layout.mesh();
  if (mesh.size(RT_AXIS_PIPELINE) == 1 && mesh.size(parameter.split_axes) == 1)
    return parameter.master.view(shape).to(options);
  // Each element is zero on all ranks but one, so an all-reduce gathers them.
  const at::Tensor whole = at::zeros(shape, options);
  for (const Piece& piece : parameter.pieces) {
    if (parameter.is_first_copy)
      slice(whole, Box::whole(shape), piece.box).copy_(parameter.view(parameter.master, piece));
  }
  layout.communicator().along(kAllAxes).all_reduce(whole).wait();
  return whole;
}

bool holds_token(const fs::path& file, const std::string& token) {
  std::string text;
  return std::ifstream(file) >> text && text == token;
}

}  // namespace

TrainingSampler::TrainingSampler(Job& job)
    : job_(job), model_(job.model_section, &job.experiment.lora, deriver_beside(job), kTask) {}

fs::path TrainingSampler::folder_of(int64_t step) const {
  return step_folder(job_.experiment.run.dir / "samples", step);
}

Task::Weights TrainingSampler::current_weights() const {
  const c10::NoGradGuard no_autograd;
  job_.world.recorder->set_activity("the gathering of weights for sampling");
  std::set<std::string> used;
  for (const rt_unit& unit : model_.blueprint().units) {
    for (const int32_t index : parameters_of(unit))
      used.insert(model_.blueprint().parameters[index].name);
  }
  Task::Weights weights{
      .load = std::bind_front(load_from_sources, std::cref(job_.experiment), std::cref(model_))};
  for (const Parameter& parameter : job_.layout.parameters()) {
    if (used.contains(parameter.name))
      weights.lent[parameter.name] = whole_value(job_.layout, parameter);
  }
  return weights;
}

void TrainingSampler::check() {
  const Task task(kTask, folder_of(0), job_.experiment, job_.world, model_, current_weights());
}

bool TrainingSampler::has_sampled(int64_t step) const {
  return fs::exists(folder_of(step) / kFinished);
}

std::vector<fs::path> TrainingSampler::sample(int64_t step) {
  const Store& store = *job_.world.store;
  const bool is_first = job_.world.rank == 0;
  const fs::path folder = folder_of(step);
  const auto subject = [&](const char* what) {
    return fmt::format("{} of step {}'s samples", what, step);
  };
  // A failure ends only the sampling: the run is worth more than its samples.
  const auto attempt = [&](const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const std::exception&) {
      warn_from_any_rank(fmt::format("cannot sample step {}, and the run continues: {}", step,
                                     current_error().what()));
      return false;
    }
  };
  const WithoutCudnn keeps_the_kernels_of_later_steps;
  Task::Weights weights = current_weights();
  std::optional<Task> task;
  const auto open = [&] {
    task.emplace(kTask, folder, job_.experiment, job_.world, model_, std::move(weights));
  };

  const NewFiles files(folder);
  const std::string own_token = unique_id();
  const bool has_begun = is_first && attempt([&] {
                           open();
                           fs::create_directories(folder);
                           fs::remove(folder / kFinished);
                           task->begin();
                           write_file(folder / kBegun, own_token);
                         });
  const std::string token = store.broadcast(subject("the beginning"), has_begun ? own_token : "");
  if (token.empty()) return {};
  // A rank whose node does not share run.dir only waits.
  if (holds_token(folder / kBegun, token)) {
    attempt([&] {
      if (!task) open();
      for (int64_t piece = 0;
           caught_stop_signal() == 0 &&
           (piece = store.next_number(subject("the next piece"))) < task->piece_count();) {
        task->run(piece);
        store.next_number(subject("the finished pieces"));
      }
    });
  }
  store.barrier(subject("the end"));
  const bool is_whole = is_first &&
                        store.next_number(subject("the finished pieces")) == task->piece_count() &&
                        attempt([&] {
                          task->finish();
                          fs::rename(folder / kBegun, folder / kFinished);
                        });
  return is_whole ? files.written() : std::vector<fs::path>();
}

}  // namespace runtime
