// Jobs of several launches, all on loopback. tests/peers has the real launchers and a real network.
#include <netinet/in.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "resumable.h"

namespace {

std::string free_port() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  const int descriptor = socket(AF_INET, SOCK_STREAM, 0);
  REQUIRE(bind(descriptor, generic, length) == 0);
  REQUIRE(getsockname(descriptor, generic, &length) == 0);
  close(descriptor);
  return std::to_string(ntohs(address.sin_port));
}

// In hexadecimal, as the system lists them.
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

class TwoHosts : public Resumable {
 public:
  Process host(int index, const std::string& arguments, const std::string& variables = "") const {
    return start(arguments + " --nnodes 2 --master-addr 127.0.0.1 --master-port " + port_ +
                     " --node-rank " + std::to_string(index),
                 variables, "-" + std::to_string(index));
  }

  void both_refuse(const std::string& first, const std::string& second,
                   const std::vector<std::string>& parts) const {
    Process a = host(0, "run exp.toml --strategy fsdp " + first);
    Process b = host(1, "run exp.toml --strategy fsdp " + second);
    for (const Outcome& outcome : {a.finish(), b.finish()}) {
      INFO(outcome.err);
      CHECK(outcome.status == 2);
      for (const std::string& part : parts) CHECK_MESSAGE(outcome.mentions(part) == 1, part);
    }
  }

 private:
  std::string port_ = free_port();
};

}  // namespace

TEST_CASE_FIXTURE(TwoHosts, "two hosts give the bits of one and hsdp shards within a host") {
  Process second = host(1, run_six + "--nproc 2 --strategy hsdp");
  const Outcome first = host(0, run_six + "--nproc 2 --strategy hsdp").finish();
  CHECK_MESSAGE(first.mentions("4 ranks (replicate 2 x shard 2)") == 1, first.err);
  CHECK(first.status == 0);
  CHECK(second.finish().status == 0);
  check_equals_unbroken(run_six + "--nproc 4 --strategy hsdp=2");
}

TEST_CASE_FIXTURE(TwoHosts, "ranks take their places from Slurm's variables") {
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
    check_equals_unbroken(command + "--nproc " + ranks);
  }
  // A batch script has a rank and the job's size, but no step.
  CHECK(start("eval exp.toml", "SLURM_PROCID=0 SLURM_NTASKS=8").finish().status == 0);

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

TEST_CASE_FIXTURE(TwoHosts, "a job on one host listens on loopback only") {
  Process job = start("run exp.toml --nproc 2 --strategy fsdp train.steps=1000000");
  job.wait_for_output("step 2/");
  const std::vector<std::string> addresses = listening_addresses(job.children());
  CHECK(addresses.size() >= 4);  // the store, the watch, and Gloo on each rank
  for (const std::string& address : addresses) CHECK(address == "0100007F");
}

TEST_CASE_FIXTURE(TwoHosts, "hosts that differ are refused before they train") {
  both_refuse("", "optimizer.lr=0.2",
              {"rank 1 differs", "optimizer.lr is 0.2 there, and 0.1 on rank 0"});
  both_refuse("data.plugin=synthetic", "data.plugin=synthetic data.samples=5",
              {"the size of the training data is 5 samples there"});
  write("other/esm2.so", read_text(BINARY_DIR "/lib/runtime/plugins/esm2.so") + '\0');
  both_refuse("", "run.plugin_path=other", {"the plugin of [model] is esm2 with the checksum"});
  both_refuse("", "run.dir=elsewhere", {"is not the folder that rank 0 sees", "checkpoint.dir"});
  both_refuse("", "--nproc 2", {"of 4, but rank 0 counts 2 ranks"});
  CHECK(saved().empty());
}

TEST_CASE_FIXTURE(TwoHosts, "a host that never comes is named at the start-up timeout") {
  const std::string command =
      "run exp.toml --strategy fsdp --nproc 2 run.startup_timeout_seconds=2";
  const Outcome first = host(0, command).finish(), second = host(1, command).finish();
  CHECK(first.status == 1);
  CHECK_MESSAGE(first.mentions("ranks 2-3 did not join") == 1, first.err);
  CHECK(second.status == 1);
  CHECK_MESSAGE(second.mentions("found no rank 0 at 127.0.0.1") == 1, second.err);
}

TEST_CASE_FIXTURE(TwoHosts, "a host that comes late hears of the first host's early failure") {
  const std::string command =
      "run exp.toml --strategy fsdp model.from=./absent run.startup_timeout_seconds=30";
  Process first = host(0, command);
  std::this_thread::sleep_for(std::chrono::seconds(4));
  Process second = host(1, command);
  for (const Outcome& outcome : {first.finish(), second.finish()}) {
    CHECK(outcome.status == 2);
    CHECK_MESSAGE(outcome.mentions("absent does not exist") == 1, outcome.err);
  }
}

TEST_CASE_FIXTURE(TwoHosts, "a killed rank is named on every host and all hosts restart") {
  const std::string command =
      run_six + "--strategy fsdp train.steps=150 checkpoint.every_steps=5 checkpoint.keep=1 ";
  Process first = host(0, command + "--max-restarts 2"),
          second = host(1, command + "--max-restarts 2");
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
  check_equals_unbroken(command + "--nproc 2");
}
