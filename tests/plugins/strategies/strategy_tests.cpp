// Any layout, same run: every strategy, alone and combined, against one rank.
#include <format>
#include <random>

#include "harness/reference.h"

namespace {

// esm2 has dropout here too, and a vocabulary and an MLP width that nothing divides.
void check_on_both_models(const Workspace& workspace, const std::string& settings,
                          const std::vector<std::string>& layouts) {
  for (const auto& [model, its_layouts] :
       cover({"model.plugin=esm2 ", "model.plugin=toy "}, layouts)) {
    const Reference reference(workspace,
                              model + "validation.max_samples=7" + kValidation + settings);
    for (const std::string& layout : its_layouts) reference.check(layout);
  }
}

const std::string kMicroBatches = " train.micro_batch_samples=1";

}  // namespace

TEST_CASE_FIXTURE(Workspace, "ddp and hsdp match one rank") {
  check_on_both_models(
      *this, "",
      {"--strategy ddp --nproc 2", "--strategy ddp" + kMicroBatches,
       "--strategy ddp --nproc 3 strategy.ddp.bucket_mb=0.003" + kMicroBatches,
       "--strategy hsdp --nproc 3", "--strategy hsdp=2 --nproc 4" + kMicroBatches});
}

TEST_CASE_FIXTURE(Workspace, "each megatron_fsdp level matches one rank") {
  std::vector<std::string> layouts;
  for (const std::string level : {"no_shard", "optim", "optim_grads", "optim_grads_params"}) {
    const std::string chosen = "--strategy megatron_fsdp strategy.megatron_fsdp.level=" + level;
    layouts.push_back(chosen + " --nproc 2");
    layouts.push_back(chosen + kMicroBatches);
    layouts.push_back(chosen + " --nproc 3 strategy.megatron_fsdp.bucket_mb=0.003" + kMicroBatches);
  }
  check_on_both_models(*this, "", layouts);
}

TEST_CASE_FIXTURE(Workspace,
                  "megatron_fsdp matches one rank with an outer group and without overlap") {
  const std::string outer = "--strategy megatron_fsdp=2 --nproc 4 strategy.megatron_fsdp.outer=";
  check_on_both_models(*this, "",
                       {outer + "replicate", outer + "shard_optimizer" + kMicroBatches,
                        outer + "shard_optimizer strategy.megatron_fsdp.level=optim",
                        "--nproc 2 strategy.megatron_fsdp.overlap_param_gather=false "
                        "strategy.megatron_fsdp.overlap_grad_reduce=false" +
                            kMicroBatches});
}

TEST_CASE_FIXTURE(Workspace, "tp and cp match one rank") {
  check_on_both_models(
      *this, "",
      {"--strategy tp=1,cp=1,pp=1", "--strategy tp --nproc 2",
       "--strategy tp=3 --nproc 3" + kMicroBatches, "--strategy cp --nproc 2",
       "--strategy cp=3 --nproc 3" + kMicroBatches, "--strategy tp=2,cp=2 --nproc 4",
       "--strategy tp=2,cp=2 --nproc 4 run.fused_kernels=false" + kMicroBatches});
}

TEST_CASE_FIXTURE(Workspace, "pp matches one rank") {
  check_on_both_models(*this, "",
                       {"--strategy pp --nproc 2", "--strategy pp=3 --nproc 3" + kMicroBatches,
                        "--strategy pp=4 --nproc 4 train.micro_batch_samples=2"});
  // A first stage with no backward pass, a frozen stage, and keys that skip stages.
  Reference(*this, "model.plugin=toy")
      .check("--nproc 5 strategy.pp.split_before=[embedding,block.1,block.2,head]" + kMicroBatches);
}

TEST_CASE_FIXTURE(Workspace, "each pipeline schedule matches one rank") {
  const std::string pp = kMicroBatches + " strategy.pp.schedule=";
  check_on_both_models(
      *this, "",
      {"--nproc 2 --strategy pp" + pp + "1f1b strategy.pp.extra_warmup=2",
       "--nproc 2 --strategy pp" + pp + "interleaved run.check_buffers=true",
       "--nproc 4 --strategy fsdp,pp=2" + pp + "interleaved",
       "--nproc 3 --strategy pp" + pp +
           "zero_bubble train.recompute=full strategy.pp.extra_warmup=1",
       "--nproc 4 --strategy megatron_fsdp,pp=2" + pp + "zero_bubble run.check_buffers=true",
       "--nproc 8 --strategy pp=2,cp=2,tp=2" + pp + "zero_bubble"});
  Reference(*this, "model.num_hidden_layers=5 train.batch_samples=7")
      .check("--nproc 3 --strategy pp" + pp + "interleaved");
  refuses("run exp.toml --nproc 2 --strategy pp strategy.pp.chunks=2", {"chunks", "interleaved"});
  refuses("run exp.toml --nproc 3 --strategy pp" + pp + "interleaved",
          {"3 stages of 2 chunks need 6 units", "up to 2"});
}

TEST_CASE_FIXTURE(Workspace, "cp matches one rank however the heads divide") {
  const std::string exchanging = " --strategy cp strategy.cp.method=all_to_all --nproc ";
  // Five key heads divide unevenly. With fewer key heads than ranks, ranks share them.
  Reference(*this, "model.plugin=toy model.kv_heads=5")
      .check(exchanging + "2 run.check_buffers=true run.shared_memory=false");
  const Reference two(*this, "model.plugin=toy model.kv_heads=2");
  two.check(exchanging + "4 train.recompute=selective");
  two.check(exchanging + "2");
  two.check("--strategy cp --nproc 3");
  two.check("--strategy cp --nproc 2 strategy.cp.method=all_gather");
  refuses("run exp.toml model.plugin=toy model.kv_heads=2" + exchanging + "3",
          {"strategy.cp.method", "4 heads", "all_gather"});
}

TEST_CASE_FIXTURE(Workspace, "tp matches one rank with and without overlap") {
  check_on_both_models(*this, "",
                       {"--strategy tp --nproc 2 strategy.tp.overlap=false",
                        "--strategy tp --nproc 3 run.check_buffers=true run.shared_memory=false",
                        "--strategy tp --nproc 2 train.recompute=selective"});
  // The weights of some layers are frozen, and others have no input that trains.
  Reference(*this,
            "model.freeze=[*embeddings*,*.0.attention.L*,*.key.*,*.intermediate.dense.weight] "
            "train.allow_random_frozen=true")
      .check("--strategy tp --nproc 2");
}

TEST_CASE_FIXTURE(Workspace, "sums that start inside a backward pass match one rank") {
  const Reference reference(*this, "model.intermediate_size=3000");
  for (const char* layout : {"cp --nproc 2", "ddp --nproc 3", "ddp,pp=2 --nproc 4"})
    reference.check(std::format("--strategy {} run.check_buffers=true{}", layout, kMicroBatches));
}

TEST_CASE_FIXTURE(Workspace, "fsdp combines with tp and cp and pp") {
  check_on_both_models(
      *this, "optimizer.clip_norm=0.3",
      {"--strategy fsdp,tp=2 --nproc 4", "--strategy fsdp,cp=2 --nproc 4",
       "--strategy fsdp,pp=2 --nproc 4" + kMicroBatches, "--strategy hsdp=2,tp=2 --nproc 8",
       "--strategy fsdp,tp=2,cp=2 --nproc 8" + kMicroBatches});
}

TEST_CASE_FIXTURE(Workspace, "the other sharding strategies combine with tp and cp and pp") {
  const Reference reference(*this, "model.plugin=toy");
  for (const char* sharding : {"ddp", "hsdp=2", "megatron_fsdp"}) {
    for (const char* other : {"tp", "cp", "pp"}) {
      reference.check(
          std::format("--strategy {},{}=2 --nproc 4{}", sharding, other, kMicroBatches));
    }
  }
  reference.check("--strategy pp=2,cp=2,tp=2 --nproc 8" + kMicroBatches);
}

TEST_CASE_FIXTURE(Workspace, "fewer samples and fewer rows than ranks match one rank") {
  write_samples(*this / "samples.safetensors", {{1, 1}, {2, 0}, {2, 1}, {1, 0}, {3, 2}});
  check_on_both_models(*this, "train.batch_samples=2 data.shuffle=false",
                       {"--strategy ddp --nproc 3", "--strategy tp --nproc 3" + kMicroBatches,
                        "--strategy cp --nproc 3" + kMicroBatches, "--strategy fsdp,tp=2 --nproc 6",
                        "--strategy pp=2,megatron_fsdp --nproc 6"});
}

TEST_CASE_FIXTURE(Workspace,
                  "label counts of 1 and 7 and 0 and 30 match in 1 and 3 and 8 micro-batches") {
  const Reference reference(*this, "data.shuffle=false train.batch_samples=8");
  for (const auto& [samples, layouts] :
       cover({"3", "1", "8"}, {"megatron_fsdp", "pp --nproc 2", "cp --nproc 2", "ddp --nproc 2"})) {
    for (const std::string& layout : layouts) {
      reference.check(std::format("--strategy {} train.micro_batch_samples={}", layout, samples));
    }
  }
}

TEST_CASE_FIXTURE(Workspace, "a parameter that one rank uses and then none matches one rank") {
  Arrays samples = read_safetensors(*this / "samples.safetensors");
  samples["1001.hint"] = {{1}, {1}};
  write_safetensors(*this / "samples.safetensors", samples);
  const Reference reference(*this, "model.plugin=toy data.shuffle=false train.batch_samples=3");
  const Array once = read_checkpoint(reference.run(), 1).at("head.hinted");
  CHECK(once.values[0] < 1);
  CHECK(read_checkpoint(reference.run(), 3).at("head.hinted") == once);
  for (const char* layout : {"ddp --nproc 3", "fsdp,tp=2 --nproc 4"})
    reference.check(std::string("--strategy ") + layout);
}

TEST_CASE_FIXTURE(Workspace, "a tp plan changes the splits and not the result") {
  const Reference reference(*this, "");
  const std::string tp = "--strategy tp --nproc 3 strategy.tp.plan.";
  reference.check(tp + "*.attention.*=replicate strategy.tp.plan.lm_head.dense.*=column");
  reference.check(tp + "*=replicate strategy.tp.plan.lm_head.dense.weight=row");
  reference.check(tp + "*word_embeddings*=replicate strategy.tp.plan.lm_head.bias=replicate");
  // Three key heads do not divide by two, unless attention stays whole.
  Reference(*this, "model.plugin=toy model.kv_heads=3")
      .check(
          "--strategy tp=2,cp=2 --nproc 4 strategy.tp.plan.block.*=replicate "
          "strategy.tp.plan.encoder.*=column");
}

TEST_CASE_FIXTURE(Workspace, "late ranks and freed memory full of NaN change nothing") {
  const Reference reference(*this, "model.plugin=toy train.micro_batch_samples=2");
  for (const char* layout : {"fsdp", "ddp", "megatron_fsdp", "cp", "tp", "pp"}) {
    reference.check(std::format("--strategy {},poison --nproc 2", layout));
  }
}

TEST_CASE_FIXTURE(Workspace, "updating in the backward pass gives the same run") {
  const std::string option = " optimizer.in_backward=true";
  check_on_both_models(
      *this, "optimizer.momentum=0.5 optimizer.weight_decay=0.1",
      {option, "--strategy ddp --nproc 2" + option, "--strategy hsdp=2 --nproc 4" + option,
       "--strategy megatron_fsdp,tp=2 --nproc 4" + option, "--strategy cp --nproc 2" + option});
  for (const char* other : {"optimizer.clip_norm=1", "train.micro_batch_samples=2",
                            "--strategy pp --nproc 2", "precision.compute=fp16"}) {
    refuses("run exp.toml " + (other + option),
            {"optimizer.in_backward", "cannot be combined with"});
  }
}

// RUNTIME_RANDOM_LAYOUTS sets the number of layouts.
TEST_CASE_FIXTURE(Workspace, "random layouts and sizes match one rank") {
  const char* wanted = std::getenv("RUNTIME_RANDOM_LAYOUTS");
  for (int seed = 0; seed < (wanted != nullptr ? std::stoi(wanted) : 4); ++seed) {
    std::mt19937 random(seed);
    const auto between = [&](int least, int most) {
      return least + static_cast<int>(random() % (most - least + 1));
    };
    const auto one_of = [&](const std::vector<std::string>& choices) {
      return choices[random() % choices.size()];
    };
    std::vector<SampleSize> sizes(between(1, 9));
    for (SampleSize& size : sizes) {
      size.length = between(1, between(1, 60));
      size.labels = between(0, static_cast<int>(size.length));
    }
    write_samples(*this / "samples.safetensors", sizes);

    int data = 9, tp = 1, cp = 1, pp = 1;
    while (data * tp * cp * pp > 8) {
      std::tie(data, tp, cp, pp) =
          std::tuple{between(1, 3), between(1, 3), between(1, 3), between(1, 3)};
    }
    const int heads = tp * between(1, 2);
    std::string settings = std::format("run.seed={} train.batch_samples={} ", seed, between(1, 7));
    settings +=
        between(0, 1) == 0
            ? std::format("model.plugin=toy model.kv_heads={}", heads)
            : std::format(
                  "model.num_attention_heads={} model.hidden_size={} model.intermediate_size={}",
                  heads, heads * 8, between(3, 40));
    const std::string sharding =
        one_of({"ddp", "fsdp", "hsdp", "megatron_fsdp", "megatron_fsdp", "replicas"});
    std::string layout = std::format("--strategy {},tp={},cp={},pp={} --nproc {}", sharding, tp, cp,
                                     pp, data * tp * cp * pp);
    layout += std::format(" train.micro_batch_samples={}", between(1, 4));
    layout += " train.recompute=" + one_of({"none", "selective", "full"});
    if (sharding == "fsdp")
      layout +=
          " strategy.fsdp.reshard_after_forward=" + one_of({"always", "never", "except_last"});
    if (sharding == "megatron_fsdp") {
      layout += " strategy.megatron_fsdp.level=" +
                one_of({"no_shard", "optim", "optim_grads", "optim_grads_params"});
      layout += " strategy.megatron_fsdp.bucket_mb=" + one_of({"0.001", "0.01", "1"});
    }
    Reference(*this, settings).check(layout);
  }
}

TEST_CASE_FIXTURE(Workspace,
                  "an impossible layout is refused with the arithmetic and one that works") {
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases = {
      {"fsdp,tp=2,cp=2 --nproc 6", {"cp=2,tp=2 takes 4 ranks", "6 ranks", "--nproc 8"}},
      {"tp=2 --nproc 4", {"4 ranks", "tp=2 takes 2 ranks", "--nproc 2"}},
      {"tp=2", {"does not divide the job's 1 rank;", "--nproc 2"}},
      {"fsdp,tp --nproc 2", {"both take the remaining ranks", "such as tp=2"}},
      {"cp,hsdp=2 --nproc 4", {"such as cp=2"}},
      {"ddp,fsdp --nproc 2", {"keep one of them"}},
      {"tp --nproc 2 strategy.tp.plan.*LayerNorm*=column", {"that it could apply to"}},
      {"fsdp=2,hsdp --nproc 2", {"both need the shard axis"}},
      {"ddp=1,fsdp --nproc 2", {"both want to store"}},
      {"tp --nproc 4", {"strategy.tp.size", "6 heads", "4 ranks", "would work: 1, 2, 3, 6"}},
      {"pp --nproc 5", {"strategy.pp.size", "5 stages", "up to 4"}},
      {"pp --nproc 2 strategy.pp.split_before=head", {"split_before", "lm_head"}},
      {"pp --nproc 3 strategy.pp.split_before=lm_head", {"3 stages need 2"}},
      {"tp --nproc 2 strategy.tp.plan.*.query.*=replicate",
       {"strategy.tp.plan", "query.weight whole", "\"heads\""}},
      {"tp --nproc 2 strategy.tp.plan.*.query.weight=row", {"cannot be split by row"}},
      {"tp --nproc 2 strategy.tp.plan.query=row", {"matches no parameter"}},
      {"tp --nproc 2 strategy.tp.plan.*=colwise", {"mean \"column\""}}};
  for (const auto& [layout, parts] : cases) refuses("run exp.toml --strategy " + layout, parts);
  CHECK_FALSE(fs::exists(*this / "runs"));
}

TEST_CASE_FIXTURE(Workspace,
                  "changing one sample leaves its neighbours' loss as it was under cp and tp") {
  // Only the middle sample has labels.
  write_samples(*this / "samples.safetensors", {{11, 0}, {14, 9}, {6, 0}});
  const std::string command = "eval exp.toml --strategy cp=2,tp=2 --nproc 4";
  const auto loss_with_changed = [&](const std::string& sample) {
    Arrays arrays = read_safetensors(*this / "samples.safetensors");
    for (double& id : arrays.at(sample + ".input_ids").values) id = 4;
    write_safetensors(*this / "changed.safetensors", arrays);
    return succeeds(command + " data.path=changed.safetensors").out;
  };
  const std::string before = succeeds(command).out;
  CHECK(loss_with_changed("1000") == before);
  CHECK(loss_with_changed("1002") == before);
  CHECK(loss_with_changed("1001") != before);
}
