#include "cli/placement.h"

#include <array>
#include <regex>

#include "base/random.h"
#include "base/text.h"

namespace runtime {
namespace {

constexpr uint16_t kDefaultPort = 29500;

// The names of a launcher's variables.
struct Launcher {
  const char *name, *rank, *size, *local_rank, *host_size;
  const char* job;  // tells jobs on one host apart
  bool binds_cores;
};

// In this order, since torchrun and mpirun often run inside a Slurm step. Slurm's size is the
// step's, which a batch script itself lacks.
constexpr std::array<Launcher, 4> kLaunchers{
    {{"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "", false},
     {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
      "OMPI_COMM_WORLD_LOCAL_SIZE", "PMIX_NAMESPACE", true},
     {"Slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE",
      "SLURM_JOB_ID", true},
     {"mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "", true}}};

std::optional<std::string> variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? std::optional(value) : std::nullopt;
}

std::optional<int> number(const char* name, int least, int most) {
  const std::optional<std::string> text = variable(name);
  if (!text) return std::nullopt;
  // Slurm lists the tasks of all hosts, as in "8(x2),4".
  const std::optional<int64_t> value = parse_integer(text->substr(0, text->find_first_of("(,")));
  if (!value || *value < least || *value > most) {
    refuse("the variable {} is \"{}\", expected an integer from {} to {}", name, *text, least,
           most);
  }
  return static_cast<int>(*value);
}

// "gpu[03-05,09],big1" starts with gpu03.
std::optional<std::string> first_slurm_host() {
  const std::optional<std::string> list = variable("SLURM_STEP_NODELIST");
  if (!list) return std::nullopt;
  const std::string hosts = std::regex_replace(*list, std::regex(R"(\[(\d+)[^\]]*\])"), "$1");
  return hosts.substr(0, hosts.find(','));
}

uint16_t port_for(const Launcher* launcher) {
  if (const auto given = number("MASTER_PORT", 1, UINT16_MAX)) return *given;
  const auto job = launcher != nullptr ? variable(launcher->job) : std::nullopt;
  if (!job) return kDefaultPort;
  // Below the range from which the system picks ports of its own.
  const std::string step = variable("SLURM_STEP_ID").value_or("");
  return 20000 + RandomKey(0).child(*job).child(step).value() % 9000;
}

const Launcher* find_launcher() {
  for (const Launcher& launcher : kLaunchers) {
    if (!variable(launcher.rank) || !variable(launcher.size)) continue;
    // One task is no different from a shell.
    return number(launcher.size, 1, INT32_MAX) > 1 ? &launcher : nullptr;
  }
  return nullptr;
}

World task_of(const Launcher& launcher) {
  World task;
  task.size = number(launcher.size, 1, INT32_MAX).value_or(1);
  task.rank = number(launcher.rank, 0, task.size - 1).value_or(0);
  task.host_size = number(launcher.host_size, 1, task.size).value_or(1);
  task.local_rank = number(launcher.local_rank, 0, task.size - 1).value_or(0);
  return task;
}

Placement of_host(int ranks, int hosts, int index) {
  if (index >= hosts) refuse("--node-rank: got {}, expected less than --nnodes, {}", index, hosts);
  return {{.rank = index * ranks, .size = hosts * ranks, .host_size = ranks}, ranks};
}

Placement find_ranks(const LaunchFlags& flags, const Launcher* launcher) {
  if (launcher == nullptr) {
    if (flags.hosts > 1 && !flags.host_index) {
      refuse("--node-rank: missing; give each of the {} hosts its own, from 0",
             flags.hosts.value_or(1));
    }
    return of_host(flags.ranks, flags.hosts.value_or(1), flags.host_index.value_or(0));
  }
  const World task = task_of(*launcher);
  if (task.host_size == 1 && (flags.ranks > 1 || flags.hosts || flags.host_index)) {
    return of_host(flags.ranks, flags.hosts.value_or(task.size),
                   flags.host_index.value_or(task.rank));
  }
  if (task.host_size > 1 && ((flags.ranks > 1 && flags.ranks != task.host_size) || flags.hosts ||
                             flags.host_index || flags.max_restarts > 0)) {
    refuse(
        "{} has started {} ranks on this host, so --nproc, --nnodes, --node-rank and "
        "--max-restarts cannot apply; leave them out, or start one task per host",
        launcher->name, task.host_size);
  }
  return {task, 1, !launcher->binds_cores};
}

}  // namespace

Placement place(const LaunchFlags& flags) {
  const Launcher* launcher = find_launcher();
  Placement placement = find_ranks(flags, launcher);
  // RANK alone may come from a shell that has since ended.
  placement.has_launcher =
      launcher != nullptr && (launcher != kLaunchers.data() || variable("TORCHELASTIC_RUN_ID"));
  World& world = placement.first;
  world.restarts = number("TORCHELASTIC_RESTART_COUNT", 0, INT16_MAX).value_or(0) +
                   number("SLURM_RESTART_COUNT", 0, INT16_MAX).value_or(0);
  if (placement.count == world.size) {
    world.store_port = flags.port.value_or(0);
    return placement;
  }
  const bool has_agent = launcher == kLaunchers.data() && !flags.port &&
                         variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  (has_agent ? world.agent_port : world.store_port) = flags.port ? *flags.port : port_for(launcher);
  if (!world.spans_hosts() && !has_agent) return placement;
  std::optional<std::string> master = flags.master;
  if (!master) master = variable("MASTER_ADDR");
  if (!master) master = first_slurm_host();
  if (!master) {
    refuse("--master-addr: missing; the job spans hosts, so give the name or address of the first");
  }
  world.master = *master;
  return placement;
}

}  // namespace runtime
