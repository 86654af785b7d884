// The data workers and the checkpoint writer, all busy at once. tools/sanitize.sh runs these too.
#include "harness/workspace.h"

namespace {

class Busy : public Workspace {
 public:
  void check_equals_calm(const std::string& config, const std::string& settings) const {
    const std::string command = "run " + config + " " + settings +
                                " run.device=cpu run.threads=1 train.steps=4 log.every_steps=1 "
                                "train.batch_samples=4 schedule.warmup_steps=0 ";
    succeeds(command + "run.dir=calm data.workers=1 checkpoint.async=false");
    succeeds(command +
             "run.dir=busy data.workers=4 checkpoint.every_steps=1 checkpoint.keep=2 "
             "checkpoint.export=true");
    CHECK(checksums("busy", 4) == checksums("calm", 4));
    CHECK(checksums("busy", 3) != checksums("calm", 4));
  }

 private:
  // Returns the checksum of each rank's header, which holds the checksums of its tensors.
  json checksums(const std::string& run, int step) const {
    const fs::path folder = *this / run / "checkpoints" / ("step-" + std::to_string(step));
    return json::parse(read_text(folder / "manifest.json")).at("rank_files");
  }
};

}  // namespace

TEST_CASE_FIXTURE(Busy, "threads change no bit: tensors, on two ranks") {
  check_equals_calm("exp.toml", "--nproc 2 --strategy fsdp validation.every_steps=1" + kValidation);
}

TEST_CASE_FIXTURE(Busy, "threads change no bit: proteins") {
  check_equals_calm("exp.toml", "data.plugin=proteins data.max_length=32 data.path=" +
                                    source_dir() + "/data/uniprot-2k.fasta.gz");
}

TEST_CASE_FIXTURE(Busy, "threads change no bit: conversations") {
  check_equals_calm(source_dir() + "/configs/vlm/tiny.toml", "");
}

TEST_CASE_FIXTURE(Busy, "threads change no bit: image pairs") {
  check_equals_calm(source_dir() + "/configs/circles/base.toml", "");
}
