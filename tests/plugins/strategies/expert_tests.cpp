// Mixtures of experts under every layout, and the faults that other trainers have reported.
#include <format>
#include <numeric>
#include <random>
#include <regex>
#include <set>

#include "harness/mixture.h"
#include "harness/reference.h"

namespace {

const std::string kByOnes = " train.micro_batch_samples=1 ";

// The fixture `router`, on the workspace's samples.
class Routed : public Workspace {
 public:
  Routed() {
    write("exp.toml", R"(
      run = {device = "cpu", timeout_seconds = 60}
      model = {plugin = "router"}
      data = {plugin = "tensors", path = "samples.safetensors", shuffle = false}
      train = {steps = 3, batch_samples = 5}
      optimizer = {name = "sgd", lr = 0.1}
    )");
  }
};

double sum_of(const Array& array) {
  return std::reduce(array.values.begin(), array.values.end());
}

}  // namespace

// verify compares each gradient, the norm and the replicas, so it sees a gradient that is summed
// over too many ranks, and a norm that leaves experts out.
TEST_CASE_FIXTURE(Mixture, "ep passes verify with each other strategy, and with three at once") {
  const std::string megatron = "megatron_fsdp=2,ep=2 strategy.megatron_fsdp.";
  const Strings layouts{"3 --strategy ddp,ep",
                        "4 --strategy fsdp,ep=2 train.recompute=full" + kByOnes,
                        "4 --strategy hsdp=2,ep=4",
                        "4 --strategy " + megatron + "outer=shard_optimizer",
                        "2 --strategy tp,ep train.recompute=selective",
                        "4 --strategy cp,ep=2 strategy.ep.chunks=1",
                        "4 --strategy ddp,pp=2,ep" + kByOnes,
                        "8 --strategy fsdp,tp=2,pp=2,ep=4" + kByOnes,
                        "8 --strategy fsdp,tp=2,cp=2,ep=2",
                        "6 --strategy fsdp,ep=6 strategy.fsdp.offload=true",
                        "6 --strategy fsdp,tp=2,ep=3",
                        "4 --strategy fsdp,tp=2"};
  for (const auto& [router, chosen] : cover({"", kSigmoid}, layouts)) {
    for (const std::string& layout : chosen) succeeds("verify exp.toml --nproc " + layout + router);
  }
}

TEST_CASE_FIXTURE(Mixture, "ep waits for its transfers, and updates in the backward pass") {
  const Reference reference(*this, kSigmoid);
  reference.check("--nproc 2 --strategy fsdp,ep run.check_buffers=true optimizer.in_backward=true");
  reference.check("--nproc 2 --strategy ddp,ep run.fused_kernels=false run.shared_memory=false");
}

TEST_CASE_FIXTURE(Mixture, "Mixtral's jitter is the same on every layout, and only in training") {
  write("exp.toml", std::regex_replace(read_text(*this / "exp.toml"),
                                       std::regex("moe_intermediate"), "intermediate"));
  const std::string mixtral = " model.model_type=mixtral ",
                    jitter = " model.router_jitter_noise=0.3 ";
  succeeds("verify exp.toml --nproc 4 --strategy fsdp,cp=2,ep" + mixtral + jitter);
  CHECK(metrics(train(mixtral + jitter))[0]["loss"] != metrics(train(mixtral))[0]["loss"]);
  CHECK(succeeds("eval exp.toml" + mixtral + jitter + validation).out ==
        succeeds("eval exp.toml" + mixtral + validation).out);
}

TEST_CASE_FIXTURE(Mixture, "an ep size that does not fit is refused with those that do") {
  const std::string run = "run exp.toml --nproc ";
  refuses(run + "8 --strategy fsdp,ep=8",
          {"strategy.ep.size", "12 experts", "would work: 1, 2, 4"});
  refuses(run + "4 --strategy fsdp,pp=2,ep=3", {"2 ranks of a pipeline stage", "would work: 1, 2"});
  refuses(run + "2 --strategy fsdp,ep=3", {"or use --nproc 6"});
  refuses(run + "2 --strategy ep=2", {"ep only groups ranks", "data-parallel"});
  refuses(run + "2 --strategy tp 'strategy.tp.plan={\"*.experts.*\"=\"column\"}'",
          {"holds experts", "ep"});
  Workspace().refuses(run + "2 --strategy fsdp,ep", {"has no experts"});
}

TEST_CASE_FIXTURE(Mixture, "keys of experts that would have no effect are refused") {
  const std::string run = "run exp.toml ";
  refuses(run + "model.model_type=qwen3", {"model.num_experts", "qwen3 has no experts"});
  refuses(run + "model.mlp_only_layers=[2]", {"below the 2 blocks"});
  refuses(run + "model.mlp_only_layers=[0,1]", {"model.aux_loss_coeff", "none of the 2 blocks"});
  refuses(run + "model.n_group=2", {"model.n_group", "scoring_func"});
  refuses(run + "model.router_jitter_noise=0.1", {"qwen3_moe does not have this key"});
  refuses(run + "model.num_experts_per_tok=13", {"at most the 12"});
  refuses(run + kSigmoid + "model.n_group=5", {"equal groups"});
  refuses(run + "'lora.targets=[*.experts]' lora.dropout=0.1", {"lora.dropout", "experts"});
}

TEST_CASE_FIXTURE(Mixture, "a run with experts resumes on any other ep size") {
  const std::string settings =
      std::string(kSigmoid) +
      "optimizer.name=adamw optimizer.lr=0.01 train.steps=4 schedule.kind=constant ";
  const fs::path whole = train(settings);
  const std::string run = "run exp.toml run.dir=moved " + settings + "train.steps=";
  succeeds(run + "1 --nproc 4 --strategy fsdp,ep=2");
  succeeds(run + "2 --nproc 3 --strategy ddp,ep=3");
  succeeds(run + "3");
  succeeds(run + "4 --nproc 4 --strategy fsdp,tp=2,ep=4");
  const std::vector<json> expected = metrics(whole), got = metrics(*this / "moved");
  REQUIRE(got.size() == 4);
  for (size_t step = 0; step < got.size(); ++step) {
    for (const char* key : {"loss", "grad_norm", "loss/balance", "model/max_expert_load"})
      CHECK(got[step][key].get<double>() ==
            Approx(expected[step][key].get<double>()).epsilon(1e-4));
  }
  const std::string bias = "language_model.model.layers.1.mlp.gate.e_score_correction_bias";
  CHECK(read_checkpoint(*this / "moved", 4).at(bias) == read_checkpoint(whole, 4).at(bias));
}

TEST_CASE_FIXTURE(Mixture, "each loss term is reported by name, in training and in validation") {
  const fs::path run = train("model.z_loss_coeff=0.01" + validation);
  for (const std::string prefix : {"", "val_"}) {
    const json line = metrics(run, prefix + "loss").back();
    const auto value = [&](const char* key) { return line.at(prefix + key).get<double>(); };
    CHECK(value("loss") ==
          Approx(value("loss/next_token") + 0.01 * value("loss/z") + 0.1 * value("loss/balance")));
    CHECK(value("model/max_expert_load") >= 1);
  }
}

TEST_CASE_FIXTURE(Mixture, "an even router has a balancing loss of k, as in transformers") {
  CHECK(metrics(train("model.initializer_range=1e-9"))[0]["loss/balance"] ==
        Approx(3).epsilon(1e-5));
}

TEST_CASE_FIXTURE(Mixture, "the balancing loss and the bias each even out a skewed router") {
  // Each token follows from the one before it, so there is something to learn.
  Arrays texts;
  std::mt19937 random(1);
  for (int sample = 0; sample < 256; ++sample) {
    std::vector<double> ids{static_cast<double>(random() % 256)};
    while (ids.size() < 64) ids.push_back(std::fmod(5 * ids.back() + 1, 256));
    for (const char* field : {".input_ids", ".labels"})
      texts[std::to_string(sample) + field] = {{64}, ids, "I64"};
  }
  write_safetensors(*this / "samples.safetensors", texts);
  const std::string settings =
      "model.vocab_size=256 model.num_hidden_layers=1 model.num_experts=8 "
      "model.num_experts_per_tok=2 train.batch_samples=16 optimizer.name=adamw optimizer.lr=3e-3 "
      "model.aux_loss_coeff=0 ";
  for (const auto& [router, balancing] :
       {std::pair("", "model.aux_loss_coeff=0.1"),
        {" model.scoring_func=sigmoid model.router_bias_update_rate=0 ",
         "model.router_bias_update_rate=0.01"}}) {
    const fs::path start =
        train(settings + router + "train.steps=0 checkpoint.export=true") / "export";
    // All tokens share a direction, which the first two experts look for.
    Arrays weights = read_safetensors(start / "model.safetensors");
    for (double& value : weights.at("model.embed_tokens.weight").values) value += 0.5;
    for (size_t i = 0; i < 64; ++i) weights.at("model.layers.0.mlp.gate.weight").values[i] += 0.1;
    write_safetensors(start / "model.safetensors", weights);
    const auto loads = [&](const std::string& more) {
      const std::vector<json> lines = metrics(
          train(settings + router + "train.steps=200 model.from=" + start.string() + " " + more));
      const auto load = [](const json& line) {
        return line["model/max_expert_load"].get<double>();
      };
      return std::pair(load(lines.front()),
                       load(*std::ranges::max_element(lines.end() - 10, lines.end(), {}, load)));
    };
    const auto [first, balanced] = loads(balancing);
    const double unbalanced = loads("").second;
    INFO(std::string(balancing));
    CHECK(first > 3);
    CHECK(balanced < 1.5);
    CHECK(unbalanced > 2);
  }
}

TEST_CASE_FIXTURE(Mixture, "experts stay sharded over the ranks that replicate them") {
  const std::string large =
      "model.num_hidden_layers=16 model.num_experts=8 model.moe_intermediate_size=256 "
      "optimizer.name=adamw train.steps=2 checkpoint.enabled=false ";
  const auto peak = [&](const std::string& layout) {
    return metrics(train(large + layout)).back()["peak_tensor_bytes"].get<double>();
  };
  const double whole = peak("");
  CHECK(peak("--nproc 4 --strategy ddp,ep=2") / whole == Approx(0.53).epsilon(0.05));
  for (const char* layout : {"fsdp,ep=2", "fsdp,tp=2"})
    CHECK(peak(std::string("--nproc 4 --strategy ") + layout) / whole < 0.33);
}

TEST_CASE_FIXTURE(Mixture,
                  "ep sends a row to a rank once, and starts all its chunks before it waits") {
  const std::string settings =
      "--nproc 2 --strategy ddp,ep log.events=true train.steps=1 model.num_hidden_layers=1 "
      "model.num_experts_per_tok=12 "
      "data.plugin=synthetic data.shape.length=10 train.batch_samples=2";
  std::string order;
  int64_t bytes = 0;
  std::set<int64_t> started;
  for (const json& event : read_json_lines(train(settings) / "logs/events-0.jsonl")) {
    if (event["step"] != 1) continue;
    if (event["event"] == "start" && event["channel"] == "ep") {
      started.insert(event["id"].get<int64_t>());
      bytes += event["bytes"].get<int64_t>();
      order += 's';
    }
    if (event["event"] == "wait" && started.contains(event["id"])) order += 'w';
  }
  // The counts, then two chunks of rows and routing that go out, and two of outputs that return.
  CHECK(order ==
        "sw"
        "ssss"
        "wws"
        "wws"
        "ww"
        "ss"
        "wss"
        "wss"
        "wwww");
  CHECK(bytes == 4 * 7 * 8 + 2 * 10 * (2 * 32 + 2 * 12) * 4);
}

TEST_CASE_FIXTURE(Routed, "experts without rows, and ranks without any, get zero gradients") {
  for (const std::string layout :
       {"4 --strategy fsdp,ep", "4 --strategy cp,ep=2 run.check_buffers=true"})
    succeeds("verify exp.toml model.routing=first_only train.batch_samples=1 --nproc " + layout);
  const Reference reference(*this, "model.routing=first_only");
  const std::vector<double> before = reference.initial_weights().at("stack").values,
                            after = read_checkpoint(reference.run(), 3).at("stack").values;
  CHECK_FALSE(std::equal(before.begin(), before.begin() + 64, after.begin()));
  CHECK(std::equal(before.begin() + 64, before.end(), after.begin() + 64));
}

TEST_CASE_FIXTURE(Routed, "a recomputed unit keeps its choices, and adds to its sums once") {
  const Reference reference(*this, "model.routing=restless run.check_rows=false");
  for (const std::string kind : {"full", "selective"}) reference.check("train.recompute=" + kind);
  reference.check("--nproc 2 --strategy ddp,ep train.recompute=full");
  double choices = 0;
  const fs::path run =
      train("--nproc 4 --strategy fsdp,cp=2,ep train.recompute=full" + kByOnes + validation);
  for (const json& line : metrics(run)) {
    CHECK(line["model/choices"] == 2 * line["tokens"].get<double>());
    choices += line["model/choices"].get<double>();
  }
  CHECK(sum_of(read_checkpoint(run, 3).at("seen")) == choices);  // Validation adds nothing.
}

TEST_CASE_FIXTURE(Routed, "experts on one row per sample count each sample once") {
  succeeds("verify exp.toml model.routing=by_sample --nproc 4 --strategy fsdp,tp=2,ep");
  CHECK(metrics(train("model.routing=by_sample --nproc 2 --strategy cp"))[0]["model/choices"] ==
        10);
}

TEST_CASE_FIXTURE(Routed, "state stays as it is if it is frozen, or the step is skipped") {
  for (const std::string settings : {"model.freeze=seen", "model.routing=overflowing"})
    CHECK(sum_of(read_checkpoint(train(settings), 3).at("seen")) == 0);
}

TEST_CASE_FIXTURE(Routed, "a strategy of ABI 1.0 runs experts, unless it would get them wrong") {
  succeeds("verify exp.toml --nproc 2 --strategy replicas,ep");
  refuses("run exp.toml --nproc 2 --strategy halver",
          {"halver splits stack", "cannot run experts"});
}

TEST_CASE_FIXTURE(Routed, "a model that misuses experts is told how") {
  for (const auto& [routing, message] :
       {std::pair("outside", "got the choice 4, expected 0 to 3"),
        {"ungrouped", "can only run within experts"},
        {"with_linear", "belong to no stream"},
        {"with_operator", "only grouped_linear accepts it"},
        {"dropping", "the experts' output has the shape [1, 8]"}}) {
    const Outcome outcome = command(std::format("run exp.toml model.routing={}", routing));
    INFO(outcome.err);
    CHECK(outcome.status == 1);
    CHECK(outcome.mentions(message) == 1);
  }
}
