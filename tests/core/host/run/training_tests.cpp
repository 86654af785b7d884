#include <cmath>

#include "harness/reference.h"

TEST_CASE_FIXTURE(Workspace, "metrics.jsonl has the documented keys and follows log.every_steps") {
  const fs::path run = train(
      "train.steps=5 log.every_steps=2 data.shuffle=false validation.every_steps=3 "
      "schedule.kind=linear schedule.warmup_steps=1" +
      kValidation);
  std::vector<int> steps;
  for (const json& line : metrics(run)) {
    steps.push_back(line["step"]);
    for (const char* key : {"loss", "grad_norm", "step_seconds", "tflops", "peak_memory_bytes"})
      CHECK(line[key] > 0);
    CHECK(line["samples"] == 5);
    CHECK(line["tokens_per_second"].get<double>() ==
          Approx(line["tokens"].get<double>() / line["step_seconds"].get<double>()));
  }
  CHECK(steps == std::vector{2, 4, 5});
  CHECK(metrics(run)[0]["tokens"] == 17 + 2 + 12 + 30 + 9);  // it spans two epochs
  CHECK(metrics(run)[0]["lr"] == 0.1);
  CHECK(metrics(run)[2]["lr"].get<double>() == Approx(0.025));

  const std::vector<json> validations = metrics(run, "val_loss");
  REQUIRE(validations.size() == 2);
  CHECK(validations[0]["step"] == 3);
  CHECK(validations[1]["val_perplexity"].get<double>() ==
        Approx(std::exp(validations[1]["val_loss"].get<double>())));
  CHECK(read_text(*this / "stderr").find('\033') == std::string::npos);
  CHECK(read_text(run / "logs/rank-0.log").find("step 4/5") != std::string::npos);
}

TEST_CASE_FIXTURE(Workspace, "a value that is not finite is logged as null") {
  CHECK(metrics(train("optimizer.lr=1e30")).back()["loss"].is_null());
}

TEST_CASE_FIXTURE(Workspace,
                  "NaN or Inf on one rank makes all ranks skip the update and then stop") {
  for (const std::string fault : {"nan", "inf"}) {
    const std::string settings =
        "--nproc 2 optimizer.name=adamw train.steps=4 checkpoint.every_steps=1 "
        "strategy.faulty.fault=" +
        fault;
    const fs::path run = train(settings);
    CHECK(read_text(*this / "stderr")
              .find("step 2: the gradient of lm_head.dense.weight is not finite") !=
          std::string::npos);
    for (const char* role : {"weight", "first_moment"}) {
      CHECK((read_checkpoint(run, 3, role) == read_checkpoint(run, 1, role)));
      CHECK((read_checkpoint(run, 4, role) != read_checkpoint(run, 1, role)));
    }
    const Outcome stopped =
        command("run exp.toml train.max_skipped_steps=1 run.dir=" + fault + " " + settings);
    CHECK(stopped.status == 1);
    CHECK(stopped.mentions("step 3: the gradient of lm_head.dense.weight is not finite, and") == 1);
  }
}

TEST_CASE_FIXTURE(Workspace, "a batch with no label gives zero and no NaN") {
  write_samples(*this / "samples.safetensors", {{6, 0}, {3, 0}});
  const json line =
      metrics(train("optimizer.name=adamw optimizer.clip_norm=1 --strategy fsdp --nproc 2")).back();
  CHECK(line["loss"] == 0);
  CHECK(line["grad_norm"] == 0);
}

TEST_CASE_FIXTURE(Workspace, "a fully masked protein gives a finite loss and gradient") {
  write_safetensors(*this / "samples.safetensors",
                    {{"a.input_ids", {{2}, {32, 32}, "I64"}}, {"a.labels", {{2}, {4, 5}, "I64"}}});
  const json line = metrics(train("train.steps=1"))[0];
  CHECK(line["loss"].is_number());
  CHECK(line["grad_norm"].is_number());
}

TEST_CASE_FIXTURE(Workspace, "frozen parameters keep their bits and unused ones only decay") {
  const Reference toy(*this,
                      "model.plugin=toy optimizer.weight_decay=0.5 optimizer.no_decay=head.idle "
                      "model.freeze=style.up.* train.allow_random_frozen=true");
  const Arrays &before = toy.initial_weights(), after = read_checkpoint(toy.run(), 3);
  for (const auto& [name, array] : after) {
    const bool still = name.starts_with("block.1") || name.starts_with("encoder") ||
                       name.starts_with("style.up") || name == "head.idle";
    CHECK_MESSAGE((array == before.at(name)) == still, std::string(name));
  }
  CHECK(after.at("unused").values[7] == Approx(before.at("unused").values[7] * std::pow(0.95, 3)));

  const Arrays moments = read_checkpoint(
      train("model.plugin=toy optimizer.name=adam --strategy fsdp --nproc 2"), 3, "second_moment");
  CHECK(moments.contains("block.0.norm"));
  CHECK_FALSE(moments.contains("block.1.norm"));
}

TEST_CASE_FIXTURE(Workspace, "clipping scales the update and the longest lr_scale pattern wins") {
  const Arrays before = read_checkpoint(train("train.steps=0"), 0);
  const auto update_norm = [&](const Arrays& after, const std::string& prefix) {
    double sum = 0;
    for (const auto& [name, array] : after) {
      for (size_t i = 0; name.starts_with(prefix) && i < array.values.size(); ++i) {
        sum += std::pow(array.values[i] - before.at(name).values[i], 2);
      }
    }
    return std::sqrt(sum);
  };
  const fs::path plain = train("train.steps=1"),
                 clipped = train("train.steps=1 optimizer.clip_norm=0.5");
  const Arrays unscaled = read_checkpoint(plain, 1);
  CHECK(update_norm(unscaled, "") ==
        Approx(0.1 * metrics(clipped)[0]["grad_norm"].get<double>()).epsilon(1e-4));
  CHECK(update_norm(read_checkpoint(clipped, 1), "") == Approx(0.1 * 0.5).epsilon(1e-4));

  const Arrays scaled =
      read_checkpoint(train("train.steps=1 optimizer.lr_scale.lm_head.bias=3 "
                            "optimizer.lr_scale.lm*=0 train.allow_random_frozen=true"),
                      1);
  CHECK(update_norm(scaled, "lm_head.bias") == Approx(3 * update_norm(unscaled, "lm_head.bias")));
  CHECK(update_norm(scaled, "lm_head.dense") == 0);
  CHECK(update_norm(scaled, "esm") == update_norm(unscaled, "esm"));
}

TEST_CASE_FIXTURE(Workspace, "the tiny model learns real proteins") {
  const fs::path run = train("data.plugin=proteins data.path=" + source_dir() +
                             "/data/uniprot-2k.fasta.gz data.max_length=128 "
                             "data.validation_fraction=0.05 optimizer.name=adamw optimizer.lr=0.01 "
                             "train.steps=60 train.batch_samples=8");
  CHECK(metrics(run)[0]["loss"] > 3.4);
  CHECK(metrics(run, "val_loss").back()["val_loss"] < 2.95);  // uniform guessing gives 3.50
}

TEST_CASE_FIXTURE(Workspace, "the presets have the published numbers of parameters") {
  write("preset.toml",
        "[model]\nplugin = 'esm2'\n[data]\nplugin = 'synthetic'\n[train]\nsteps = "
        "0\n[checkpoint]\nenabled = false\n");
  CHECK(
      succeeds("run preset.toml run.device=cpu model.preset=8M").mentions(" 7,512,353 trainable") ==
      1);
  CHECK(succeeds("run preset.toml run.device=cpu model.preset=35M")
            .mentions(" 33,501,153 trainable") == 1);
}
