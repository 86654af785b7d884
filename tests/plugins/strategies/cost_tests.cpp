// Each strategy saves what docs/strategies.md says, and sends no more. Run with -s to see the
// figures.
#include <format>
#include <set>

#include "harness/tensor_files.h"

namespace {

// With 24 blocks and a few tokens, the state takes nearly all the memory.
const std::string kMostlyState =
    "model.hidden_size=96 model.intermediate_size=384 model.num_hidden_layers=24 "
    "optimizer.name=adamw "
    "data.plugin=synthetic data.shape.length=2 train.batch_samples=8 train.steps=2 "
    "checkpoint.enabled=false train.allow_random_frozen=true ";
constexpr double kStateParameters = 24 * (12 * 96 * 96 + 13 * 96) + 96 * 96 + 38 * 96 + 33;

// With 16 narrow blocks and 2,048 tokens, activations take nearly all the memory.
const std::string kMostlyActivations =
    "model.hidden_size=48 model.intermediate_size=192 model.num_hidden_layers=16 "
    "model.hidden_dropout_prob=0 "
    "data.plugin=synthetic data.shape.length=256 train.batch_samples=8 train.steps=2 "
    "checkpoint.enabled=false ";

class Measured : public Workspace {
 public:
  double peak(const std::string& settings) const {
    return metrics(train(settings)).back()["peak_tensor_bytes"];
  }

  // Returns the events of the last step.
  static std::vector<json> events(const fs::path& run, int rank,
                                  const std::set<std::string>& kinds) {
    std::vector<json> lines = read_json_lines(run / std::format("logs/events-{}.jsonl", rank));
    const json last_step = lines.back()["step"];
    std::erase_if(lines, [&](const json& line) {
      return line["step"] != last_step || !kinds.contains(line["event"]);
    });
    return lines;
  }

  static void check_between(const std::string& what, double value, double least, double most) {
    CHECK_MESSAGE((least <= value && value <= most),
                  std::format("{}: {:.3f}, expected {:.3f} to {:.3f}", what, value, least, most));
  }
};

}  // namespace

TEST_CASE_FIXTURE(Measured, "state per rank follows the level of sharding") {
  // In bytes a parameter, on 4 ranks: weight 4, gradient 4, moments 8. Buffers add up to 1.3.
  const std::string level =
      "megatron_fsdp --nproc 4 strategy.megatron_fsdp.bucket_mb=0.5 strategy.megatron_fsdp.level=";
  const std::vector<std::pair<std::string, double>> cases = {
      {"none", 16},
      {"ddp --nproc 4", 16},
      {level + "no_shard", 16},
      {level + "optim", 10},
      {level + "optim_grads", 7},
      {level + "optim_grads_params", 4},
      {"fsdp --nproc 4", 4},
      {"hsdp=2 --nproc 4", 8},
      {"megatron_fsdp=2 --nproc 4 strategy.megatron_fsdp.outer=shard_optimizer", 6},
      {"tp --nproc 3", 16.0 / 3},
      {"pp --nproc 4", 4},
      {"none optimizer.in_backward=true", 12},
      {"fsdp --nproc 2 optimizer.in_backward=true", 6},
      {"none precision.compute=bf16 precision.master=bf16", 8},
      {"none model.freeze=esm.*", 4},
      {"fsdp --nproc 4 model.freeze=esm.encoder.*", 1}};
  for (const auto& [layout, bytes] : cases) {
    check_between(layout, peak(kMostlyState + "--strategy " + layout) / kStateParameters, bytes,
                  bytes + 1.3);
  }
}

TEST_CASE_FIXTURE(Measured, "peak tensor memory does not depend on which rank copies for another") {
  const std::string ddp = "--strategy ddp --nproc 2 checkpoint.enabled=false ";
  check_between("shared memory over sockets", peak(ddp) / peak(ddp + "run.shared_memory=false"),
                0.9, 1.02);
}

TEST_CASE_FIXTURE(Measured, "tp and cp and recomputation save activations") {
  const double whole = peak(kMostlyActivations);
  const auto check_share = [&](const std::string& settings, double least, double most) {
    check_between(settings, peak(kMostlyActivations + settings) / whole, least, most);
  };
  // If tp kept the 2 gathered inputs of a row's 16 widths of activations, it would need 0.42.
  check_share("--strategy tp --nproc 3", 1.0 / 3, 0.38);
  // If cp kept the gathered keys and values, it would need 0.34 and its buffers.
  check_share("--strategy cp --nproc 4", 0.25, 0.32);
  check_share("--strategy cp --nproc 6", 1.0 / 6, 0.22);
  check_share("train.recompute=selective", 0.65, 0.80);
  check_share("train.recompute=full", 0.10, 0.22);
  check_share("train.recompute=full train.recompute_every=2", 0.5, 0.62);
}

TEST_CASE_FIXTURE(Measured, "the bytes that a rank writes to its sockets follow the formula") {
  const auto check_sent = [&](const std::string& settings, const std::string& layout,
                              double formula) {
    const fs::path run =
        train(settings + "run.shared_memory=false log.events=true --strategy " + layout);
    const double sent = events(run, 1, {"step"}).at(0)["bytes_written"];
    check_between(std::format("{}: {:.0f} bytes over the formula's {:.0f}", layout, sent, formula),
                  sent / formula, 0.97, 1.06);
  };
  // With two micro-batches; `whole` is one all-gather or reduce-scatter of all parameters on 4
  // ranks.
  const double bytes = 4 * kStateParameters, whole = bytes * 3 / 4;
  const std::string two = " --nproc 4 train.micro_batch_samples=1",
                    level = "megatron_fsdp strategy.megatron_fsdp.level=";
  check_sent(kMostlyState, "ddp" + two, 2 * whole);
  check_sent(kMostlyState, level + "optim" + two, 2 * whole);
  check_sent(kMostlyState, level + "optim_grads" + two, (1 + 2) * whole);
  check_sent(kMostlyState, level + "optim model.freeze=*.layer.*[02468].*" + two, whole);
  check_sent(kMostlyState, "megatron_fsdp" + two, 2 * 3 * whole);
  check_sent(kMostlyState, "fsdp" + two, 2 * 3 * whole);
  check_sent(kMostlyState, "fsdp strategy.fsdp.reshard_after_forward=never" + two, 2 * 2 * whole);
  check_sent(kMostlyState, "hsdp=2" + two, 2 * 3 * bytes / 2 + bytes / 2);

  const double activation = 4.0 * 2048 * 48, parameters = 4.0 * 16 * (12 * 48 * 48 + 13 * 48);
  check_sent(kMostlyActivations, "tp --nproc 2", (10 * 16 + 4) * activation / 2);
  check_sent(kMostlyActivations, "tp --nproc 2 strategy.tp.overlap=false",
             (8 * 16 + 4) * activation / 2);
  check_sent(kMostlyActivations, "cp --nproc 2", 8 * 16 * activation / 4 + parameters);
  check_sent(kMostlyActivations, "cp --nproc 2 strategy.cp.method=all_gather",
             6 * 16 * activation / 2 + parameters);
  check_sent(kMostlyActivations, "pp --nproc 3 train.micro_batch_samples=2",
             2 * activation + 4 * 2 * 4 * 256 * 4);
}

TEST_CASE_FIXTURE(Measured, "a pipeline stage holds no more micro-batches than there are stages") {
  const fs::path run = train(kMostlyState +
                             "log.events=true --strategy pp --nproc 3 train.micro_batch_samples=1 "
                             "strategy.pp.schedule=1f1b");
  for (int stage = 0; stage < 3; ++stage) {
    int most = 0;
    std::set<std::string> units;
    for (const json& event : events(run, stage, {"forward", "backward"})) {
      most = std::max<int>(most, event["micro_batches_held"]);
      units.insert(event["unit"]);
    }
    CHECK(most == 3 - stage);
    CHECK(units.size() == (stage == 1 ? 8 : 9));
  }
}

TEST_CASE_FIXTURE(Measured,
                  "the default schedule defers weight gradients unless that costs memory") {
  const std::string pp = kMostlyActivations + "log.events=true train.micro_batch_samples=1 ";
  const auto defers = [&](const std::string& layout) {
    return !events(train(pp + "train.steps=1 data.shape.length=8 " + layout), 3,
                   {"weight gradient"})
                .empty();
  };
  CHECK(defers("--nproc 4 --strategy ddp,pp=2"));
  CHECK_FALSE(defers("--nproc 4 --strategy pp train.recompute=full"));
  CHECK_FALSE(defers("--nproc 4 --strategy fsdp,pp=2"));
  CHECK_FALSE(defers("--nproc 4 --strategy tp=2,pp=2"));
  const std::string three = pp + "--nproc 3 --strategy pp ";
  check_between("the default over 1f1b", peak(three) / peak(three + "strategy.pp.schedule=1f1b"),
                0.98, 1.02);
}

TEST_CASE_FIXTURE(Measured, "stages are cut by the rows that each unit computes") {
  const auto cut_with_labels = [&](int labels) {
    write_samples(*this / "samples.safetensors", {{60, labels}, {60, labels}});
    fs::remove_all(*this / "runs");
    return succeeds("run exp.toml model.num_hidden_layers=3 train.steps=1 --nproc 2 --strategy pp");
  };
  // The last block costs as much as the others only if all tokens have labels.
  CHECK(cut_with_labels(60).mentions("start at esm.embeddings, esm.encoder.layer.2") == 1);
  CHECK(cut_with_labels(1).mentions("start at esm.embeddings, esm.encoder.layer.1") == 1);
}

TEST_CASE_FIXTURE(Measured, "two stages start their transfers in one order, as NCCL needs") {
  for (const std::string samples : {"2", "7"}) {
    const fs::path run = train(
        "model.plugin=toy log.events=true --strategy pp --nproc 3 train.micro_batch_samples=1 "
        "train.batch_samples=" +
        samples);
    const auto transfers = [&](int rank, int peer) {
      json started = json::array();
      for (const json& event : events(run, rank, {"start"})) {
        const bool goes_forward = (event["operation"] == "send") == (rank < peer);
        if (event["peer"] == peer)
          started.push_back({event["channel"], goes_forward, event["type"]});
      }
      return started;
    };
    for (const int stage : {0, 1}) {
      CHECK(transfers(stage, stage + 1).size() >= 6);
      CHECK(transfers(stage, stage + 1) == transfers(stage + 1, stage));
    }
  }
}

TEST_CASE_FIXTURE(Measured, "causal work under cp is within 10% across ranks") {
  for (const std::string samples :
       {"train.batch_samples=9",
        "data.plugin=synthetic data.shape.length=201 train.batch_samples=1"}) {
    const fs::path run =
        train("model.plugin=toy log.events=true --strategy cp --nproc 4 " + samples);
    std::set<double> work;
    for (int rank = 0; rank < 4; ++rank)
      work.insert(events(run, rank, {"attention"}).at(1)["pairs"].get<double>());
    check_between(samples, *work.rbegin() / *work.begin(), 1, 1.1);
  }
}

TEST_CASE_FIXTURE(Measured, "megatron_fsdp allocates no buffer after its first step") {
  const std::string settings =
      "model.plugin=toy log.events=true train.steps=2 train.micro_batch_samples=1 --nproc 2 "
      "--strategy ";
  CHECK_FALSE(events(train(settings + "fsdp"), 0, {"allocate"}).empty());
  for (const std::string level :
       {"no_shard", "optim", "optim_grads", "optim_grads_params",
        "optim_grads_params precision.compute=bf16 precision.reduce=bf16"}) {
    CHECK_MESSAGE(events(train(settings + "megatron_fsdp strategy.megatron_fsdp.level=" + level), 0,
                         {"allocate"})
                      .empty(),
                  level);
  }
}

TEST_CASE_FIXTURE(Measured, "collectives are in flight while units compute") {
  // Counts the units that start while an operation of this kind has begun and has not been waited
  // for.
  const auto overlapped = [&](const std::string& layout, const std::string& operation) {
    std::set<int> in_flight;
    int units = 0;
    const fs::path run = train(kMostlyState + "log.events=true --nproc 2 --strategy " + layout);
    for (const json& event : events(run, 0, {"start", "wait", "forward", "backward"})) {
      if (event["event"] == "start" && event["operation"] == operation && event["bytes"] > 1000)
        in_flight.insert(event["id"].get<int>());
      if (event["event"] == "wait") in_flight.erase(event["id"].get<int>());
      units += event.contains("unit") && !in_flight.empty() ? 1 : 0;
    }
    return units;
  };
  // There are 26 units each way.
  for (const char* layout : {"fsdp", "megatron_fsdp"}) {
    CHECK(overlapped(layout, "all_gather") >= 48);
    CHECK(overlapped(layout, "reduce_scatter") >= 24);
  }
  CHECK(overlapped("ddp strategy.ddp.bucket_mb=0.5", "all_reduce") >= 22);
  CHECK(overlapped("ddp", "all_reduce") >= 22);
  CHECK(overlapped("cp model.intermediate_size=768", "all_reduce") >= 22);
  CHECK(overlapped("pp train.micro_batch_samples=1 data.shape.length=8", "send") >= 24);
  CHECK(overlapped("megatron_fsdp strategy.megatron_fsdp.overlap_param_gather=false",
                   "all_gather") == 0);
  CHECK(overlapped("megatron_fsdp strategy.megatron_fsdp.overlap_grad_reduce=false",
                   "reduce_scatter") == 0);
}
