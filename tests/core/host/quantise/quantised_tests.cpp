// FP8 and FP4 over whole runs, emulated.
#include <format>

#include "harness/reference.h"
#include "harness/resumable.h"

namespace {

const std::string kEmulated = " precision.emulate=true precision.statistics_every_steps=1 ";
const std::array<std::string, 5> kFormats{"precision.fp8=delayed", "precision.fp8=current",
                                          "precision.fp8=block", "precision.fp8=mxfp8",
                                          "precision.fp4=nvfp4"};

std::vector<json> statistics(const fs::path& run, int rank = 0) {
  return read_json_lines(run / std::format("logs/precision-{}.jsonl", rank));
}

// A letter for each layer of four: 8, 4, or . for neither. The weights' error tells which.
std::string formats_by_layer(const fs::path& run) {
  std::string letters = "....";
  for (const json& line : statistics(run)) {
    const int layer = line["layer"];
    CHECK(line["weight"].get<std::string>().starts_with(
        std::format("esm.encoder.layer.{}.", layer - 1)));
    if (line["matrix"] == "weight")
      letters.at(layer - 1) = line["relative_error"] < 0.05 ? '8' : '4';
  }
  return letters;
}

}  // namespace

TEST_CASE_FIXTURE(Workspace, "a format without a list takes the layers that the other leaves") {
  const std::string base = "model.num_hidden_layers=4 train.steps=1" + kEmulated;
  const std::string both = " precision.fp8=block precision.fp4=nvfp4 ";
  for (const auto& [settings, expected] : std::map<std::string, std::string>{
           {"precision.fp8=current", "8888"},
           {"precision.fp4=nvfp4 precision.fp4_layers=[2,3]", ".44."},
           {both + "precision.fp8_layers=[1,4]", "8448"},
           {both + "precision.fp4_layers=1", "4888"},
           {both + "precision.fp8_layers=1 precision.fp4_layers=4", "8..4"}}) {
    CHECK_MESSAGE(formats_by_layer(train(base + settings)) == expected, settings);
  }
  const std::string run = "run exp.toml " + base;
  refuses(run + both, {"precision.fp4", "precision.fp8_layers"});
  refuses(run + both + "precision.fp8_layers=[1,2] precision.fp4_layers=[2]", {"layer 2 is in"});
  refuses(run + "precision.fp8=block precision.fp8_layers=[0]",
          {"precision.fp8_layers", "at least 1"});
  refuses(run + "precision.fp8=block precision.fp8_layers=[5]", {"got 5", "1 to 4"});
  refuses(run + "precision.fp4_layers=[1]", {"precision.fp4_layers", "\"off\""});
  refuses("run exp.toml model.plugin=toy precision.fp8=block" + kEmulated, {"no unit as a block"});
}

TEST_CASE_FIXTURE(Workspace, "a device that lacks a format refuses it") {
  for (const std::string& format : kFormats)
    refuses("run exp.toml run.device=cpu " + format,
            {"compute capability", "precision.emulate=true"});
  CHECK_FALSE(fs::exists(*this / "runs"));
}

TEST_CASE_FIXTURE(Workspace,
                  "delayed scaling takes the largest magnitude of all ranks in earlier steps") {
  for (const auto& [settings, length] :
       {std::pair("precision.fp8_history=3", 3), {"precision.fp8_algorithm=most_recent", 1}}) {
    const fs::path run = train(kEmulated + settings +
                               " precision.fp8=delayed precision.fp8_margin=1 train.steps=7 "
                               "train.micro_batch_samples=2 --strategy fsdp --nproc 2");
    std::map<std::string, std::map<int, double>> largest;  // by matrix and step
    std::vector<json> lines = statistics(run);
    std::ranges::copy(statistics(run, 1), std::back_inserter(lines));
    const auto steps_of = [&](const json& line) -> auto& {
      return largest[line["weight"].get<std::string>() + line["matrix"].get<std::string>()];
    };
    for (const json& line : lines) {
      double& so_far = steps_of(line)[line["step"]];
      so_far = std::max(so_far, line["largest"].get<double>());
    }
    REQUIRE(lines.size() > 400);
    for (const json& line : lines) {
      const int step = line["step"];
      double expected = 0;
      for (int back = 1; back <= length; ++back)
        expected = std::max(expected, steps_of(line)[step - back]);
      if (step == 1) expected = line["largest"];
      const double top = line["matrix"] == "gradient" ? 57344 : 448;
      CHECK_MESSAGE(line["scale_max"].get<double>() * top == Approx(2 * expected).scale(0),
                    line.dump());
    }
  }
}

TEST_CASE_FIXTURE(Workspace, "a skipped step leaves nothing in the history of delayed scaling") {
  const fs::path run = train(kEmulated +
                             "precision.fp8=delayed precision.fp8_history=4 train.steps=4 "
                             "strategy.faulty.fault=inf --nproc 2");
  for (const auto& [name, array] :
       read_safetensors(run / "checkpoints/step-4/rank-00000.safetensors")) {
    if (!name.starts_with("fp8_history/esm.encoder.layer.0.output")) continue;
    for (size_t i = 0; i < array.values.size(); ++i)
      CHECK((array.values[i] == 0) == (i % 4 == 1 || i % 4 == 2));  // steps 3 and 2
    return;
  }
  FAIL("there is no history");
}

TEST_CASE_FIXTURE(Resumable, "a run in FP8 and FP4 resumes bit for bit") {
  const std::string alone =
      run_six + kEmulated +
      "precision.fp8=delayed precision.fp4=nvfp4 precision.fp4_layers=2 validation.every_steps=3" +
      kValidation;
  const std::string command = alone + "--strategy fsdp --nproc 2 ";
  succeeds(command + "train.steps=3");
  succeeds(command);
  check_equals_uninterrupted(command);
  CHECK(json::parse(succeeds("eval" + command.substr(3)).out)["val_loss"] ==
        metrics(run, "val_loss").back()["val_loss"]);

  const auto history = [&](int step) {
    return read_safetensors(run / std::format("checkpoints/step-{}/rank-00000.safetensors", step))
        .at("fp8_history/esm.encoder.layer.0.output.dense.weight@0,0");
  };
  const Array before = history(6);
  const std::string resized = alone + "checkpoint.allow_changes=precision.fp8_history ";
  succeeds(resized + "train.steps=7 precision.fp8_history=2 --strategy tp --nproc 3");
  succeeds(resized + "train.steps=8 precision.fp8_history=4");
  const Array after = history(8);
  CHECK(after.shape == std::vector<int64_t>{3, 4});
  CHECK(after.values[2] == before.values[0]);
  CHECK(after.values[3] == 0);
}

TEST_CASE_FIXTURE(
    Workspace, "each format's error in the update is as small under any strategy as on one rank") {
  const Arrays start = read_checkpoint(train("train.steps=0"), 0);
  const Arrays exact = read_checkpoint(train("train.steps=1"), 1);
  const auto error_of = [&](const Arrays& got) {
    double errors = 0, squares = 0;
    for (const auto& [name, array] : exact) {
      if (!name.starts_with("esm.encoder.layer.")) continue;
      for (size_t i = 0; i < array.values.size(); ++i) {
        errors += std::pow(got.at(name).values[i] - array.values[i], 2);
        squares += std::pow(start.at(name).values[i] - array.values[i], 2);
      }
    }
    return std::sqrt(errors / squares);
  };
  const std::array layouts{"--strategy fsdp,tp=2 --nproc 4", "--strategy pp --nproc 2",
                           "--strategy cp --nproc 2 precision.compute=bf16",
                           "--strategy ddp --nproc 2 train.micro_batch_samples=1",
                           "--strategy tp --nproc 2"};
  for (size_t i = 0; i < kFormats.size(); ++i) {
    const std::string alone = "train.steps=1 " + kFormats[i] + kEmulated,
                      settings = alone + layouts[i];
    INFO(settings);
    const Arrays got = read_checkpoint(train(settings), 1);
    CHECK(error_of(got) > 0.01);
    CHECK(error_of(got) < 1.5 * error_of(read_checkpoint(train(alone), 1)));
    CHECK((read_checkpoint(train(settings + " train.recompute=selective"), 1) == got));
  }
  succeeds("verify exp.toml --strategy tp --nproc 2 precision.fp8=block precision.fp8_layers=1");
}

TEST_CASE_FIXTURE(Workspace, "every model trains in FP8 but its adapters do not") {
  for (const char* config :
       {"fashion.toml", "flux/tiny.toml", "vlm/tiny.toml", "vlm/motion.toml"}) {
    const fs::path run = *this / config;
    succeeds(std::format("run {}/configs/{} run.dir={} train.steps=2 precision.fp8=delayed {}",
                         source_dir(), config, run.string(), kEmulated));
    CHECK(statistics(run).back()["layer"] >= 2);
    CHECK(metrics(run).back()["grad_norm"].is_number());
  }
  const fs::path run = train(
      "precision.fp8=delayed lora.targets=*.query train.allow_random_frozen=true" + kEmulated);
  CHECK_FALSE(statistics(run).empty());
  for (const json& line : statistics(run))
    CHECK(line["weight"].get<std::string>().find("lora") == std::string::npos);
}

TEST_CASE_FIXTURE(Workspace, "BioNeMo's recipes run at a small size") {
  int recipes = 0;
  for (const auto& file : fs::directory_iterator(source_dir() + "/configs/bionemo")) {
    if (file.path().stem() == "base") continue;
    succeeds("run " + file.path().string() +
             " run.device=cpu model.num_hidden_layers=1 model.hidden_size=16 "
             "model.num_attention_heads=2 data.max_length=16 train.steps=1 data.path=" +
             source_dir() + "/data/uniprot-2k.fasta.gz" + kEmulated);
    const fs::path run = *this / "runs" / file.path().stem();
    CHECK(fs::exists(run / "logs/precision-0.jsonl") ==
          (file.path().stem().string().find("-fp") != std::string::npos));
    ++recipes;
  }
  CHECK(recipes == 12);
}
