#include <cmath>
#include <set>

#include "harness/commands.h"
#include "harness/gpt.h"
#include "harness/tensor_files.h"

TEST_CASE_FIXTURE(Gpt, "gpt_c2i passes verify under every strategy, with all dropouts") {
  const std::string from = trained();
  verify_everywhere(*this, kVerifyGpt, from);
  succeeds("verify exp.toml " + from + "--nproc 4 --strategy fsdp,tp=2 train.batch_samples=1");
}

TEST_CASE_FIXTURE(Gpt, "each of gpt_c2i's dropouts acts in training, and none in validation") {
  const std::vector<std::string> keys = {"token_dropout_p", "resid_dropout_p", "ffn_dropout_p",
                                         "class_dropout_prob", "drop_path_rate"};
  std::string off = trained() + "train.steps=1 optimizer.lr=0 validation.path=ten_crop ";
  for (const std::string& key : keys) off += "model." + key + "=0 ";
  const fs::path plain = train(off);
  for (const std::string& key : keys) {
    const fs::path run = train(off + ("model." + key + "=0.6"));
    CHECK_MESSAGE(metrics(run)[0]["loss"] != metrics(plain)[0]["loss"], key);
    CHECK(metrics(run, "val_loss")[0]["val_loss"] == metrics(plain, "val_loss")[0]["val_loss"]);
  }
}

TEST_CASE_FIXTURE(Gpt,
                  "a new gpt_c2i starts at the log of its vocabulary, and only its head learns") {
  const fs::path run = train("train.steps=1 checkpoint.at_start=true");
  CHECK(metrics(run)[0]["loss"].get<double>() == Approx(std::log(19)));
  const Arrays before = read_checkpoint(run, 0);
  for (const auto& [name, weight] : read_checkpoint(run, 1))
    CHECK_MESSAGE((weight == before.at(name)) == (name != "output.weight"), name);
}

TEST_CASE_FIXTURE(Gpt, "samples depend on the seed, and not on ranks or batches") {
  const std::string settings = trained() + "sample.classes=[3,10] sample.per_class=3 ";
  const auto one_rank = sampled(settings);
  CHECK(one_rank.size() == 13);
  CHECK(one_rank.at("000003-class10.npy") != one_rank.at("000004-class10.npy"));
  CHECK((sampled(settings + "--nproc 2 sample.batch_samples=1") == one_rank));
  CHECK((sampled(settings + "run.seed=1") != one_rank));
  write("drawn/mine.png", "kept");
  CHECK(sampled(settings + "sample.per_class=1").size() == 6);
}

TEST_CASE_FIXTURE(Gpt, "sampling refuses what it cannot do") {
  refuses("sample exp.toml --out drawn", {"has no checkpoint"});
  refuses("sample exp.toml --out drawn sample.classes=11", {"sample.classes", "got 11"});
  refuses("sample exp.toml --out drawn model.class_dropout_prob=0",
          {"sample.cfg_scale", "null class"});
  refuses("sample exp.toml --out exp.toml", {"expected a folder"});
  refuses("sample exp.toml --out drawn --ema " + trained(), {"--ema needs a checkpoint"});
  refuses("prepare exp.toml --out made", {"prepare.path"});
  refuses("prepare exp.toml --out made prepare.path=ten_crop", {"has no JPEG"});
  refuses("run exp.toml model.attn_dropout_p=0.1", {"attn_dropout_p"});
  refuses("run exp.toml model.block_size=10", {"expected a square"});
  refuses("run exp.toml model.n_head=16", {"multiple of 4"});
  CHECK_FALSE(fs::exists(*this / "drawn"));
}

TEST_CASE_FIXTURE(Gpt,
                  "image_codes takes files in numeric order, and samples views and crop sets") {
  const std::string frozen =
      trained() +
      "data.shuffle=false optimizer.lr=0 model.token_dropout_p=0 model.resid_dropout_p=0 "
      "model.ffn_dropout_p=0 model.class_dropout_prob=0 model.drop_path_rate=0 "
      "train.batch_samples=1 ";
  const auto losses = [&](const std::string& arguments) {
    std::vector<double> found;
    for (const json& line : metrics(train(frozen + arguments))) found.push_back(line["loss"]);
    return found;
  };
  const auto distinct = [&](const std::string& arguments) {
    const std::vector<double> all = losses("data.samples=1 train.steps=40 " + arguments);
    return std::set(all.begin(), all.end()).size();
  };
  CHECK(distinct("") == 2);
  write(file("codes", 0, "ten_crop_105"), npy("(9,)", std::vector<int64_t>(9, 4)));
  write(file("labels", 0, "ten_crop_105"), npy("()", {0}));
  CHECK(distinct("") == 3);
  CHECK(distinct("data.second_path=none") == 2);
  refuses("run exp.toml", {"ten_crop_105/imagenet48_codes/1.npy is missing", "10 of 11"});

  fs::remove_all(*this / "ten_crop_105");
  const std::vector<double> before = losses("train.steps=11");
  write(file("labels", 10), npy("(1,)", {0}));
  write("ten_crop/imagenet48_codes/._0.npy", "from macOS");
  const std::vector<double> after = losses("train.steps=11");
  CHECK(std::ranges::mismatch(before, after).in1 - before.begin() == 10);
}

TEST_CASE_FIXTURE(Gpt, "a bad code file is named, with the value") {
  const std::vector<int64_t> ones(9, 1);
  const auto check = [&](const std::string& path, const std::string& contents,
                         const std::string& part) {
    const std::string sound = read_text(*this / path);
    write(path, contents);
    refuses("run exp.toml checkpoint.enabled=false", {path, part});
    fs::remove_all(*this / "runs");
    write(path, sound);
  };
  check(file("codes", 7), npy("(1, 1, 9)", std::vector<int64_t>(9, 19)), "19");
  check(file("codes", 7), npy("(1, 1, 9)", std::vector<int64_t>(9, -2)), "-2");
  check(file("codes", 7), npy("(1, 3, 3)", ones), "(1, 3, 3)");
  check(file("codes", 7), npy("(1, 2, 9)", ones), "truncated");
  check(file("codes", 7), "", "truncated");
  check(file("codes", 7), npy("(9,)", ones, "<f8"), "<f8");
  check(file("codes", 7), npy("(99999999999, 9)", ones), "shape");
  check(file("codes", 7), "1, 2, 3, 4, 5", "numpy.save");
  check(file("labels", 7), npy("(1,)", {11}), "11");
  check(file("labels", 7), npy("(2,)", {1, 1}), "[2]");
  fs::remove(*this / file("labels", 7));
  refuses("run exp.toml", {file("labels", 7), "is missing"});
  refuses("run exp.toml data.path=ten_crop/imagenet48_codes",
          {"data.path", "name the folder that holds one"});
  write("ten_crop/imagenet96_codes/0.npy", "");
  refuses("run exp.toml", {"data.image_size", "imagenet96_codes"});
}

TEST_CASE_FIXTURE(Gpt, "LlamaGen's recipes run") {
  for (const std::string mode : {"fsdp", "sdp", "hsdp"}) {
    succeeds("run " + source_dir() + "/configs/llamagen/" + mode +
             ".toml --nproc 2 run.device=cpu run.dir=" + mode +
             " data.path=ten_crop model.image_size=48 model.dim=24 model.n_head=2 model.n_layer=1 "
             "train.steps=2 train.batch_samples=4");
    CHECK(metrics(*this / mode)[0]["loss"].get<double>() == Approx(std::log(16384)));
  }
}
