// Running the program in a scratch folder, always under a deadline.
#pragma once

#include <doctest/doctest.h>

#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace fs = std::filesystem;
using nlohmann::json;

struct Outcome {
  int status = -1;
  std::string out, err;

  int mentions(const std::string& text) const;
};

std::string read_text(const fs::path& path);
std::vector<json> read_json_lines(const fs::path& path);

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

  // `arguments` goes through the shell. `meanwhile` gets the program's process id. Fails the test
  // if any process outlives the program.
  Outcome command(const std::string& arguments,
                  const std::function<void(int)>& meanwhile = {}) const;
  Outcome succeeds(const std::string& arguments) const;
  // Exits 2, with one message that has each of `parts`.
  void refuses(const std::string& arguments, const std::vector<std::string>& parts) const;

  // Runs exp.toml into a new folder, and returns that folder.
  fs::path train(const std::string& arguments) const;
  // The lines of its metrics.jsonl that have `key`.
  static std::vector<json> metrics(const fs::path& run, const std::string& key = "loss");
  // What the probe model saw.
  std::vector<json> recorded(const std::string& arguments) const;

 private:
  fs::path folder_;
  mutable int runs_ = 0;
};
