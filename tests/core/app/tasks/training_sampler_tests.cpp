// Samples during training.
#include "harness/gpt.h"
#include "harness/tensor_files.h"

namespace {

const std::string kSampling =
    " sample.classes=[1,3,10] sample.batch_samples=1 sample.save_logits=true ";

std::map<std::string, std::string> samples_in(const fs::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.path().has_extension()) files[entry.path().filename()] = read_text(entry);
  }
  return files;
}

}  // namespace

TEST_CASE_FIXTURE(Gpt, "samples during training are those of each checkpoint, and change nothing") {
  for (const std::string layout :
       {"", "precision.compute=bf16", "--nproc 2 --strategy ddp",
        "--nproc 4 --strategy fsdp,tp=2 train.recompute=full", "--nproc 4 --strategy cp=2,pp=2",
        "--nproc 2 --strategy fsdp strategy.fsdp.offload=true"}) {
    INFO(layout);
    const std::string settings =
        "optimizer.lr=1 checkpoint.every_steps=2 run.threads=1 " + layout + kSampling;
    const fs::path plain = train(settings), run = train(settings + "sample.every_steps=2");
    CHECK((read_checkpoint(run, 3) == read_checkpoint(plain, 3)));
    CHECK(std::distance(fs::directory_iterator(run / "samples"), {}) == 2);
    for (const std::string step : {"step-2", "step-3"}) {
      const auto expected =
          sampled(settings + "model.from=" + (plain / "checkpoints" / step).string());
      CHECK(expected.size() > 6);
      CHECK((samples_in(run / "samples" / step) == expected));
    }
  }
}

TEST_CASE_FIXTURE(
    Gpt, "sampling is checked at the start, repeated after a kill, and cannot stop a run") {
  const std::string run =
      "run exp.toml run.dir=run sample.every_steps=1 --nproc 2 --strategy fsdp" + kSampling;
  refuses(run + "sample.classes=[11]", {"sample.classes", "expected 0 to 10"});
  CHECK_FALSE(fs::exists(*this / "run/metrics.jsonl"));

  write("run/samples/step-2", "a file in the folder's place");
  CHECK(succeeds(run + "sample.at_start=true").mentions("cannot sample step 2") == 1);
  CHECK(fs::exists(*this / "run/samples/step-0/grid.png"));
  CHECK(succeeds(run).mentions("generated") == 0);
  const auto last = samples_in(*this / "run/samples/step-3");
  fs::remove(*this / "run/samples/step-3/.finished");
  fs::remove(*this / "run/samples/step-3/grid.png");
  succeeds(run);
  CHECK((samples_in(*this / "run/samples/step-3") == last));
}
