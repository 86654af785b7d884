// Names on the Hugging Face Hub, always offline. tests/peers has the downloads.
#include "harness/workspace.h"

namespace {

const std::string kCommit(40, 'a');

// lab/tiny is in the cache, as huggingface_hub leaves it.
struct Cached : Workspace {
  Cached() {
    succeeds("export " + train("").string() + " out");
    write("hub/models--lab--tiny/refs/main", kCommit);
    fs::create_directories(snapshot);
    for (const std::string name : {"config.json", "model.safetensors"}) {
      write("hub/models--lab--tiny/blobs/" + name + "-blob", read_text(*this / "out" / name));
      fs::create_symlink("../../blobs/" + name + "-blob", snapshot / name);
    }
  }

  Outcome offline(const std::string& arguments) const {
    return command(arguments, "HF_HUB_OFFLINE=1 HF_HUB_CACHE=hub");
  }

  void check_refused(const std::string& from, const std::string& part) const {
    const Outcome outcome = offline("eval exp.toml model.from=" + from + validation);
    CHECK(outcome.status == 2);
    CHECK_MESSAGE(outcome.mentions(part) == 1, outcome.err);
  }

  const fs::path snapshot = *this / "hub/models--lab--tiny/snapshots" / kCommit;
};

}  // namespace

TEST_CASE_FIXTURE(Cached, "a Hub name is read from the cache and recorded with its commit") {
  const Outcome outcome = offline("run exp.toml model.from=lab/tiny --strategy fsdp --nproc 2");
  REQUIRE_MESSAGE(outcome.status == 0, outcome.err);
  const double expected = metrics(train("model.from=out")).front()["loss"];
  CHECK(metrics(*this / "runs/exp").front()["loss"] == Approx(expected).epsilon(1e-4));
  CHECK(read_text(*this / "runs/exp/config.toml").find("\"lab/tiny@" + kCommit + "\"") !=
        std::string::npos);

  check_refused("lab/tinny", "lab/tinny does not exist, so lab/tinny was taken as a name");
  check_refused("lab/tiny@v2", "HF_HUB_OFFLINE");
  fs::remove(snapshot / "model.safetensors");
  check_refused("lab/tiny run.dir=new", "will not do");
  check_refused("lab/tiny", "cannot be fetched");
  CHECK(offline("run exp.toml model.from=lab/tiny train.steps=4").status == 0);
}

TEST_CASE_FIXTURE(Cached, "a cached Hub index may name links in its own folder and nothing else") {
  fs::rename(snapshot / "model.safetensors", snapshot / "shard.safetensors");
  const auto list_shard = [&](const std::string& name) {
    write(snapshot / "model.safetensors.index.json", json{{"weight_map", {{"a", name}}}}.dump());
  };
  list_shard("shard.safetensors");
  CHECK(offline("eval exp.toml model.from=lab/tiny" + validation).status == 0);
  for (const std::string& name : {(*this / "out/model.safetensors").string(), std::string(".."),
                                  std::string(), std::string("shard.safetensors\0", 18)}) {
    list_shard(name);
    for (const std::string& from : {std::string("lab/tiny"), snapshot.string()})
      check_refused(from, "not in its folder");
  }
}
