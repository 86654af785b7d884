// A different experiment never continues an old one, and a refused one leaves no trace.
#include "harness/resumable.h"

namespace {

const std::string kFasta = "data.plugin=proteins data.path=a.fasta ";

std::string fasta(int count, const std::string& residues = "MKVLE") {
  std::string text;
  for (int i = 0; i < count; ++i) text += ">p\n" + residues + std::string(i % 7, 'W') + "\n";
  return text;
}

std::map<fs::path, std::string> snapshot_of(const fs::path& folder) {
  std::map<fs::path, std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(folder))
    files[entry.path()] = entry.is_regular_file() ? read_text(entry.path()) : "";
  return files;
}

}  // namespace

TEST_CASE_FIXTURE(Resumable, "changed settings are listed and refused, also on a finished run") {
  succeeds(run_six);
  const auto before = snapshot_of(run);
  const std::string changed = run_six + "optimizer.lr=0.2 run.seed=4 precision.compute=bf16 ";
  refuses(changed + "--nproc 2 --strategy fsdp",
          {"optimizer.lr was 0.01, and is now 0.2", "run.seed was 0, and is now 4",
           "precision.compute was fp32, and is now bf16", "another run.dir",
           "checkpoint.allow_changes=[precision.compute,optimizer.lr,run.seed]"});
  refuses(changed + "train.steps=8 'checkpoint.allow_changes=[optimizer.*,run.seed]'",
          {"experiment:\n  precision.compute was fp32, and is now bf16\n  To start"});
  refuses(run_six + "train.steps=2", {"step 6 is already trained"});
  refuses(run_six + "checkpoint.allow_changes=optimizer.rate", {"matches no setting"});
  CHECK((snapshot_of(run) == before));

  // Naming the dtype that "auto" resolved to is not a change.
  const Outcome allowed = succeeds(run_six +
                                   "train.steps=7 schedule.end_lr=0.002 precision.compute=fp32 "
                                   "checkpoint.allow_changes=schedule.end_lr");
  CHECK(allowed.mentions("schedule.end_lr was 0.0, and is now 0.002") == 1);
  CHECK(metrics(run).back()["lr"] == 0.002);
}

TEST_CASE_FIXTURE(Resumable, "a longer run may not move the end of its schedule unasked") {
  const std::string command = "run exp.toml schedule.kind=linear ";
  succeeds(command);
  refuses(command + "train.steps=5", {"from step 3 to 5", "schedule.end_step=3 keeps it"});
  succeeds(command + "train.steps=5 schedule.end_step=3");
  CHECK(metrics(run).back()["lr"] == 0);
}

TEST_CASE_FIXTURE(Resumable, "data may move and be touched, but not change") {
  write("a.fasta", fasta(200));
  const std::string command = "run exp.toml " + kFasta;
  succeeds(command);
  write("moved/b.fasta", fasta(200));
  fs::remove(*this / "a.fasta");
  const std::string moved = command + "data.path=moved/b.fasta ";
  CHECK(succeeds(moved + "train.steps=4").mentions("resuming after step 3") == 1);

  std::string edited = fasta(200);
  edited[edited.find("MKV", edited.size() / 2)] = 'A';
  write("moved/b.fasta", edited);
  refuses(moved + "train.steps=5", {"data.path: the data's samples", "allow_changes=[data.path]"});
  succeeds(moved + "train.steps=5 checkpoint.allow_changes=data.path");
}

TEST_CASE_FIXTURE(Resumable, "a change shows also in a dataset that offers no hash") {
  const std::string command = "run exp.toml data.plugin=blocks model.plugin=probe ";
  succeeds(command);
  CHECK(succeeds(command).mentions("already finished") == 1);
  const auto manifest = json::parse(read_text(run / "checkpoints/step-3/manifest.json"));
  CHECK(manifest["data"]["data"]["contents"].contains("some_samples"));
  CHECK(start(command, "BLOCKS_FIRST_TOKEN=3").finish().mentions("samples, their order") == 1);
}

TEST_CASE_FIXTURE(Resumable, "the starting weights and their config may move, but not change") {
  for (const char* seed : {"1", "2"}) {
    const fs::path origin = train(std::string("train.steps=0 run.seed=") + seed);
    succeeds("export " + origin.string() + " base-" + seed);
  }
  succeeds("run exp.toml model.from=base-1");
  refuses("run exp.toml model.from=base-2",
          {"model.from: the model now starts from other weights"});
  refuses("run exp.toml model.from=./mistyped", {"mistyped does not exist"});
  fs::rename(*this / "base-1", *this / "moved");
  succeeds("run exp.toml model.from=moved train.steps=4");

  json config = json::parse(read_text(*this / "moved/config.json"));
  config["layer_norm_eps"] = 0.5;
  write("moved/config.json", config.dump());
  refuses("run exp.toml model.from=moved train.steps=5", {"the model's config.json has changed"});
}

TEST_CASE_FIXTURE(Workspace, "a run of 0.1 is not continued with other settings or other files") {
  const fs::path release = source_dir() + "/tests/released/0.1";
  fs::copy(release / "run", *this / "run", fs::copy_options::recursive);
  fs::copy(release / "proteins.fasta", *this / "proteins.fasta");
  const std::string command =
      "run run/config.toml run.dir=run data.path=proteins.fasta --strategy none ";
  refuses(command + "optimizer.lr=0.5", {"optimizer.lr was 0.01"});
  write("other.fasta", fasta(20));
  refuses(command + "data.path=other.fasta", {"had 9 samples, and now has 20"});
  succeeds(command + "train.steps=7");
  CHECK(read_text(*this / "run/config-1.toml") == read_text(release / "run/config.toml"));
}

TEST_CASE_FIXTURE(Resumable, "a refused config leaves no folder") {
  write("a.fasta", fasta(4));
  succeeds("run exp.toml run.dir=other train.steps=0");
  for (const char* mistake :
       {"checkpoint.resume=absent", "validation.every_steps=1", "schedule.end_lr=0.01",
        "model.from=other/checkpoints/step-0 model.num_hidden_layers=1 --nproc 2 --strategy fsdp",
        "model.vocab_size=8 model.mask_token_id=7", "checkpoint.dir=other/checkpoints"}) {
    refuses(std::string("run exp.toml ") + mistake, {});
    CHECK_MESSAGE(!fs::exists(run), mistake);
  }
}

TEST_CASE_FIXTURE(Resumable, "a user's own config.toml is never overwritten") {
  const std::string mine = "# My notes.\nextends = \"../exp.toml\"\n";
  write("mine/config.toml", mine);
  refuses("run mine/config.toml run.dir=mine", {"mine/config.toml was not written by a run"});
  CHECK(snapshot_of(*this / "mine").size() == 1);
  CHECK(read_text(*this / "mine/config.toml") == mine);

  succeeds("run exp.toml");
  succeeds("run exp.toml train.steps=4");
  const std::string edited =
      read_text(run / "config.toml") + "# Then I lowered the learning rate.\n";
  write(run / "config.toml", edited);
  succeeds("run runs/exp/config.toml train.steps=5");
  CHECK(read_text(run / "config-1.toml") == edited);
  CHECK_FALSE(fs::exists(run / "config-2.toml"));
}

TEST_CASE_FIXTURE(Workspace, "names of any bytes stay text in logs, and config.toml repeats them") {
  const std::string name = "caf\xe9 \x1b[31m\n12:00:00 info: saved";
  write(name + ".fasta", fasta(8));
  const Outcome first = succeeds("run exp.toml data.plugin=proteins 'data.path=" + name +
                                 ".fasta' 'run.dir=" + name + "' 'checkpoint.dir=at " + name + "'");
  for (const std::string& text : {first.err, read_text(*this / name / "logs/rank-0.log"),
                                  read_text(*this / name / "config.toml")}) {
    CHECK_NOTHROW(json(text).dump());  // which takes only UTF-8
    CHECK(text.find('\x1b') == std::string::npos);
    CHECK(text.find("\n12:00:00") == std::string::npos);
  }
  CHECK(first.mentions("caf\\xe9 \\u001b[31m") > 0);
  CHECK(succeeds("run '" + name + "/config.toml' train.steps=4").mentions("after step 3") == 1);
}
