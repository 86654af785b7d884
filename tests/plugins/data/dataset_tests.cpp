// The tensors and synthetic datasets, and what the host does with any dataset.
#include <set>

#include "harness/tensor_files.h"

namespace {

Arrays sample(const std::string& name, const std::vector<double>& ids) {
  const Array array{{std::ssize(ids)}, ids, "I64"};
  return {{name + ".input_ids", array}, {name + ".labels", array}};
}

}  // namespace

TEST_CASE_FIXTURE(Workspace, "tensors takes samples from all files in the order of their names") {
  // "a-b.labels" sorts before "a.labels", but the sample "a" comes before "a-b".
  Arrays first = sample("a-b", {2});
  first.merge(sample("b.v2", {3}));
  first.merge(sample("a", {1}));
  write_safetensors(*this / "set/1.safetensors", first);
  write_safetensors(*this / "set/2.SafeTensors", sample("B", {0}));
  write("set/README.md", "not data");
  for (const char* path : {"set", "set/[12].*", "[set/2.SafeTensors,set/1.safetensors]"}) {
    const std::vector<json> seen = recorded(
        std::string("data.shuffle=false train.batch_samples=1 train.steps=5 data.path=") + path);
    REQUIRE(seen.size() == 5);
    for (int i = 0; i < 5; ++i) CHECK(seen[i]["input_ids"][0] == i % 4);
  }
}

TEST_CASE_FIXTURE(Workspace, "a sample that does not fit the model names its file and value") {
  const auto check = [&](const Arrays& arrays, const std::string& message) {
    write_safetensors(*this / "bad.safetensors", arrays);
    refuses("run exp.toml data.path=bad.safetensors --strategy fsdp --nproc 2",
            {"bad.safetensors", message});
  };
  const Array two{{2}, {4, 5}, "I64"};
  check(sample("s", {4, 33}), "sample s: input_ids holds 33, expected 0 to 32");
  check({{"s.input_ids", two}}, "lacks the field labels");
  check({{"s.input_ids", two}, {"s.labels", {{1}, {4}, "I64"}}}, "labels has a length of 1");
  check({{"s.input_ids", {{1, 2}, {4, 5}, "I64"}}}, "shape [1, 2], expected [length]");
  check({{"s.input_ids", {{2}, {4, 5}, "F32"}}}, "expected integers");
  check({{"s.attention_mask", two}}, "it takes input_ids, labels");
  check({{"input_ids", two}}, "SAMPLE.FIELD");
  check({}, "no tensors");
  write_safetensors(*this / "bad.safetensors", sample("s", {4, 33}));
  refuses("run exp.toml validation.path=bad.safetensors run.dir=early", {"bad.safetensors"});
  CHECK_FALSE(fs::exists(*this / "early"));
  refuses("run exp.toml data.path=[samples.safetensors,samples.safetensors]", {"is also in"});
}

TEST_CASE_FIXTURE(Workspace, "synthetic gives samples of the model's shape") {
  const std::vector<json> seen = recorded("data.plugin=synthetic data.shape.length=200");
  std::set<int> ids;
  for (const json& one : seen) {
    CHECK(one["input_ids"].size() == 200);
    for (const int id : one["input_ids"]) ids.insert(id);
  }
  CHECK(ids.size() == 33);
  CHECK(recorded("data.plugin=synthetic")[0]["labels"].size() == 16);
  const std::vector<json> repeated = recorded("data.plugin=synthetic data.samples=1");
  CHECK(repeated.front()["labels"] == repeated.back()["labels"]);
  refuses("run exp.toml data.plugin=synthetic data.shape.width=3", {"data.shape", "length"});
}

TEST_CASE_FIXTURE(Workspace, "held-out samples are validated on and never trained on") {
  std::array<std::multiset<size_t>, 2> lengths;  // they tell the nine samples apart
  for (const json& one : recorded("data.validation_fraction=0.33 train.batch_samples=4")) {
    lengths.at(one["training"].get<int>()).insert(one["labels"].size());
  }
  CHECK(lengths[0].size() == 3);
  for (const size_t length : {9, 23, 5, 41, 1, 17, 2, 12, 30}) {
    CHECK(lengths[1].count(length) == (lengths[0].contains(length) ? 0 : 2));
  }
}
