#include "launch/rank_assignment.h"

#include "base/random.h"
#include "launch/external_launcher.h"

namespace runtime {
namespace {

using Kind = LauncherTask::Kind;

constexpr uint16_t kDefaultPort = 29500;

uint16_t port_for(const std::optional<LauncherTask>& task) {
  if (const auto given = launch_number("MASTER_PORT", 1, UINT16_MAX)) return *given;
  if (!task || task->job.empty()) return kDefaultPort;
  // Stay below the range of the system's ephemeral ports.
  return 20000 + RandomKey(0).child(task->job).value() % 9000;
}

RankAssignment for_node(int ranks, int nodes, int index) {
  if (index >= nodes) refuse("--node-rank: got {}, expected less than --nnodes, {}", index, nodes);
  RankAssignment assignment{{.rank = index * ranks, .size = nodes * ranks, .node_size = ranks},
                            ranks};
  if (ranks > 1) assignment.first.job["--nproc"] = std::to_string(ranks);
  return assignment;
}

RankAssignment find_ranks(const LaunchFlags& flags, const std::optional<LauncherTask>& task) {
  if (!task) {
    if (flags.nodes > 1 && !flags.node_rank) {
      refuse("--node-rank: missing; give each of the {} nodes a different one, from 0",
             flags.nodes.value_or(1));
    }
    return for_node(flags.ranks, flags.nodes.value_or(1), flags.node_rank.value_or(0));
  }
  const bool names_nodes = flags.nodes || flags.node_rank;
  const bool is_uncounted = task->local_rank && !task->node_size;
  if (is_uncounted && (flags.ranks > 1 || names_nodes)) {
    refuse(
        "--nproc, --nnodes and --node-rank need one task per node, but the launcher gives a local "
        "rank and no count of the node's tasks; leave them out, or if there is one task per node, "
        "set LOCAL_WORLD_SIZE=1");
  }
  if (task->largest_node == 1 && (flags.ranks > 1 || names_nodes)) {
    return for_node(flags.ranks, flags.nodes.value_or(task->size),
                    flags.node_rank.value_or(task->rank));
  }
  if (task->largest_node > 1 && ((flags.ranks > 1 && flags.ranks != task->largest_node) ||
                                 names_nodes || flags.max_restarts > 0)) {
    refuse(
        "{} has started {} ranks on one node, so --nproc, --nnodes, --node-rank and "
        "--max-restarts cannot apply; leave them out, or start one task per node",
        task->launcher, task->largest_node);
  }
  World world{.rank = task->rank,
              .size = task->size,
              .local_rank = task->local_rank.value_or(0),
              .node_size = task->node_size.value_or(1),
              .is_node_size_unknown = is_uncounted};
  return {world, 1, task->kind == Kind::kTorchrun || task->kind == Kind::kByHand};
}

}  // namespace

RankAssignment assign_ranks(const LaunchFlags& flags) {
  const std::optional<LauncherTask> task = find_task();
  RankAssignment assignment = find_ranks(flags, task);
  // RANK alone may come from a shell that has since ended.
  assignment.has_launcher = task && task->kind != Kind::kByHand;
  World& world = assignment.first;
  world.restarts = launch_number("TORCHELASTIC_RESTART_COUNT", 0, INT16_MAX).value_or(0) +
                   launch_number("SLURM_RESTART_COUNT", 0, INT16_MAX).value_or(0);
  if (assignment.count == world.size) {
    world.port = flags.port.value_or(0);
    return assignment;
  }
  // With --node-rank, the nodes may belong to different jobs of the launcher.
  if (task && !task->job.empty() && !flags.node_rank) world.job["the launcher's job"] = task->job;
  const bool has_agent = task && task->kind == Kind::kTorchrun && !flags.port &&
                         launch_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  (has_agent ? world.agent_port : world.port) = flags.port ? *flags.port : port_for(task);
  if (!world.spans_nodes() && !has_agent) return assignment;
  std::optional<std::string> master = flags.master;
  if (!master) master = launch_variable("MASTER_ADDR");
  if (!master) master = first_slurm_node(task);
  if (!master) {
    refuse(
        "--master-addr: missing; the job spans nodes, so give the hostname or address of node 0");
  }
  world.master = *master;
  return assignment;
}

}  // namespace runtime
