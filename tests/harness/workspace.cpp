#include "harness/workspace.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fstream>

#include "harness/tensor_files.h"

namespace {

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

// A sanitizer's runtime must be the first library in a process, ahead of the fork server.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kIsSanitized = true;
#else
constexpr bool kIsSanitized = false;
#endif

std::string exec_with(const std::string& variables) {
  return kNoSpinning + "XDG_CACHE_HOME=$PWD/cache HF_HUB_OFFLINE=1 RUNTIME_PLUGIN_PATH='" +
         build_dir() + "/tests/fixtures' " + variables + " exec ";
}

// Returns the socket that clients inherit. The server ends when this process closes it by exiting.
int start_fork_server(const std::string& executable) {
  const std::string script =
      kNoSpinning + "LD_PRELOAD='" + build_dir() + "/tests/libfork_server.so' exec " + executable;
  std::array<int, 2> ends{};
  REQUIRE(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0);
  if (fork() == 0) {
    dup2(ends[1], STDIN_FILENO);
    execl("/bin/bash", "bash", "-c", script.c_str(), nullptr);
    _exit(127);
  }
  close(ends[1]);
  fcntl(ends[0], F_SETFD, 0);
  return ends[0];
}

}  // namespace

std::vector<json> read_json_lines(const fs::path& path) {
  std::istringstream text(read_text(path));
  std::vector<json> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(json::parse(line));
  return lines;
}

std::string with_disk(const std::string& fault) {
  return "LD_PRELOAD='" + build_dir() + "/tests/libdisk_faults.so' DISK_FAULT='" + fault + "'";
}

Workspace::Workspace() {
  std::string name = build_dir() + "/tests/scratch-XXXXXX";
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

Process Workspace::start(const std::string& arguments, const std::string& variables,
                         const std::string& suffix) const {
  return {folder_, exec_with(variables) + executable() + arguments, suffix};
}

Outcome Workspace::command(const std::string& arguments, const std::string& variables) const {
  if (kIsSanitized || is_exhaustive()) return start(arguments, variables).finish();
  static std::map<std::string, int> sockets;  // by program
  if (!sockets.contains(program)) sockets[program] = start_fork_server(executable());
  const std::string client =
      "'" + build_dir() + "/tests/fork_client' <&" + std::to_string(sockets[program]) + " ";
  return Process(folder_, exec_with(variables) + client + executable() + arguments, "").finish();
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
