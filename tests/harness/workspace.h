// Runs the program in a scratch folder, always under a deadline.
#pragma once

#include <nlohmann/json.hpp>

#include "harness/exhaustive.h"
#include "harness/paths.h"
#include "harness/process.h"

using doctest::Approx;
using nlohmann::json;

std::vector<json> read_json_lines(const fs::path& path);

// Returns the variables that make the disk misbehave; disk_faults.c lists the faults.
std::string with_disk(const std::string& fault);

// Idle OpenMP threads spin by default, which takes the cores from tests that run in parallel.
inline const std::string kNoSpinning = " OMP_WAIT_POLICY=passive ";

// Validation takes the training samples only if they are named.
inline const std::string kValidation = " validation.path=samples.safetensors ";

// The folder starts with exp.toml: a tiny ESM-2 under SGD on samples.safetensors, whose nine
// samples differ in length. One has no label, and one is a single token.
class Workspace {
 public:
  Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  fs::path operator/(const fs::path& name) const { return folder_ / name; }
  void write(const fs::path& name, const std::string& contents) const;

  // `arguments` and `variables` go through the shell. Programs that run concurrently each need a
  // different `suffix`; see Process.
  Process start(const std::string& arguments, const std::string& variables = "",
                const std::string& suffix = "") const;
  // Runs to the end, in a fork of the loaded program; see fork_server.c. Use start() for variables
  // that act before main(), and for a process with its own address space layout.
  Outcome command(const std::string& arguments, const std::string& variables = "") const;
  Outcome succeeds(const std::string& arguments) const;
  // Checks that the command exits with 2, and with one message that has each of `parts`.
  void refuses(const std::string& arguments, const std::vector<std::string>& parts) const;

  // Runs exp.toml into a new folder, and returns that folder.
  fs::path train(const std::string& arguments) const;
  // Returns the lines of the run's metrics.jsonl that have `key`.
  static std::vector<json> metrics(const fs::path& run, const std::string& key = "loss");
  // Trains the probe model, and returns the samples that it saw.
  std::vector<json> recorded(const std::string& arguments) const;

  // Makes `runtime eval` score the data of exp.toml.
  std::string validation = kValidation;
  // Names the executable in build/bin that later commands run.
  std::string program = "runtime";

 private:
  std::string executable() const { return "'" + build_dir() + "/bin/" + program + "' "; }

  fs::path folder_;
  mutable int runs_ = 0;
};
