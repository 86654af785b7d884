#include "workspace.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <fstream>
#include <thread>

#include "tensor_files.h"

namespace {

constexpr auto kDeadline = std::chrono::seconds(120);

constexpr const char* kConfig = R"([run]
device = "cpu"
timeout_seconds = 60

[model]
plugin = "esm2"
hidden_size = 24
num_hidden_layers = 2
num_attention_heads = 6
intermediate_size = 35
initializer_range = 0.2
hidden_dropout_prob = 0.1

[data]
plugin = "tensors"
path = "samples.safetensors"

[train]
steps = 3
batch_samples = 5

[optimizer]
name = "sgd"
lr = 0.1
)";

// Whether the process group emptied within a moment. Orphans come to us, and are reaped here.
bool group_ended(pid_t group) {
  for (int attempt = 0; attempt < 200; ++attempt) {
    while (waitpid(-group, nullptr, WNOHANG) > 0) {
    }
    if (kill(-group, 0) != 0) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  kill(-group, SIGKILL);
  return false;
}

}  // namespace

int Outcome::mentions(const std::string& text) const {
  const std::string all = out + err;
  int count = 0;
  for (size_t at = all.find(text); at != std::string::npos; at = all.find(text, at + 1)) ++count;
  return count;
}

std::string read_text(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  REQUIRE_MESSAGE(file, path.string());
  std::ostringstream text;
  text << file.rdbuf();
  return text.str();
}

std::vector<json> read_json_lines(const fs::path& path) {
  std::istringstream text(read_text(path));
  std::vector<json> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(json::parse(line));
  return lines;
}

Workspace::Workspace() {
  std::string name = BINARY_DIR "/tests/scratch-XXXXXX";
  REQUIRE(mkdtemp(name.data()) != nullptr);
  folder_ = name;
  write("exp.toml", kConfig);
  write_samples(folder_ / "samples.safetensors",
                {{9, 1}, {23, 7}, {5, 0}, {41, 30}, {1, 1}, {17, 3}, {2, 1}, {12, 4}, {30, 6}});
}

Workspace::~Workspace() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void Workspace::write(const fs::path& name, const std::string& contents) const {
  fs::create_directories((folder_ / name).parent_path());
  std::ofstream(folder_ / name, std::ios::binary) << contents;
}

Outcome Workspace::command(const std::string& arguments,
                           const std::function<void(int)>& meanwhile) const {
  const std::string script = "set -f; cd '" + folder_.string() + "' && XDG_CACHE_HOME=$PWD/cache " +
                             "RUNTIME_PLUGIN_PATH='" BINARY_DIR "/tests/plugins' exec '" BINARY_DIR
                             "/bin/runtime' " +
                             arguments + " >stdout 2>stderr";
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t process = fork();
  if (process == 0) {
    setpgid(0, 0);
    execl("/bin/bash", "bash", "-c", script.c_str(), nullptr);
    _exit(127);
  }
  if (meanwhile) meanwhile(process);
  const auto deadline = std::chrono::steady_clock::now() + kDeadline;
  int status = 0;
  while (waitpid(process, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() > deadline) {
      kill(-process, SIGKILL);
      FAIL("past the deadline: ", arguments, "\n", read_text(folder_ / "stderr"));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  CHECK_MESSAGE(group_ended(process), "processes were left behind by: ", arguments);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          read_text(folder_ / "stdout"), read_text(folder_ / "stderr")};
}

Outcome Workspace::succeeds(const std::string& arguments) const {
  Outcome outcome = command(arguments);
  REQUIRE_MESSAGE(outcome.status == 0, arguments, "\n", outcome.err);
  return outcome;
}

void Workspace::refuses(const std::string& arguments, const std::vector<std::string>& parts) const {
  const Outcome outcome = command(arguments);
  INFO(arguments, "\n", outcome.err);
  CHECK(outcome.status == 2);
  CHECK(outcome.mentions("error: ") == 1);
  for (const std::string& part : parts) CHECK_MESSAGE(outcome.mentions(part) > 0, part);
}

fs::path Workspace::train(const std::string& arguments) const {
  const std::string name = "run-" + std::to_string(++runs_);
  succeeds("run exp.toml run.dir=" + name + " " + arguments);
  return folder_ / name;
}

std::vector<json> Workspace::metrics(const fs::path& run, const std::string& key) {
  std::vector<json> lines = read_json_lines(run / "metrics.jsonl");
  std::erase_if(lines, [&](const json& line) { return !line.contains(key); });
  return lines;
}

std::vector<json> Workspace::recorded(const std::string& arguments) const {
  fs::remove_all(folder_ / "seen");
  fs::create_directory(folder_ / "seen");
  train("model.plugin=probe model.record=seen/rank checkpoint.enabled=false " + arguments);
  std::vector<json> samples;
  for (const auto& file : fs::directory_iterator(folder_ / "seen")) {
    std::ranges::copy(read_json_lines(file), std::back_inserter(samples));
  }
  return samples;
}
