// Validation never scores trained samples.
#include <bit>

#include "harness/commands.h"

namespace {

// Each protein has a power of two of tokens, so a sum of tokens says which ones were taken.
class HeldOut : public Workspace {
 public:
  HeldOut() { write("a.fasta", records(2, 10)); }

  static std::string records(int first_bit, int end_bit) {
    std::string text;
    for (int bit = first_bit; bit < end_bit; ++bit)
      text += ">p\n" + std::string((1 << bit) - 2, 'L') + "\n";
    return text;
  }
  unsigned tokens(const std::string& key) const {
    return metrics(*this / "runs/exp", key).back()[key];
  }

  const std::string data =
      " exp.toml data.plugin=proteins data.path=a.fasta data.max_length=4096 "
      "data.mask_probability=0.9 model.num_hidden_layers=1 train.steps=1 ";
  const std::string split = data + "data.validation_fraction=0.25 train.batch_samples=6 ";
};

}  // namespace

TEST_CASE_FIXTURE(HeldOut, "validation that inherits or overlaps the training data is refused") {
  for (const char* keys : {"validation.every_steps=1", "validation.max_length=3",
                           "validation.cache_dir=elsewhere", "validation.plugin=proteins"})
    refuses("run" + data + keys, {"would score the training samples", "data.validation_fraction"});
  write("all/train.fasta", records(2, 6));
  write("all/test.fasta", records(6, 8));
  refuses("run" + data + "data.path=all validation.path=all/test.fasta",
          {"test.fasta is part of both"});

  // What config.toml records does not turn into a request.
  succeeds("run" + split);
  refuses("run runs/exp/config.toml run.dir=again data.validation_fraction=0",
          {"would score the training samples"});
}

TEST_CASE_FIXTURE(HeldOut, "eval scores a run's training data only if that is named") {
  succeeds("eval" + data);
  succeeds("run" + data);
  refuses("eval" + data, {"would score the training samples", "validation.path"});
  refuses("eval" + data + "run.dir=other model.from=runs/exp/checkpoints/step-1", {"would score"});
  refuses("eval" + data + "data.validation_fraction=0.25", {"trained with 0.0"});
  succeeds("eval" + data + "validation.path=a.fasta");
  write("copy.fasta", records(2, 10));
  refuses("eval" + data + "data.path=copy.fasta", {"would score"});
  write("unseen.fasta", records(3, 6));
  succeeds("eval" + data + "data.path=unseen.fasta");
  refuses("eval" + data + "data.path=[copy.fasta,unseen.fasta]", {"would score"});
  write("a.fasta", records(2, 11));
  refuses("eval" + data, {"would score"});
}

TEST_CASE_FIXTURE(HeldOut, "appended samples train, and the held-out ones stay the same") {
  succeeds("run" + split);
  const unsigned trained = tokens("tokens"), held_out = tokens("val_tokens");
  CHECK(std::popcount(held_out) == 2);
  CHECK((trained & held_out) == 0);

  write("more.fasta", records(10, 12));
  const Outcome grown = succeeds("eval" + split + "data.path=[a.fasta,more.fasta]");
  CHECK(json::parse(grown.out)["val_tokens"] == held_out);
  write("a.fasta", records(2, 12));
  refuses("run" + split + "train.steps=2", {"had 6 samples, and now has 8"});
  CHECK(json::parse(succeeds("eval" + split).out)["val_tokens"] == held_out);
  const std::string allowed = split + "train.steps=2 'checkpoint.allow_changes=*' ";
  refuses("run" + allowed + "data.validation_fraction=0.5", {"trained with 0.25"});
  succeeds("run" + allowed + "data.shuffle=false train.batch_samples=8");
  CHECK(tokens("val_tokens") == held_out);
  CHECK(tokens("tokens") == (trained | 1 << 10 | 1 << 11));

  const fs::path second = *this / "second";
  succeeds("run" + split + "run.dir=second model.from=runs/exp/checkpoints/step-2");
  CHECK(metrics(second, "val_tokens").back()["val_tokens"] == held_out);

  write("a.fasta", records(10, 12) + records(2, 10));
  refuses("run" + allowed + "train.steps=3", {"would score trained samples"});
  refuses("eval" + split, {"would score trained samples"});
}
