// The best checkpoint, validation at step 0, and early stopping.
#include "harness/commands.h"
#include "harness/tensor_files.h"

namespace {

// With this learning rate, the results go up and down.
const std::string kErratic =
    " model.task=token_classification model.num_labels=33 optimizer.lr=0.7 train.steps=12 "
    "validation.every_steps=1 validation.at_start=true" +
    kValidation;

// Returns the first step with the lowest value of `sign` times the metric.
int best_step(const std::vector<json>& lines, const std::string& key, double sign) {
  return std::ranges::min(lines, {},
                          [&](const json& line) { return sign * line[key].get<double>(); })["step"];
}

std::string weights_in(const fs::path& exported) {
  return read_text(exported / "model.safetensors");
}

}  // namespace

TEST_CASE_FIXTURE(Workspace, "the best checkpoint by any metric is kept, named and exported") {
  // The test needs a run whose metrics disagree, and whose last step is not the best.
  std::string settings;
  fs::path all;
  int by_loss = 0, by_f1 = 0;
  for (int seed = 0; by_loss == by_f1 || by_f1 == 12 || by_f1 == 0 || by_loss == 0; ++seed) {
    REQUIRE(seed < 20);
    settings = kErratic + "run.seed=" + std::to_string(seed) + " ";
    all = train(settings + "checkpoint.keep_best=1");
    const std::vector<json> lines = metrics(all, "val_loss");
    REQUIRE(lines.size() == 13);
    CHECK(lines[0]["step"] == 0);
    by_loss = best_step(lines, "val_loss", 1);
    by_f1 = best_step(lines, "val_model/macro_f1", -1);
  }
  const auto exported = [&](const std::string& arguments) {
    succeeds("export " + arguments);
    return weights_in(*this / "out");
  };
  const auto of_step = [&](int step) {
    return exported(all.string() + "/checkpoints/step-" + std::to_string(step) + " out");
  };
  CHECK(exported(all.string() + " out --best") == of_step(by_loss));
  CHECK(exported(all.string() + " out --best --metric macro_f1") == of_step(by_f1));

  const std::string pruned =
      " exp.toml run.dir=pruned checkpoint.keep=1 checkpoint.best_metric=macro_f1" + settings;
  const Outcome outcome = succeeds("run" + pruned + "checkpoint.export=true");
  CHECK(outcome.mentions("checkpoints/step-" + std::to_string(by_f1) +
                         ", with val_model/macro_f1") > 0);
  CHECK(std::distance(fs::directory_iterator(*this / "pruned/checkpoints"), {}) == 2);
  CHECK(exported("pruned out --best") == of_step(by_f1));
  CHECK(weights_in(*this / "pruned/export-best") == of_step(by_f1));
  CHECK(json::parse(succeeds("eval" + pruned + "--best").out)["step"] == by_f1);
}

TEST_CASE_FIXTURE(Workspace, "validation at step 0 shows a run that made the model worse") {
  const std::string run =
      "run exp.toml run.dir=worse optimizer.lr=30 validation.at_start=true" + kValidation;
  const Outcome outcome = succeeds(run);
  CHECK(outcome.mentions("no validation was better than that of the initial weights") == 1);
  CHECK(metrics(*this / "worse", "val_loss")[0]["val_loss"] == val_loss(*this, ""));
  CHECK(metrics(*this / "worse")[2]["loss"] == metrics(train("optimizer.lr=30"))[2]["loss"]);
  CHECK(succeeds("export worse out --best").mentions("step 0 was better, but has no checkpoint") ==
        1);
}

TEST_CASE_FIXTURE(Workspace,
                  "early stopping ends at the same step on any layout, and when resumed") {
  const std::vector<json> lines = metrics(train(kErratic), "val_loss");
  size_t end = 1;
  while (end < 12 && end - best_step({lines.begin(), lines.begin() + static_cast<int>(end) + 1},
                                     "val_loss", 1) <
                         2)
    ++end;
  REQUIRE(end < 12);
  const std::string patient =
      kErratic + "train.early_stopping_patience=2 checkpoint.weights_only=true ";
  CHECK(metrics(train(patient + "--nproc 2 --strategy fsdp")).size() == end);

  const std::string run = "run exp.toml run.dir=run" + patient;
  succeeds(run + "checkpoint.weights_only=false train.steps=" + std::to_string(end - 1));
  for (int launch = 0; launch < 2; ++launch) {
    CHECK(succeeds(run).mentions("the run ends early, at step " + std::to_string(end)) == 1);
    CHECK(metrics(*this / "run").size() == end);
  }
  succeeds(run + "train.early_stopping_patience=99");
  CHECK(metrics(*this / "run", "val_loss") == lines);
  CHECK(metrics(train(patient + "train.early_stopping_threshold=100")).size() == 2);
}

TEST_CASE_FIXTURE(Workspace, "a record that a kill has lost is written when the run resumes") {
  const std::string run = "run exp.toml run.dir=run" + kValidation;
  succeeds(run);
  fs::remove(*this / "run/checkpoints/step-3/validation.json");
  refuses("export run out --best", {"--best", "none", "validated"});
  succeeds(run);
  succeeds("export run out --best");
}

TEST_CASE_FIXTURE(Workspace, "settings for the best checkpoint are checked before training") {
  refuses("run exp.toml checkpoint.best_metric=accuracy" + kValidation,
          {"best_metric", "val_perplexity"});
  refuses("run exp.toml checkpoint.best_metric=loss", {"best_metric", "[validation]"});
  refuses("run exp.toml train.early_stopping_patience=1" + kValidation, {"validation.every_steps"});
}

TEST_CASE_FIXTURE(Workspace,
                  "a warm-up that is a share of the run cannot move when the run resumes") {
  const std::string run = "run exp.toml run.dir=run schedule.warmup_ratio=0.5 ";
  succeeds(run);
  refuses(run + "train.steps=20", {"train.steps", "would jump"});
  succeeds(run + "train.steps=5");
}
