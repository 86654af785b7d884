#include "launch/external_launcher.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <regex>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "launch/rank_assignment.h"

namespace runtime {
namespace {

using Kind = LauncherTask::Kind;

// Holds the names of a launcher's environment variables.
struct Launcher {
  Kind kind;
  const char* name;
  const char* mark;  // one that other launchers and their hooks do not imitate
  const char *rank, *size, *local_rank, *node_size, *job;
};

// Launchers are listed in their usual nesting order, innermost first. Slurm's size is the job
// step's, which a batch script does not have.
constexpr std::array<Launcher, 6> kLaunchers{
    {{Kind::kTorchrun, "torchrun", "TORCHELASTIC_RUN_ID", "RANK", "WORLD_SIZE", "LOCAL_RANK",
      "LOCAL_WORLD_SIZE", ""},
     {Kind::kByHand, "torchrun", "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE",
      ""},
     {Kind::kMpi, "mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
      "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE"},
     {Kind::kMpi, "mpirun", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID",
      "MPI_LOCALNRANKS", ""},
     {Kind::kSlurm, "Slurm", "SLURM_PROCID", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
      "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE", "SLURM_JOB_ID"},
     {Kind::kMpi, "mpirun", "PMI_RANK", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "", ""}}};

// Returns a /proc file of the process that Slurm started, which is this one or an ancestor.
std::filesystem::path slurm_task_file(const char* name) {
  return fmt::format("/proc/{}/{}", launch_variable("SLURM_TASK_PID").value_or("none"), name);
}

// Returns true if Slurm's task inherited this variable, which then comes from a launcher outside
// srun.
bool came_through_slurm(const char* name) {
  std::ifstream file(slurm_task_file("environ"));
  std::set<std::string> entries;
  for (std::string entry; std::getline(file, entry, '\0');) entries.insert(entry);
  return std::ranges::all_of(std::array{name, "SLURM_TASK_PID"}, [&](const char* key) {
    return entries.contains(fmt::format("{}={}", key, launch_variable(key).value_or("")));
  });
}

// srun --pty gives the first task a terminal, and the other tasks' shells end for lack of input. A
// step that is started from that shell inherits SLURM_PTY_PORT, but its tasks have no terminal.
bool is_in_interactive_shell() {
  if (!launch_variable("SLURM_PTY_PORT") || launch_variable("SLURM_PROCID") != "0" ||
      launch_variable("SLURM_TASK_PID") == std::to_string(getpid()))
    return false;
  if (!launch_variable("SLURM_TASK_PID")) return true;
  // A container's PID namespace hides the task, but the container inherits its standard input.
  std::error_code unknown;
  const std::string input = std::filesystem::read_symlink(slurm_task_file("fd/0"), unknown);
  return unknown ? isatty(STDIN_FILENO) != 0 : input.starts_with("/dev/pts/");
}

// Slurm lists each node's tasks, as in "8(x2),4".
void count_slurm_tasks(const char* name, LauncherTask& task) {
  const std::optional<std::string> list = launch_variable(name);
  if (!list) return;
  const std::optional<int> node = launch_number("SLURM_NODEID", 0, INT32_MAX);
  const std::regex form(R"(([1-9]\d{0,5})(?:\(x([1-9]\d{0,6})\))?)");
  int64_t nodes = 0, tasks = 0;
  for (const std::string& item : split(*list, ',')) {
    std::smatch parts;
    if (!std::regex_match(item, parts, form))
      refuse("the variable {} is \"{}\", expected counts such as \"8(x2),4\"", name, *list);
    const int count = std::stoi(parts[1]), repeats = parts[2].matched ? std::stoi(parts[2]) : 1;
    nodes += repeats;
    tasks += int64_t{count} * repeats;
    if (!task.node_size && (node ? *node < nodes : task.rank < tasks)) task.node_size = count;
    task.largest_node = std::max(task.largest_node, count);
  }
  if (!task.node_size || task.largest_node > task.size) {
    refuse("the variable {} is \"{}\", which does not fit task {} of {}; start the job with srun",
           name, *list, task.rank, task.size);
  }
}

LauncherTask task_of(const Launcher& launcher) {
  LauncherTask task{launcher.kind, launcher.name};
  task.size = launch_number(launcher.size, 1, INT32_MAX).value_or(1);
  if (task.size == 1) return task;
  task.rank = launch_number(launcher.rank, 0, task.size - 1).value_or(0);
  task.job = launch_variable(launcher.job).value_or("");
  if (launcher.kind == Kind::kSlurm) {
    count_slurm_tasks(launcher.node_size, task);
    if (const auto step = launch_variable("SLURM_STEP_ID"); step && !task.job.empty())
      task.job += '.' + *step;
  } else {
    task.node_size = launch_number(launcher.node_size, 1, task.size);
    task.largest_node = task.node_size.value_or(1);
  }
  task.local_rank = launch_number(launcher.local_rank, 0, task.node_size.value_or(task.size) - 1);
  return task;
}

// Enroot's hook and many scripts copy a launcher's numbers into RANK and WORLD_SIZE.
bool is_copy(const Launcher& inner, const Launcher& outer) {
  return inner.kind == Kind::kByHand && !launch_variable(inner.node_size) &&
         launch_variable(inner.rank) == launch_variable(outer.rank) &&
         launch_variable(inner.size) == launch_variable(outer.size);
}

}  // namespace

std::optional<std::string> launch_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional(value) : std::nullopt;
}

std::optional<int> launch_number(const char* name, int least, int most) {
  const std::optional<std::string> text = launch_variable(name);
  if (!text) return std::nullopt;
  const std::optional<int64_t> value = parse_integer(*text);
  if (!value || *value < least || *value > most) {
    refuse("the variable {} is \"{}\", expected an integer from {} to {}", name, *text, least,
           most);
  }
  return static_cast<int>(*value);
}

std::optional<LauncherTask> find_task() {
  std::vector<Launcher> present;
  std::ranges::copy_if(kLaunchers, std::back_inserter(present), [](const Launcher& launcher) {
    return std::ranges::all_of(std::array{launcher.mark, launcher.rank, launcher.size},
                               [](const char* name) { return launch_variable(name).has_value(); });
  });
  for (auto launcher = present.begin(); launcher != present.end(); ++launcher) {
    const bool starts_processes = launcher->kind == Kind::kTorchrun || launcher->kind == Kind::kMpi;
    if (starts_processes && came_through_slurm(launcher->mark)) {
      if (launcher->kind == Kind::kTorchrun) ++launcher;  // The next entry has the same variables.
      continue;
    }
    if (std::any_of(launcher + 1, present.end(),
                    [&](const Launcher& outer) { return is_copy(*launcher, outer); }))
      continue;
    if (launcher->kind == Kind::kSlurm && is_in_interactive_shell()) break;
    LauncherTask task = task_of(*launcher);
    if (task.size == 1) break;
    // A script that copies the numbers may choose each task's GPU through LOCAL_RANK.
    const auto copy = std::find_if(present.begin(), launcher, [&](const Launcher& inner) {
      return is_copy(inner, *launcher) && launch_variable(inner.local_rank);
    });
    if (copy != launcher) task.local_rank = launch_number(copy->local_rank, 0, kMaxLocalRanks - 1);
    return task;
  }
  return std::nullopt;
}

// For example, the first node of "gpu[03-05,09],big1" is gpu03.
std::optional<std::string> first_slurm_node(const std::optional<LauncherTask>& task) {
  // mpirun's step holds only the daemons on the nodes other than its own.
  const bool is_mpi = task && task->kind == Kind::kMpi;
  const auto list = launch_variable(is_mpi ? "SLURM_JOB_NODELIST" : "SLURM_STEP_NODELIST");
  if (!list) return std::nullopt;
  const std::string nodes = std::regex_replace(*list, std::regex(R"(\[(\d+)[^\]]*\])"), "$1");
  return nodes.substr(0, nodes.find(','));
}

}  // namespace runtime
