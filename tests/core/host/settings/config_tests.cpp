#include <format>

#include "harness/tensor_files.h"

TEST_CASE_FIXTURE(Workspace, "a misspelt key is refused once with its line and the nearest name") {
  const std::vector<std::array<std::string, 3>> cases = {
      {"run", "sead", "seed"},
      {"model", "hiden_size", "hidden_size"},
      {"data", "shufle", "shuffle"},
      {"validation", "every_step", "every_steps"},
      {"train", "batch_size", "batch_samples"},
      {"optimizer", "weightdecay", "weight_decay"},
      {"schedule", "warmup", "warmup_steps"},
      {"precision", "computes", "compute"},
      {"strategy.fsdp", "reshard", "reshard_after_forward"},
      {"checkpoint", "keeps", "keep"},
      {"log", "every", "every_steps"}};
  for (const auto& [section, typed, meant] : cases) {
    write("bad.toml", std::format("extends = 'exp.toml'\n[{}]\n{} = 1\n", section, typed));
    refuses("run bad.toml --nproc 2",
            {std::format("bad.toml:3: {}.{}", section, typed), std::format("mean \"{}\"", meant)});
  }
  write("bad.toml", "extends = 'exp.toml'\n\n[optimiser]\n");
  refuses("run bad.toml", {"bad.toml:3", "mean \"optimizer\""});
  CHECK_FALSE(fs::exists(*this / "runs"));
}

TEST_CASE_FIXTURE(Workspace, "wrong types and impossible values are refused before any work") {
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {"train.steps=ten", {"command line: train.steps", "\"ten\"", "an integer"}},
      {"train.batch_samples=0", {"train.batch_samples", "at least 1"}},
      {"optimizer.lr=nan", {"optimizer.lr", "a number"}},
      {"optimizer.betas=[0.9]", {"optimizer.betas", "two numbers"}},
      {"optimizer.name=adamv", {"mean \"adam"}},
      {"optimizer.no_decay=[*.biass]", {"optimizer.no_decay", "matches no parameter"}},
      {"optimizer.lr_scale.lm_head=2", {"optimizer.lr_scale", "lm_head.bias"}},
      {"model.freeze=* train.allow_random_frozen=true", {"model.freeze", "nothing to train"}},
      {"model.hidden_size=25", {"exp.toml:9: model.num_attention_heads", "multiple of 12"}},
      {"model.attention_probs_dropout_prob=0.1", {"attention_probs_dropout_prob", "at most 0"}},
      {"model.from=nowhere", {"model.from", "nowhere does not exist"}},
      {"schedule.kind=linear schedule.warmup_steps=5 schedule.end_step=2",
       {"schedule.end_step", "warmup_steps"}},
      {"train.batch_tokens=40 train.steps=1 data.shuffle=false",
       {"train.batch_tokens", "41 tokens"}},
      {"data.sample=64 data.plugin=synthetic", {"data.sample", "mean \"samples\""}},
      {"data.path=none-*.safetensors", {"data.path", "matches no file"}},
      {"data.validation_fraction=0.99", {"data.validation_fraction", "none to train on"}},
      {"data.validation_fraction=0.2 validation.path=other", {"separate data"}},
      {"precision.compute=tf32", {"precision.compute", "GPU"}},
      {"steps=3", {"SECTION.KEY=VALUE"}}};
  for (const auto& [overrides, parts] : cases) {
    refuses("run exp.toml --nproc 2 --strategy fsdp " + overrides, parts);
    CHECK_FALSE(fs::exists(*this / "runs/exp/checkpoints"));
  }
  refuses("run exp.toml --nproc 2", {"2 ranks", "no strategy uses them"});
  refuses("run exp.toml --nproc 3 --strategy fsdp=2", {"fsdp=2", "3 ranks", "--nproc 2"});
}

TEST_CASE_FIXTURE(Workspace, "a config file that cannot be used names itself") {
  refuses("run absent.toml", {"absent.toml", "No such file"});
  write("bad.toml", "[train]\nsteps = = 3\n");
  refuses("run bad.toml", {"bad.toml:2"});
  write("bad.toml", "extends = 'loop.toml'\n");
  write("loop.toml", "extends = 'bad.toml'\n");
  refuses("run bad.toml", {"loop.toml:1", "extending itself"});
  write("bad.toml", "extends = 'exp.toml'\n[train]\nsteps = 1\nepochs = 1\n");
  refuses("run bad.toml", {"bad.toml:3", "alternative to epochs"});
  write("bad.toml", std::string("\xFF\xFE[\0r\0", 6));
  refuses("run bad.toml", {"bad.toml", "UTF-16"});
}

TEST_CASE_FIXTURE(Workspace, "files extend each other and paths follow the file that names them") {
  write("sub/child.toml",
        "\xEF\xBB\xBF"
        "extends = '../exp.toml'\r\n[train]\r\nepochs = 2\r\n[optimizer]\r\nlr = 1\r\n");
  succeeds("run sub/child.toml run.dir=007 train.batch_samples=4");
  const std::vector<json> lines = metrics(*this / "007");
  CHECK(lines.size() == 5);  // 18 samples, in batches of 4
  CHECK(lines[0]["lr"] == 1);

  succeeds("run sub/child.toml train.steps=1");
  CHECK(metrics(*this / "runs/child").size() == 1);
}

TEST_CASE_FIXTURE(Workspace, "a path that starts with a tilde is in the home folder") {
  setenv("HOME", (*this / "home").c_str(), 1);
  succeeds("run exp.toml run.dir=~/mine");
  CHECK(fs::exists(*this / "home/mine/metrics.jsonl"));
}

TEST_CASE_FIXTURE(Workspace, "the resolved config repeats the run") {
  const fs::path first = train(
      R"(--strategy fsdp=2 --nproc 2 'optimizer.lr_scale={"lm_head.*"=0.5}' model.freeze=[*.key.*,lm_head.bias] )"
      "data.validation_fraction=0.3 train.batch_tokens=70 run.seed=5 "
      "train.allow_random_frozen=true");
  succeeds("run " + (first / "config.toml").string() + " --nproc 2 run.dir=again");
  CHECK(read_checkpoint(*this / "again", 3) == read_checkpoint(first, 3));
  CHECK(metrics(*this / "again", "val_loss") == metrics(first, "val_loss"));
}

TEST_CASE_FIXTURE(Workspace, "mistakes that newcomers make get the right advice") {
  refuses("run exp.toml optimizer.learning_rate=1", {"Did you mean \"lr\"?"});
  for (const auto& [arguments, advice] :
       {std::pair("train exp.toml", "The commands are: run, eval"),
        {"run exp.toml --lr 1", "SECTION.KEY=VALUE"}}) {
    const Outcome outcome = command(arguments);
    CHECK(outcome.status == 2);
    CHECK(outcome.mentions(advice) == 1);
  }
  write("earlier/config.toml", "");
  refuses("eval earlier", {"earlier/config.toml"});
  refuses("export earlier/config.toml out", {"it is a file"});
}

TEST_CASE_FIXTURE(Workspace, "--strategy replaces the file's strategies and keeps their options") {
  write("two.toml",
        "extends = 'exp.toml'\n[strategy.fsdp]\nprefetch = false\n[strategy.replicas]\n");
  succeeds("run two.toml run.dir=a --strategy fsdp=1");
  const std::string resolved = read_text(*this / "a/config.toml");
  CHECK(resolved.find("prefetch = false") != std::string::npos);
  CHECK(resolved.find("size = 1\n") != std::string::npos);
  CHECK(resolved.find("replicas") == std::string::npos);
  succeeds("run two.toml run.dir=b --strategy none");
  CHECK(read_text(*this / "b/config.toml").find("[strategy") == std::string::npos);
}
