// Any layout, same run: ranks, micro-batches and threads under fsdp.
#include <set>

#include "harness/reference.h"

namespace {

const std::string kUniprot = "data.plugin=proteins data.path=" + source_dir() +
                             "/data/uniprot-2k.fasta.gz data.max_length=150 data.random_crop=true";

void check_fsdp_layouts(const Reference& reference) {
  for (const char* layout :
       {"--strategy fsdp", "--strategy fsdp --nproc 2", "--strategy fsdp --nproc 3",
        "train.micro_batch_samples=1", "train.micro_batch_tokens=150",
        "--strategy fsdp train.micro_batch_samples=2",
        "--strategy fsdp --nproc 2 train.micro_batch_samples=1",
        "--strategy fsdp --nproc 3 train.micro_batch_samples=1 data.workers=1"}) {
    reference.check(layout);
  }
}

}  // namespace

TEST_CASE_FIXTURE(Workspace,
                  "esm2 on shuffled and masked proteins is the same on any fsdp layout") {
  check_fsdp_layouts(Reference(*this, kUniprot));
}

TEST_CASE_FIXTURE(Workspace,
                  "dropout and tied or frozen or unused parameters are the same under fsdp") {
  check_fsdp_layouts(Reference(*this, "model.plugin=toy"));
}

TEST_CASE_FIXTURE(Workspace,
                  "the comparison notices another seed and a learning rate that is off by 1%") {
  const Reference reference(*this, "");
  CHECK(reference.difference("run.seed=1") == "step 1: tokens");
  CHECK(reference.difference("optimizer.lr_scale.lm_head.bias=1.01") == "step 1: lm_head.bias");
}

TEST_CASE_FIXTURE(Workspace, "the comparison notices NaN in a weight and in a loss") {
  const Reference reference(*this, "");
  const fs::path other = *this / "other";
  fs::copy(reference.run(), other, fs::copy_options::recursive);
  REQUIRE(reference.difference_of(other) == "");
  // Both runs get an infinite weight, so that their difference is NaN.
  for (const fs::path& run : {reference.run(), other}) {
    const fs::path file = run / "checkpoints/step-3/rank-00000.safetensors";
    Arrays pieces = read_safetensors(file);
    pieces.at("weight/lm_head.bias@0").values[1] = INFINITY;
    write_safetensors(file, pieces);
  }
  CHECK(reference.difference_of(other) == "step 3: lm_head.bias");

  std::string lines;
  for (json line : metrics(other)) {
    line["loss"] = nullptr;
    lines += line.dump() + "\n";
  }
  write(other / "metrics.jsonl", lines);
  CHECK(reference.difference_of(other) == "step 1: loss");
}

TEST_CASE_FIXTURE(Workspace, "fsdp's options and the kernel choice change no result") {
  for (const char* model : {"", "model.plugin=toy"}) {
    const Reference reference(*this, model);
    for (const char* option :
         {"reshard_after_forward=always", "reshard_after_forward=never", "prefetch=false"}) {
      reference.check(std::string("--nproc 2 train.micro_batch_samples=2 strategy.fsdp.") + option);
    }
    reference.check("run.fused_kernels=false");
    reference.check(
        "run.fused_kernels=false --strategy fsdp --nproc 3 train.micro_batch_samples=1");
    reference.check("run.threads=3");
  }
}

TEST_CASE_FIXTURE(Workspace, "fewer samples than ranks and batches by tokens match one rank") {
  Reference(*this, "train.batch_samples=2").check("--strategy fsdp --nproc 3");
  const Reference by_tokens(*this, "train.batch_tokens=60");
  by_tokens.check("--strategy fsdp --nproc 2 train.micro_batch_tokens=41");
  for (const json& line : metrics(by_tokens.run())) CHECK(line["tokens"] <= 60);
}

TEST_CASE_FIXTURE(Workspace,
                  "the host sums gradients for a strategy in C that only claims an axis") {
  const Reference reference(*this, "model.plugin=toy optimizer.clip_norm=0.05");
  reference.check("--strategy replicas --nproc 3");
  reference.check("--strategy replicas,fsdp=2 --nproc 4");
}

TEST_CASE_FIXTURE(Workspace, "a plugin's own kernel gives what the same operators give") {
  Reference(*this, "model.plugin=toy model.custom_kernel=false").check("model.custom_kernel=true");
}

TEST_CASE_FIXTURE(Workspace, "initial weights are bit-equal on any number of ranks") {
  const Arrays one = read_checkpoint(train("train.steps=0"), 0);
  for (const std::string layout : {"fsdp --nproc 3", "fsdp,tp=2,pp=2 --nproc 8"}) {
    CHECK(read_checkpoint(train("train.steps=0 --strategy " + layout), 0) == one);
  }
  CHECK(read_checkpoint(train("train.steps=0 run.seed=1"), 0) != one);
  CHECK(one.at("lm_head.dense.weight") != one.at("esm.encoder.layer.0.attention.self.key.weight"));
  const std::vector<double>& table = one.at("esm.embeddings.word_embeddings.weight").values;
  CHECK(std::ranges::count(table, 0) == 24);  // the padding row
  CHECK(table[24] == 0);

  const Arrays probe = read_checkpoint(train("train.steps=0 model.plugin=probe"), 0);
  CHECK(probe.at("copy") == probe.at("split"));
}

TEST_CASE_FIXTURE(
    Workspace, "masks and random numbers are bit-equal across layouts and differ between samples") {
  std::vector<json> one = recorded(kUniprot),
                    three = recorded(kUniprot + " --strategy fsdp --nproc 3");
  std::sort(one.begin(), one.end());
  std::sort(three.begin(), three.end());
  CHECK(one == three);
  // Here all four ranks see each sample.
  std::vector<json> split = recorded(kUniprot + " --strategy cp=2,tp=2 --nproc 4");
  std::sort(split.begin(), split.end());
  split.erase(std::unique(split.begin(), split.end()), split.end());
  CHECK(one == split);
  std::set<double> random_numbers;
  for (const json& sample : one) random_numbers.insert(sample["draw"].get<double>());
  CHECK(random_numbers.size() == 15);
}

TEST_CASE_FIXTURE(Workspace, "validation counts each sample once on any layout") {
  for (const int count : {7, 2}) {
    const std::string settings = "eval exp.toml validation.max_samples=" + std::to_string(count);
    const json one = json::parse(succeeds(settings).out);
    const json three = json::parse(
        succeeds(settings + " --strategy fsdp --nproc 3 train.micro_batch_samples=1").out);
    CHECK(three["val_samples"] == count);
    CHECK(three["val_tokens"] == (count == 7 ? 98 : 32));
    CHECK(three["val_loss"].get<double>() == Approx(one["val_loss"].get<double>()).epsilon(1e-5));
  }
}
