// Ranks from the variables of launchers, alone and inside each other.
#include "launch/rank_assignment.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>

#include "base/text.h"
#include "unit.h"

namespace runtime {
namespace {

// Sets environment variables from NAME=VALUE words until it is destroyed. A later one wins.
class Variables {
 public:
  explicit Variables(const std::string& words) {
    for (const std::string& word : split(words, ' ')) {
      names_.push_back(word.substr(0, word.find('=')));
      setenv(names_.back().c_str(), word.substr(word.find('=') + 1).c_str(), /*replace=*/1);
    }
  }
  Variables(const Variables&) = delete;
  Variables& operator=(const Variables&) = delete;
  ~Variables() {
    for (const std::string& name : names_) unsetenv(name.c_str());
  }

 private:
  std::vector<std::string> names_;
};

World first_rank(const std::string& words, int nproc = 1) {
  const Variables variables(words);
  return assign_ranks({.ranks = nproc}).first;
}

std::string placed(const std::string& words, int nproc = 1) {
  const World world = first_rank(words, nproc);
  return fmt::format("{}/{} {}/{} {}", world.rank, world.size, world.local_rank, world.node_size,
                     world.first_node());
}

std::string slurm_step(int rank, int size, int local_rank, const char* counts) {
  return fmt::format(
      "SLURM_JOB_ID=7 SLURM_STEP_ID=3 SLURM_JOB_NODELIST=n[1-3] SLURM_STEP_NODELIST=n[2-3] "
      "SLURM_PROCID={} SLURM_STEP_NUM_TASKS={} SLURM_LOCALID={} SLURM_STEP_TASKS_PER_NODE={} ",
      rank, size, local_rank, counts);
}

const std::string kOpenMpi =
    "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_RANK=1 "
    "OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=job ";

TEST_CASE("rank assignment: without a launcher, the flags give each node consecutive ranks") {
  const RankAssignment third = assign_ranks({4, 3, 2, "first", 1234});
  CHECK(third.count == 4);
  CHECK(third.first.rank == 8);
  CHECK(third.first.size == 12);
  CHECK(third.first.node_size == 4);
  CHECK(third.first.master == "first");
  CHECK(third.first.port == 1234);
  CHECK_REJECTS("--node-rank", assign_ranks({4, 3, 3, "first"}));
  CHECK_REJECTS("--node-rank", assign_ranks({4, 3, std::nullopt, "first"}));
  CHECK_REJECTS("--master-addr", assign_ranks({4, 3, 2}));
}

TEST_CASE("rank assignment: each Slurm task counts its own node") {
  CHECK(placed(slurm_step(8, 9, 0, "4(x2),1")) == "8/9 0/1 n2");
  CHECK(placed(slurm_step(2, 4, 1, "1,3")) == "2/4 1/3 n2");
  // With -m cyclic, rank 1 is on the second node.
  CHECK(placed(slurm_step(1, 3, 0, "2,1") + "SLURM_NODEID=1") == "1/3 0/1 n2");
  CHECK_THROWS_WITH(placed(slurm_step(2, 3, 0, "2,1"), 4), doctest::Contains("one task per node"));
  CHECK_THROWS_WITH(placed(slurm_step(0, 2, 0, "2(x")), doctest::Contains("TASKS_PER_NODE"));
}

TEST_CASE("rank assignment: a copy of a launcher's numbers defers to that launcher") {
  const std::string hook = "RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 ";
  CHECK(placed(slurm_step(1, 2, 1, "2") + hook) == "1/2 1/2 127.0.0.1");
  CHECK(placed(slurm_step(1, 2, 0, "1(x2)") + hook + "LOCAL_RANK=0", 4) == "4/8 0/4 n2");
  CHECK(placed(slurm_step(1, 2, 1, "2") + "PMI_RANK=1 PMI_SIZE=2") == "1/2 1/2 127.0.0.1");
  CHECK(placed(slurm_step(0, 1, 0, "1") + "RANK=0 WORLD_SIZE=1 " + kOpenMpi) == "5/6 1/2 n1");
  CHECK_THROWS_WITH(placed(hook + "MASTER_ADDR=a", 2), doctest::Contains("LOCAL_WORLD_SIZE"));
}

TEST_CASE("rank assignment: a script that copies a launcher's numbers may choose the local rank") {
  CHECK(placed(slurm_step(1, 2, 1, "2") + "RANK=1 WORLD_SIZE=2 LOCAL_RANK=6") ==
        "1/2 6/2 127.0.0.1");
  CHECK(placed(slurm_step(1, 2, 1, "2") + "RANK=1 WORLD_SIZE=2") == "1/2 1/2 127.0.0.1");
  // This copy is of Slurm's numbers, and not of those of the mpirun inside the step.
  CHECK(placed(slurm_step(1, 2, 0, "1(x2)") + kOpenMpi + "RANK=1 WORLD_SIZE=2 LOCAL_RANK=0") ==
        "5/6 1/2 n1");
}

TEST_CASE("rank assignment: a launcher inside a Slurm step decides") {
  const std::string daemons = slurm_step(1, 2, 0, "1(x2)");
  CHECK(placed(daemons + "PMI_RANK=5 PMI_SIZE=6 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2") ==
        "5/6 1/2 n1");
  CHECK(placed(daemons + "TORCHELASTIC_RUN_ID=none RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 "
                         "LOCAL_WORLD_SIZE=2 MASTER_ADDR=a") == "3/4 1/2 a");
  // The ranks on mpirun's own node are in no step.
  const World near = first_rank(kOpenMpi + "SLURM_JOB_NODELIST=n[1-3]");
  const World far = first_rank(kOpenMpi + daemons);
  CHECK(near.master == far.master);
  CHECK(near.port == far.port);
}

TEST_CASE(
    "rank assignment: the shell of srun --pty is not a task, but a step started from it has "
    "tasks") {
  const std::string shell = slurm_step(0, 4, 0, "4") + "SLURM_PTY_PORT=9 RANK=0 WORLD_SIZE=4 ";
  CHECK(placed(shell) == "0/1 0/1 127.0.0.1");
  CHECK(placed(shell, 2) == "0/2 0/2 127.0.0.1");
  CHECK(placed(shell + fmt::format("SLURM_TASK_PID={}", getpid())) == "0/4 0/4 127.0.0.1");
}

TEST_CASE("rank assignment: where a container hides Slurm's task, a terminal marks the shell") {
  const std::string hidden =
      slurm_step(0, 4, 0, "4") + "SLURM_PTY_PORT=9 SLURM_TASK_PID=2147483647";
  const int own_input = dup(STDIN_FILENO);
  for (const auto& [path, expected] :
       {std::pair("/dev/null", "0/4 0/4 127.0.0.1"), {"/dev/ptmx", "0/1 0/1 127.0.0.1"}}) {
    const int input = open(path, O_RDWR | O_NOCTTY);
    CHECK(dup2(input, STDIN_FILENO) == STDIN_FILENO);
    CHECK(placed(hidden) == expected);
    close(input);
  }
  dup2(own_input, STDIN_FILENO);
  close(own_input);
}

}  // namespace
}  // namespace runtime
