// The start-up check that a model keeps its rows apart where a strategy splits them.
#include <format>

#include "harness/workspace.h"

namespace {

const std::string kMixer = "model.plugin=mixer model.how=";

}  // namespace

TEST_CASE_FIXTURE(Workspace, "row mixing is refused before the run's folder exists") {
  bool by_context = false;
  for (const char* how : {"cumsum", "mean", "softmax", "flip", "roll", "matmul", "conv", "kernel",
                          "position", "view"}) {
    by_context = !by_context;
    refuses(std::format("run exp.toml --nproc 2 --strategy {} {}{}", by_context ? "cp" : "tp",
                        kMixer, how),
            {"mixer mixes rows", "stream_whole"});
  }
  refuses("run exp.toml --nproc 4 --strategy pp=2,cp=2 precision.compute=bf16 " + kMixer + "mean",
          {"in unit head, the input of table depends on which rows a rank has"});
  refuses("eval exp.toml --nproc 2 --strategy tp data.plugin=synthetic validation.samples=4 " +
              kMixer + "in_validation",
          {"mixes rows"});
  CHECK(!fs::exists(*this / "runs"));
}

TEST_CASE_FIXTURE(Workspace, "row mixing is allowed on gathered rows and on unsplit ones") {
  for (const char* how : {"gathered", "within_rows"}) {
    const std::vector<json> alone = metrics(train(kMixer + how));
    const std::vector<json> split = metrics(train(kMixer + how + " --nproc 2 --strategy cp"));
    REQUIRE(split.size() == alone.size());
    for (size_t step = 0; step < alone.size(); ++step) {
      CHECK(split[step]["loss"].get<double>() ==
            Approx(alone[step]["loss"].get<double>()).epsilon(1e-4));
    }
  }
  train(kMixer + "cumsum --nproc 2 --strategy ddp");
  train(kMixer + "cumsum --nproc 2 --strategy cp run.check_rows=false");
}

TEST_CASE_FIXTURE(Workspace, "row mixing is found in a sparse selection of long samples") {
  const std::string job =
      "--nproc 2 --strategy cp data.plugin=synthetic data.shape={length=512} "
      "train.batch_samples=4 " +
      kMixer;
  refuses("run exp.toml " + job + "ends_mean",
          {"in unit mix, the loss tokens depends on which rows"});
  train(job + "ends_apart");
}
