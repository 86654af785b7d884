// `runtime check` passes good plugins, and each of its tests catches a planted fault.
#include "harness/workspace.h"

namespace {

void expect_failure(const Outcome& outcome, const std::string& test, const std::string& message) {
  INFO(outcome.out, outcome.err);
  CHECK(outcome.status == 1);
  const size_t line = outcome.out.find("FAIL  " + test);
  REQUIRE(line != std::string::npos);
  CHECK(outcome.out.substr(line, outcome.out.find('\n', line) - line).find(message) !=
        std::string::npos);
}

}  // namespace

TEST_CASE_FIXTURE(Workspace, "the models and datasets pass the conformance tests") {
  const Outcome toy = succeeds("check " + build_dir() + "/tests/fixtures/toy.so");
  CHECK(toy.mentions("1 of 1 calls match finite differences") == 1);
  CHECK(toy.mentions("two ranks match one with fsdp, tp=2, cp=2, pp=2") == 1);
  const std::string proteins =
      "proteins data.max_length=32 data.path=" + source_dir() + "/data/uniprot-2k.fasta.gz";
  for (const std::string& arguments :
       std::vector<std::string>{"unruly", "blocks", "synthetic data.shape.length=8",
                                "esm2 --config exp.toml", "tensors --config exp.toml", proteins}) {
    CHECK(succeeds("check " + arguments).mentions(" conforms.") == 1);
  }
}

TEST_CASE_FIXTURE(Workspace, "the strategies pass the conformance tests") {
  for (const std::string name : {"ddp", "fsdp", "hsdp", "megatron_fsdp", "tp", "cp", "pp", "ep"}) {
    const Outcome outcome = succeeds("check " + name);
    CHECK(outcome.mentions("they match one rank") == 1);
    CHECK(outcome.mentions("with precision.compute=bf16, precision.reduce=bf16") == 1);
  }
}

TEST_CASE_FIXTURE(Workspace, "each conformance test catches its fault") {
  for (const auto& [arguments, test, message] : std::vector<std::array<std::string, 3>>{
           {"future_abi", "versions", "ABI 8."},
           {"no_plugin", "versions", "does not export"},
           {"unruly model.fault=leak", "handles", "1 rt_tensor handle leaked in one step"},
           {"unruly model.fault=ignores_errors", "errors", "when pass_parameter failed"},
           {"unruly model.fault=keeps_state", "repeatability", "the gradient of table differs"},
           {"unruly model.fault=needs_a_sample", "empty batches", "the forward pass of only"},
           {"unruly model.fault=mixes_samples", "samples apart", "the gradient of table differs"},
           {"unruly model.fault=wrong_gradient", "kernels", "in unit only"},
           {"unruly model.fault=every_other_gradient", "kernels", "in unit only"},
           {"unruly model.fault=exit", "one step", "status 1"},
           {"unruly model.fault=crash", "one step", "Segmentation fault"},
           {"unruly model.fault=no_loss", "one step", "every gradient is zero"},
           {"unruly model.fault=no_count", "one step", "`count` gives 0"},
           {"unruly model.fault=rows_of_its_own", "layouts", "with tp=2"},
           {"blocks data.fault=throw_in_stand_in", "reading", "in stand_in"},
           {"faulty strategy.faulty.fault=sums_a_copy", "bf16", "with precision.reduce=bf16"},
           {"blocks data.fault=keeps_state", "reading", "when it is read again"},
           {"blocks data.fault=short_length", "reading", "its length is given as 1"},
           {"faulty strategy.faulty.fault=scale", "two ranks", "lm_head.dense.weight"}}) {
    INFO(arguments);
    expect_failure(command("check " + arguments), test, message);
  }
  expect_failure(command("check unruly", "UNRULY=crash"), "versions", "Segmentation fault");
  expect_failure(command("check unruly", "UNRULY=default"), "options", "at least 1");
  expect_failure(command("check unruly", "UNRULY=unbounded"), "ranges", "model.width=0");
}

TEST_CASE_FIXTURE(Workspace, "check asks for what a plugin needs to run") {
  refuses("check absent.so", {"absent.so"});
  refuses("check proteins", {"data.path", "KEY=VALUE"});
  refuses("check esm2 model.preset=650M", {"expected at most 50,000,000", "--config"});
}
