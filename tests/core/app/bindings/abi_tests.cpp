// The frozen ABI, and what happens to a plugin that breaks its rules.
#include <regex>
#include <set>

#include "harness/workspace.h"

namespace {

const fs::path kHeader = source_dir() + "/sdk/include/runtime/abi.h";

// Each declaration, constant and macro, without comments or spacing.
std::vector<std::string> declarations_of(const fs::path& header) {
  std::string text = read_text(header);
  for (size_t at = 0; (at = text.find("/*", at)) != std::string::npos;)
    text.erase(at, text.find("*/", at) + 2 - at);
  std::vector<std::string> declarations(1);
  int depth = 0;
  for (const char letter : text) {
    depth += letter == '(' ? 1 : letter == ')' ? -1 : 0;
    const bool ends_macro = letter == '\n' && declarations.back().starts_with('#');
    if (ends_macro || (depth == 0 && std::string_view(";,{}").find(letter) != std::string::npos)) {
      declarations.emplace_back();
    } else if (std::isspace(letter) == 0) {
      declarations.back() += letter;
    }
  }
  std::erase_if(declarations,
                [](const std::string& d) { return d.starts_with("#defineRT_ABI_MINOR"); });
  return declarations;
}

}  // namespace

// tests/abi/offsets.c pins the offsets; this pins the types and the constants.
TEST_CASE("the header still has every declaration of each frozen ABI in its order") {
  const std::vector<std::string> today = declarations_of(kHeader);
  for (const std::string version : {"1.0", "1.1"}) {
    const std::vector<std::string> frozen =
        declarations_of(source_dir() + "/tests/abi/" + version + "/runtime/abi.h");
    CHECK(frozen.size() > 400);
    auto next = today.begin();
    for (const std::string& declaration : frozen) {
      INFO(version, ": ", declaration);
      next = std::find(next, today.end(), declaration);
      REQUIRE(next++ != today.end());
    }
  }
}

TEST_CASE("every function of the header says when it may be called") {
  std::istringstream lines(read_text(kHeader));
  const std::regex function(R"(^  \w.*\(\*\w+\)\(.*)");
  int count = 0;
  bool is_marked = false;
  for (std::string line; std::getline(lines, line);) {
    is_marked = is_marked || line.starts_with("  /* [");
    if (!std::regex_match(line, function)) continue;
    INFO(line);
    CHECK(std::exchange(is_marked, false));
    ++count;
  }
  CHECK(count > 100);
}

TEST_CASE_FIXTURE(Workspace, "a bad handle or an exception names the plugin and the call") {
  const std::string forward = "plugin unruly, in the forward pass of only: ";
  for (const auto& [fault, message] : std::vector<std::pair<std::string, std::string>>{
           {"released", forward + "stream_take got a bad handle: expected a live rt_tensor"},
           {"released_twice", forward + "tensor_release got a bad handle"},
           {"released_in_struct", forward + "norm got a bad handle"},
           {"null",
            forward +
                "tensor_describe got a bad handle: expected a live rt_tensor, but it is null"},
           {"null_on_thread", "on a plugin's own thread: tensor_describe got a bad handle"},
           {"garbage", forward + "pass_read got a bad handle: expected a live rt_pass"},
           {"other_kind", forward + "stream_take got a bad handle: expected a live rt_stream"},
           {"own_error", forward + "it gave a bad handle: expected a live rt_error"},
           {"escape", forward + "it let an exception escape: a planted fault"},
           {"throw_in_backward",
            "plugin unruly, in a function's backward pass of only: a planted fault"}}) {
    const Outcome outcome = command("run exp.toml model.plugin=unruly model.fault=" + fault);
    INFO(outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions(message) == 1);
  }
  CHECK(command("run exp.toml data.plugin=blocks data.fault=throw_in_size")
            .mentions("plugin blocks, in size: a planted fault") == 1);
}

TEST_CASE_FIXTURE(Workspace, "a crash names the plugin and the unit") {
  const std::string fault = "plugin unruly crashed with a segmentation fault, in ";
  for (const auto& [arguments, message] : std::vector<std::pair<std::string, std::string>>{
           {"model.fault=crash", fault + "the forward pass of only\n"},
           {"model.fault=crash --nproc 2 --strategy ddp", fault + "the forward pass of only\n"},
           {"model.fault=overflow", fault + "the forward pass of only\n"},
           {"model.fault=crash_on_thread", fault + "the forward pass of only, on another thread"},
           {"model.fault=crash_in_backward", fault + "a function's backward pass of only"},
           {"model.fault=exit", "plugin unruly crashed with a call of exit, in the forward pass"},
           {"model.fault=abort",
            "plugin unruly crashed with an abort, in the forward pass of only"},
           {"data.plugin=blocks data.fault=abort",
            "plugin blocks crashed with an abort, in read of sample"}}) {
    const Outcome outcome = command("run exp.toml model.plugin=unruly " + arguments);
    INFO(arguments, outcome.err);
    CHECK(outcome.status != 0);
    CHECK(outcome.mentions(message) >= 1);
  }
}

TEST_CASE_FIXTURE(Workspace, "shuffling keeps to a few of a dataset's blocks at a time") {
  const std::vector<json> samples =
      recorded("data.plugin=blocks data.shuffle=true train.batch_samples=64 train.steps=1");
  REQUIRE(samples.size() == 64);
  std::set<int> blocks;
  for (const json& sample : samples) blocks.insert(sample["input_ids"][0].get<int>());
  CHECK(blocks.size() == 16);
  CHECK(*blocks.rbegin() > 15);
}
