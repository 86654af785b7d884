#include "harness/tensor_files.h"

TEST_CASE_FIXTURE(Workspace, "help and version and the list of plugins") {
  CHECK(succeeds("--version").out.starts_with("runtime 0."));
  CHECK(succeeds("--help").mentions("export") == 1);
  CHECK(succeeds("run --help").mentions("batch_tokens") > 0);
  const Outcome listed = succeeds("plugins");
  for (const char* name : {"esm2", "fsdp", "proteins", "tensors", "synthetic", "toy"}) {
    CHECK(listed.out.find(name) != std::string::npos);
  }
  CHECK(succeeds("plugins fsdp").mentions("one of always, never, except_last") == 1);
  CHECK(command("").status == 2);
  CHECK(command("run exp.toml --nproc 0").status == 2);
}

TEST_CASE_FIXTURE(Workspace, "a plugin that is missing or unfit is refused by name") {
  refuses("run exp.toml model.plugin=esm3",
          {"\"esm3\"", "mean \"esm2\"", "lib/runtime/plugins", "tests/fixtures"});
  refuses("run exp.toml --strategy fspd --nproc 2", {"mean \"fsdp\""});
  refuses("run exp.toml data.plugin=PROTEINS", {"mean \"proteins\""});
  refuses("run exp.toml model.plugin=fsdp", {"fsdp is a strategy plugin"});
  refuses("run exp.toml model.plugin=no_plugin",
          {"no_plugin.so", "does not export runtime_plugin"});
  refuses("run exp.toml --strategy future_abi", {"future_abi.so", "ABI 8."});
  write("text.so", "not a library");
  refuses("run exp.toml model.plugin=text.so", {"text.so", "cannot be loaded"});
}

TEST_CASE_FIXTURE(Workspace, "plugins are found by path and in run.plugin_path first") {
  fs::create_directory(*this / "mine");
  fs::copy(build_dir() + "/tests/fixtures/toy.so", *this / "mine/esm2.so");
  write("bare.toml",
        "[data]\nplugin = 'synthetic'\n[train]\nsteps = 1\n[checkpoint]\nenabled = false\n");
  CHECK(succeeds("run bare.toml run.device=cpu model.plugin=mine/esm2.so").mentions("toy: ") == 1);
  CHECK(succeeds("run bare.toml run.device=cpu model.plugin=esm2 run.plugin_path=mine")
            .mentions("toy: ") == 1);
}

TEST_CASE("plugins need neither LibTorch nor the host") {
  int count = 0;
  for (const auto& plugin : fs::directory_iterator(build_dir() + "/lib/runtime/plugins")) {
    INFO(plugin.path().string());
    const std::string bytes = read_text(plugin);
    for (const char* name : {"libtorch", "libc10", "_ZN2at", "_ZN7runtime"}) {
      CHECK(bytes.find(name) == std::string::npos);
    }
    ++count;
  }
  CHECK(count >= 5);
}

TEST_CASE_FIXTURE(Workspace, "names and values that the ABI leaves open are refused") {
  for (const auto& [fault, message] : std::vector<std::pair<std::string, std::string>>{
           {"parameter_flag", "parameter odd: got the flags 0x100000"},
           {"field_flag", "field odd: got the flags 0x100000"},
           {"term_flag", "loss term odd: got the flags 0x100000"},
           {"segment_name", "\"ffn\", expected one of heads, mlp, vocab"},
           {"host_property", "property runtime.odd"},
           {"activation_kind", "activation: the kind: got 4"},
           {"negative_count", "the term counts [-3]"}}) {
    const Outcome outcome = command("run exp.toml model.plugin=unruly model.fault=" + fault);
    INFO(outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions(message) == 1);
  }
  for (const auto& [plugin, variable, message] : std::vector<std::array<std::string, 3>>{
           {"unruly", "UNRULY=flag", "its option width: got the flags 0x100008"},
           {"unruly", "UNRULY=dotted", "an option named \"rope.base\""},
           {"unruly", "UNRULY=host_key", "\"freeze\", which is the host's in [model]"},
           {"unruly", "UNRULY=throw", "a planted fault"},
           {"blocks", "BLOCKS_HOST_KEY=1", "which is the host's in [validation]"}}) {
    const Outcome outcome = command("plugins " + plugin, variable);
    INFO(outcome.err);
    CHECK(outcome.status == 2);
    CHECK(outcome.mentions(message) == 1);
  }
  CHECK(command("run exp.toml --nproc 2 --strategy faulty strategy.faulty.fault=sums_int16")
            .mentions("NCCL has no type Short") > 0);
}

TEST_CASE_FIXTURE(Workspace, "a model that breaks a rule is named along with the rule") {
  write_samples(*this / "samples.safetensors", {{7, 1}});
  for (const auto& [fault, message] : std::vector<std::pair<std::string, std::string>>{
           {"throw_other", "unknown type"},
           {"random_operator", "randn may use random numbers"},
           {"unknown_operator", "\"Tensor\""},
           {"wrong_argument", "self is of the wrong type"},
           {"split_parameter", "split has a dimension that strategies may split"},
           {"foreign_parameter", "copy is not among the unit's declared parameters"},
           {"in_place", "in place"},
           {"undeclared_key", "x is not among the unit's declared writes"}}) {
    const Outcome outcome = command("run exp.toml model.plugin=probe model.fault=" + fault);
    INFO(outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions("error: plugin probe") == 1);
    CHECK(outcome.mentions(message) == 1);
  }
}
