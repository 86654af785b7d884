// Jobs of several launches, all on loopback. tests/peers has the real launchers and a real network.
#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <csignal>
#include <format>
#include <fstream>
#include <list>
#include <thread>

#include "harness/resumable.h"

namespace {

sockaddr_in on_loopback(int port) {
  return {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

std::string free_port() {
  sockaddr_in address = on_loopback(0);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  const int descriptor = socket(AF_INET, SOCK_STREAM, 0);
  REQUIRE(bind(descriptor, generic, length) == 0);
  REQUIRE(getsockname(descriptor, generic, &length) == 0);
  close(descriptor);
  return std::to_string(ntohs(address.sin_port));
}

// Connects to a port that a job of this test listens on, and sends `text`.
int connect_and_send(const std::string& port, const std::string& text) {
  const sockaddr_in address = on_loopback(std::stoi(port));
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  REQUIRE(connect(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0);
  REQUIRE(send(descriptor, text.data(), text.size(), 0) == std::ssize(text));
  return descriptor;
}

// Mocks rank 0. For each answer it accepts a connection, reads the hello, answers and closes it.
void answer_hellos(const std::string& port, const std::vector<std::string>& answers) {
  const sockaddr_in address = on_loopback(std::stoi(port));
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  REQUIRE(bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof(address)) == 0);
  REQUIRE(listen(listener, 1) == 0);
  for (const std::string& answer : answers) {
    pollfd waiting{listener, POLLIN};
    REQUIRE(poll(&waiting, 1, 30'000) == 1);
    const int line = accept(listener, nullptr, nullptr);
    for (char letter = 0; letter != '\n' && read(line, &letter, 1) == 1;) {
    }
    send(line, answer.data(), answer.size(), MSG_NOSIGNAL);
    close(line);
  }
  close(listener);
}

// Returns the addresses in hexadecimal, as /proc lists them.
std::vector<std::string> listening_addresses(const std::vector<int>& processes) {
  std::set<std::string> own;
  for (const int process : processes) {
    for (const auto& entry : fs::directory_iterator("/proc/" + std::to_string(process) + "/fd")) {
      std::error_code closed;
      own.insert(fs::read_symlink(entry, closed));
    }
  }
  std::vector<std::string> addresses;
  for (const char* table : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream file(table);
    for (std::string line; std::getline(file, line);) {
      std::istringstream text(line);
      const std::vector<std::string> words(std::istream_iterator<std::string>(text), {});
      if (words[3] == "0A" && own.contains("socket:[" + words[9] + "]")) {
        addresses.push_back(words[1].substr(0, words[1].find(':')));
      }
    }
  }
  return addresses;
}

class TwoNodes : public Resumable {
 public:
  Process node(int index, const std::string& arguments, const std::string& variables = "") const {
    return start(arguments + " --nnodes 2 --master-addr 127.0.0.1 --master-port " + port +
                     " --node-rank " + std::to_string(index),
                 variables, "-" + std::to_string(index));
  }

  void both_refuse(const std::string& first, const std::string& second,
                   const std::vector<std::string>& parts) const {
    Process a = node(0, "run exp.toml --strategy fsdp " + first);
    Process b = node(1, "run exp.toml --strategy fsdp " + second);
    for (const Outcome& outcome : {a.finish(), b.finish()}) {
      INFO(outcome.err);
      CHECK(outcome.status == 2);
      for (const std::string& part : parts) CHECK_MESSAGE(outcome.mentions(part) == 1, part);
    }
  }

  const std::string port = free_port();
};

}  // namespace

TEST_CASE_FIXTURE(TwoNodes, "two nodes match one bitwise, and hsdp shards within a node") {
  Process second = node(1, run_six + "--nproc 2 --strategy hsdp");
  const Outcome first = node(0, run_six + "--nproc 2 --strategy hsdp").finish();
  CHECK_MESSAGE(first.mentions("4 ranks (replicate 2 x shard 2)") == 1, first.err);
  CHECK(first.status == 0);
  CHECK(second.finish().status == 0);
  check_equals_uninterrupted(run_six + "--nproc 4 --strategy hsdp=2");
}

TEST_CASE_FIXTURE(TwoNodes, "ranks take their places from Slurm's variables") {
  const std::string command = run_six + "--strategy fsdp ";
  const std::string step =
      "SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE='1(x2)' SLURM_LOCALID=0 "
      "SLURM_STEP_NODELIST='127.0.0.[1-2,5],other' MASTER_PORT=" +
      free_port();
  for (const auto& [flags, ranks] : {std::pair("", "2"), {"--nproc 2", "4"}}) {
    fs::remove_all(run);
    Process second = start(command + flags, step + " SLURM_PROCID=1", "-1");
    CHECK(start(command + flags, step + " SLURM_PROCID=0").finish().status == 0);
    CHECK(second.finish().status == 0);
    check_equals_uninterrupted(command + "--nproc " + ranks);
  }
  // A batch script has a rank and the job's size, but no step.
  CHECK(start("run exp.toml run.dir=alone", "SLURM_PROCID=0 SLURM_NTASKS=8").finish().status == 0);

  for (const auto& [variables, flags, part] : std::vector<std::array<std::string, 3>>{
           {"RANK=2 WORLD_SIZE=2", "", "RANK is \"2\", expected an integer from 0 to 1"},
           {"RANK=1 WORLD_SIZE=2", "", "--master-addr: missing"},
           {"RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2", "--nproc 3", "torchrun has started 2 ranks"},
           {"", "--nnodes 2", "--node-rank: missing"},
           {"", "--nnodes 2 --node-rank 2", "expected less than --nnodes"}}) {
    const Outcome outcome = start(command + flags, variables).finish();
    CHECK(outcome.status == 2);
    CHECK_MESSAGE(outcome.mentions(part) == 1, outcome.err);
  }
}

TEST_CASE_FIXTURE(TwoNodes, "a job on one node listens on loopback only") {
  Process job = start("run exp.toml --nproc 2 --strategy fsdp train.steps=1000000");
  job.wait_for_output("step 2/");
  const std::vector<std::string> addresses = listening_addresses(job.children());
  CHECK(addresses.size() >= 4);  // the store, the watchdog, and Gloo on each rank
  for (const std::string& address : addresses) CHECK(address == "0100007F");
}

TEST_CASE_FIXTURE(TwoNodes, "nodes that differ are refused before they train") {
  // The same path names a different file on each node.
  write_samples(*this / "fewer.safetensors", {{9, 1}, {8, 2}, {7, 3}, {6, 4}, {5, 5}});
  both_refuse("data.path=/dev/fd/9 9<samples.safetensors",
              "data.path=/dev/fd/9 9<fewer.safetensors",
              {"rank 1 differs", "the size of the training data is 5 samples there"});
  both_refuse("", "run.dir=elsewhere", {"is not the folder that rank 0 sees", "checkpoint.dir"});
  CHECK(saved().empty());
}

TEST_CASE_FIXTURE(TwoNodes, "stray ranks are rejected with the reason, and the job keeps waiting") {
  const std::string flags =
      " --strategy fsdp --nnodes 3 --master-addr 127.0.0.1 --master-port " + port + " --node-rank ";
  const std::string job = run_six + flags;
  Process first = start(job + "0", "", "-0");
  write("other/esm2.so", read_text(build_dir() + "/lib/runtime/plugins/esm2.so") + '\0');
  for (const auto& [stray, reason] : std::vector<std::array<std::string, 2>>{
           {job + "1 optimizer.lr=0.2", "optimizer.lr is 0.2 there, and 0.01 on rank 0"},
           {job + "1 run.plugin_path=other", "the plugin of [model] is esm2 with the checksum"},
           {job + "1 --nproc 2", "of 6, but rank 0 counts 3 ranks"},
           {"eval" + job.substr(3) + "1", "the command is eval there, and run on rank 0"}}) {
    const Outcome outcome = command(stray);
    CHECK(outcome.status == 2);
    CHECK_MESSAGE(outcome.mentions(reason) == 1, outcome.err);
    first.wait_for_output(reason);
  }
  const int silent = connect_and_send(port, ""), junk = connect_and_send(port, "GET /\xff\n");
  first.wait_for_output("this message is not from a rank");

  // Of two nodes with one number, the later is rejected.
  Process one = start(job + "1", "", "-1"), same = start(job + "1", "", "-same");
  first.wait_for_output("that rank is taken");
  CHECK(start(job + "2", "", "-2").finish().status == 0);
  CHECK(std::set{one.finish().status, same.finish().status} == std::set{0, 2});
  CHECK(first.finish().status == 0);
  close(silent);
  close(junk);
  check_equals_uninterrupted(run_six + "--strategy fsdp --nproc 3");
}

TEST_CASE_FIXTURE(TwoNodes, "a joining rank reconnects, prints its refusal and sees rank 0 end") {
  const auto outcome_of = [&](const std::vector<std::string>& answers) {
    const std::string own_port = free_port();
    Process rank =
        start("run exp.toml --strategy ddp run.startup_timeout_seconds=20",
              "RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_PORT=" + own_port);
    answer_hellos(own_port, answers);
    return rank.finish();
  };
  const json refusal{{"kind", "abort"}, {"status", 2}, {"message", "a planted reason"}};
  const Outcome refused = outcome_of({"", refusal.dump() + '\n'});
  CHECK(refused.status == 2);
  CHECK_MESSAGE(refused.mentions("a planted reason") == 1, refused.err);

  // Nothing serves the store on this port, as when rank 0 dies right after its welcome.
  const json welcome{{"kind", "welcome"}, {"address", "127.0.0.1"}, {"port", std::stoi(port)},
                     {"listener", -1},    {"node_size", 2},         {"common_node_size", 2}};
  const Outcome left = outcome_of({welcome.dump() + '\n'});
  CHECK(left.status == 1);
  CHECK_MESSAGE(left.mentions("rank 0 is gone") == 1, left.err);
}

TEST_CASE_FIXTURE(TwoNodes, "a job on two nodes listens only on the first node's address") {
  const std::string job =
      "run exp.toml --strategy fsdp train.steps=1000000 --nproc 2 --nnodes 2 --master-port " + port;
  // 127.0.1.1 is what Debian gives a node's own name. The other node knows another address.
  for (const char* own_name : {"127.0.0.2", "127.0.1.1"}) {
    fs::remove_all(run);
    Process first = start(job + " --node-rank 0 --master-addr " + own_name, "", "-0");
    const Process second = start(job + " --node-rank 1 --master-addr 127.0.0.2", "", "-1");
    first.wait_for_output("step 2/");
    const std::vector<std::string> addresses = listening_addresses(first.children());
    CHECK(addresses.size() >= 4);
    for (const std::string& address : addresses) CHECK(address == "0200007F");
    kill(first.id(), SIGTERM);
    first.finish();
  }
}

TEST_CASE_FIXTURE(TwoNodes,
                  "ranks agree on the mesh when the launcher's node sizes are uneven or unknown") {
  const auto mesh_of = [&](const std::vector<std::string>& tasks) {
    fs::remove_all(run);
    std::list<Process> ranks;
    for (const std::string& task : tasks) {
      ranks.emplace_back(*this / "",
                         task + " MASTER_ADDR=127.0.0.1 MASTER_PORT=" + port + " exec " +
                             build_dir() + "/bin/runtime run exp.toml --strategy hsdp",
                         "-" + std::to_string(ranks.size()));
    }
    std::string log;
    for (Process& rank : ranks) {
      const Outcome outcome = rank.finish();
      CHECK_MESSAGE(outcome.status == 0, outcome.err);
      log += outcome.err;
    }
    return log;
  };
  CHECK(mesh_of({"WORLD_SIZE=2 RANK=0 LOCAL_RANK=0", "WORLD_SIZE=2 RANK=1 LOCAL_RANK=1"})
            .find("2 ranks (shard 2)") != std::string::npos);
  // This srun is inside an mpirun, whose variables every task inherits.
  const std::string step =
      "OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=1 SLURM_TASK_PID=$$ SLURM_STEP_NUM_TASKS=3 "
      "SLURM_STEP_TASKS_PER_NODE=2,1 SLURM_PROCID=";
  CHECK(
      mesh_of({step + "0 SLURM_LOCALID=0", step + "1 SLURM_LOCALID=1", step + "2 SLURM_LOCALID=0"})
          .find("3 ranks (replicate 3)") != std::string::npos);
}

TEST_CASE_FIXTURE(TwoNodes, "simulated GPUs: tasks that see one GPU each may not see the same") {
  program = "runtime-sim";
  if (!fs::exists(build_dir() + "/bin/" + program)) return;  // a CUDA build has none
  const std::string job = "run exp.toml --strategy ddp run.device=cuda run.threads=1";
  const std::string step =
      "RUNTIME_SIM_GPUS=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 MASTER_PORT=" + port;
  for (const auto& [gpu, status] : {std::pair("4", 2), {"5", 0}}) {
    Process other =
        start(job, step + " SLURM_PROCID=1 SLURM_LOCALID=1 CUDA_VISIBLE_DEVICES=" + gpu, "-1");
    const Outcome first =
        start(job, step + " SLURM_PROCID=0 SLURM_LOCALID=0 CUDA_VISIBLE_DEVICES=4").finish();
    CHECK_MESSAGE(first.status == status, first.err);
    CHECK(first.mentions("need a GPU each") == status / 2);
    CHECK(other.finish().status == status);
  }
  // With -m cyclic, ranks 0 and 2 share a node.
  const std::string cyclic =
      step + " SLURM_STEP_NUM_TASKS=3 SLURM_STEP_TASKS_PER_NODE=2,1 MASTER_ADDR=127.0.0.1 ";
  const auto task = [&](int rank, int gpu) {
    return start(
        job,
        cyclic +
            std::format("SLURM_PROCID={} SLURM_NODEID={} SLURM_LOCALID={} CUDA_VISIBLE_DEVICES={}",
                        rank, rank % 2, rank / 2, gpu),
        "-" + std::to_string(rank));
  };
  const Process second = task(1, 5), third = task(2, 4);
  const Outcome first = task(0, 4).finish();
  CHECK_MESSAGE(first.mentions("need a GPU each") == 1, first.err);
}

TEST_CASE_FIXTURE(TwoNodes, "a node that never comes is named at the start-up timeout") {
  const std::string command =
      "run exp.toml --strategy fsdp --nproc 2 run.startup_timeout_seconds=2";
  const Outcome first = node(0, command).finish(), second = node(1, command).finish();
  CHECK(first.status == 1);
  CHECK_MESSAGE(first.mentions("ranks 2-3 did not join") == 1, first.err);
  CHECK(second.status == 1);
  CHECK_MESSAGE(second.mentions("found no rank 0 at 127.0.0.1") == 1, second.err);
}

TEST_CASE_FIXTURE(TwoNodes, "a node that comes late hears of the first node's early failure") {
  const std::string command =
      "run exp.toml --strategy fsdp model.from=./absent run.startup_timeout_seconds=30";
  Process first = node(0, command);
  std::this_thread::sleep_for(std::chrono::seconds(4));
  Process second = node(1, command);
  for (const Outcome& outcome : {first.finish(), second.finish()}) {
    CHECK(outcome.status == 2);
    CHECK_MESSAGE(outcome.mentions("absent does not exist") == 1, outcome.err);
  }
}

TEST_CASE_FIXTURE(TwoNodes, "a killed rank is named on every node and all nodes restart") {
  const std::string command =
      run_six + "--strategy fsdp train.steps=150 checkpoint.every_steps=5 checkpoint.keep=1 ";
  Process first = node(0, command + "--max-restarts 2"),
          second = node(1, command + "--max-restarts 2");
  first.wait_for_output("saved ");
  kill(second.children().at(0), SIGKILL);
  first.wait_for_output("resuming after step");
  kill(first.children().at(0), SIGKILL);
  const Outcome a = first.finish(), b = second.finish();
  INFO(a.err, b.err);
  CHECK(a.status == 0);
  CHECK(b.status == 0);
  CHECK(a.mentions("rank 1 on ") == 1);
  CHECK(a.mentions(" is gone") == 1);
  CHECK(b.mentions("rank 0 is gone") == 1);
  check_equals_uninterrupted(command + "--nproc 2");
}
