// Runs on simulated GPUs, and how they are judged against the CPU. Each one has the deadline that
// Process gives it.
#pragma once

#include "harness/reference.h"

// These work like Workspace::command and Workspace::train, but with runtime-sim and
// run.device=cuda. `gpus` sets RUNTIME_SIM_GPUS, and `broken` sets RUNTIME_SIM_BROKEN.
Outcome simulate(Workspace& workspace, const std::string& arguments, const std::string& gpus = "8",
                 const std::string& broken = "");
fs::path train_simulated(Workspace& workspace, const std::string& settings,
                         const std::string& gpus = "8");

struct Format {
  std::string settings;
  double rounding;  // the largest relative error of rounding a number to it
  std::string gpus = "8";
};

// The CPU's run of some settings in fp32.
class CpuRun {
 public:
  CpuRun(Workspace& workspace, const std::string& settings);

  // Checks that the simulated GPUs match it in fp32, within the tolerances of Reference.
  void check_fp32(const std::string& layout) const;

  // Checks that their error in a narrow format is at most twice that of plain ATen in that format
  // on the CPU. Two ways to round give errors of one size, but not the same errors.
  void check_narrow(const Format& format, const std::string& layout);
  // Does the same, but returns the first measure whose error is too large, or "" if none.
  std::string excess(const Format& format, const std::string& layout);

 private:
  // Relative errors, by what they measure.
  using Errors = std::map<std::string, double>;
  Errors errors_of(const fs::path& run) const;

  Workspace& workspace_;
  std::string settings_;
  Reference reference_;
  std::map<std::string, Errors> plain_errors_;  // by the format's settings
};
