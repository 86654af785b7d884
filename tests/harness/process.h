// A running program, which is always under a deadline.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace fs = std::filesystem;

struct Outcome {
  int status = -1;  // minus the signal, if one ended it
  std::string out, err;

  int mentions(const std::string& text) const;
};

std::string read_text(const fs::path& path);

class Process {
 public:
  // Runs the shell command in `folder`, in a new process group. Its output goes to the files
  // stdout and stderr there, whose names end with `suffix`.
  Process(const fs::path& folder, const std::string& command, const std::string& suffix);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  int id() const { return id_; }
  // Returns the process ids of a launcher's ranks, in order.
  std::vector<int> children() const;
  void wait_for_output(const std::string& text, int times = 1) const;
  // Fails the test if any process outlives the program.
  Outcome finish();

 private:
  fs::path out_, err_;
  std::string command_;
  int id_;
};
