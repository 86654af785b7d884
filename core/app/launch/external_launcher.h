// Reads the environment variables of an external launcher: torchrun, mpirun or Slurm.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace runtime {

struct LauncherTask {
  enum class Kind : uint8_t { kTorchrun, kMpi, kByHand, kSlurm };

  Kind kind = Kind::kByHand;
  const char* launcher = "";
  int rank = 0, size = 1;
  std::optional<int> local_rank, node_size;
  int largest_node = 1;  // the most tasks on any node, as far as is known
  std::string job;       // the same in all tasks, and in no other job; may be empty
};

// Describes the innermost launcher's task. Returns nullopt for one task or an interactive shell.
std::optional<LauncherTask> find_task();
// Returns the node of rank 0, if Slurm's variables name it.
std::optional<std::string> first_slurm_node(const std::optional<LauncherTask>& task);

// Both return nullopt if the variable is unset or empty.
std::optional<std::string> launch_variable(const char* name);
std::optional<int> launch_number(const char* name, int least, int most);

}  // namespace runtime
