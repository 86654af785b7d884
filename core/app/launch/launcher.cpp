#include "launch/launcher.h"

#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <thread>

#include "base/cores.h"
#include "comm/socket.h"
#include "launch/supervisor.h"

namespace runtime {
namespace {

using namespace std::chrono_literals;

int share_of_cores(const RankAssignment& assignment) {
  const auto allowed = static_cast<int>(allowed_cores().size());
  const auto online = static_cast<int>(std::thread::hardware_concurrency());
  const int node_size = assignment.first.node_size;
  // Slurm and mpirun may already have bound the rank to its share.
  return std::max(1, assignment.count > 1 || assignment.shares_cores
                         ? allowed / node_size
                         : std::min(allowed, online / node_size));
}

// Every rank keeps connections to many others.
void allow_many_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

World prepare_first_rank(const RankAssignment& assignment) {
  allow_many_files();
  World world = assignment.first;
  world.cores = share_of_cores(assignment);
  if (world.rank == 0 && world.size > 1) {
    Socket listening = Socket::listen_as(world.first_node(), world.port);
    world.port = listening.own_port();
    world.listener = listening.release();
  }
  return world;
}

void run_here(const RankAssignment& assignment, const RankWork& work) {
  World world = prepare_first_rank(assignment);
  // A script that sets LOCAL_RANK may give 0 to no task.
  const bool prints_errors = world.local_rank == 0 || world.rank == 0 || world.node_size == 1;
  world.abort = [prints_errors](const Error& error, bool is_echo) {
    if (prints_errors || !is_echo) spdlog::error("{}", error.what());
    // The first exit may make the launcher kill the rank that prints the error.
    std::this_thread::sleep_for(100ms);
    _exit(error.exit_status());
  };
  work(world);
}

void run_forked(const RankAssignment& assignment, Supervisor& supervisor, const RankWork& work) {
  const World first = prepare_first_rank(assignment);
  for (int index = 0; index < assignment.count; ++index) {
    World world = first;
    world.rank += index;
    world.local_rank += index;
    world.has_own_launcher = true;
    world.abort = [&supervisor](const Error& error, bool /*is_echo*/) {
      supervisor.end_rank(error);
    };
    supervisor.start(world.rank, [&] {
      if (index > 0 && world.listener >= 0) close(std::exchange(world.listener, -1));
      world.launcher_cores = allowed_cores();
      const Cores share = share_of(world.launcher_cores, index, assignment.count);
      if (!share.empty()) bind_to(share);
      work(world);
    });
  }
  if (first.listener >= 0) close(first.listener);
  supervisor.wait();
}

}  // namespace

void launch(const LaunchFlags& flags, const RankWork& work) {
  RankAssignment assignment = assign_ranks(flags);
  if (assignment.has_launcher) prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (assignment.count == 1 && flags.max_restarts == 0) {
    run_here(assignment, work);
    return;
  }
  for (int restarts = 0;; ++restarts, ++assignment.first.restarts) {
    {
      Supervisor supervisor;
      try {
        run_forked(assignment, supervisor, work);
        return;
      } catch (const Error& error) {
        if (error.exit_status() != RT_FAILED || restarts == flags.max_restarts ||
            supervisor.was_asked_to_stop()) {
          throw;
        }
        spdlog::warn("{}\nRestart {} of {} follows", error.what(), restarts + 1,
                     flags.max_restarts);
      }
    }
    // Wait for the other nodes' old ranks, and their store, to go away.
    if (assignment.first.spans_nodes()) std::this_thread::sleep_for(3s);
  }
}

void launch_isolated(int ranks, const RankWork& work) {
  Supervisor supervisor;
  run_forked({{.size = ranks, .node_size = ranks}, ranks}, supervisor, work);
}

}  // namespace runtime
