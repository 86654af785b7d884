#include "harness/commands.h"
#include "harness/proteins.h"
#include "harness/tensor_files.h"

TEST_CASE_FIXTURE(LabelledProteins,
                  "each head passes verify under every strategy, with its dropout on") {
  verify_everywhere(*this, kVerifyClasses, kClasses);
  verify_everywhere(*this, kVerifyNumbers,
                    kNumbers + "lora.targets=all-linear train.allow_random_frozen=true");
  verify_everywhere(*this, kVerifyResidues, kResidues);
}

TEST_CASE_FIXTURE(LabelledProteins,
                  "a head is new for other labels, and is kept for the same ones") {
  const fs::path pretrained = train("") / "checkpoints/step-3";
  const fs::path first = train(kClasses + "model.from=" + pretrained.string());
  succeeds("export " + first.string() + " classifier");
  const auto start = [&](const std::string& settings, const char* name) {
    return read_checkpoint(train(kClasses + "train.steps=0 model.from=classifier " + settings), 0)
        .at(name);
  };
  const Arrays trained = read_checkpoint(first, 3);
  const char *head = "classifier.out_proj.weight",
             *encoder = "esm.encoder.layer.1.output.dense.weight";
  CHECK(start("", head) == trained.at(head));
  const std::string reordered = "model.labels=[secreted,membrane,nucleus]";
  CHECK(start(reordered, head) != trained.at(head));
  CHECK(start(reordered, encoder) == trained.at(encoder));
  train(kResidues + "model.from=classifier");

  // A run needs neither its first weights nor its data to predict.
  fs::remove_all(pretrained);
  fs::rename(*this / "table.csv", *this / "moved.csv");
  succeeds("predict " + (first / "config.toml").string() + " --out out predict.path=moved.csv");
  CHECK(read_text(*this / "out/predictions.csv")
            .starts_with(
                "id,label,probability_membrane,probability_nucleus,probability_secreted\np1,"));
  refuses("predict exp.toml --out out predict.path=moved.csv model.num_labels=3" + kClasses,
          {"no checkpoint", "train first"});
}

TEST_CASE_FIXTURE(LabelledProteins,
                  "predictions keep their order and their bytes on any number of ranks") {
  const std::string predict = "predict " + (train(kResidues) / "config.toml").string() +
                              " predict.path=table.csv predict.batch_tokens=20 run.threads=1 "
                              "predict.outputs=[predictions,embeddings,residue_embeddings] --out ";
  CHECK(succeeds(predict + "one").mentions("% done") > 0);
  succeeds(predict + "three --nproc 3");
  for (const char* file :
       {"predictions.csv", "ids.csv", "embeddings.npy", "residue_embeddings.npy"})
    CHECK(read_text(*this / "one" / file) == read_text(*this / "three" / file));
  write("one/ids.csv", "edited");
  refuses(predict + "one", {"ids.csv", "in the way", "runtime predict"});
}

TEST_CASE_FIXTURE(LabelledProteins, "ids stay text in a spreadsheet") {
  write("odd.tsv",
        "Name\tsequence\n=1+1\tMK\n@a\tMK\n-2\tMK\n+a\tMK\na,\"b\";c\tMK\nβ\tMK\n\tMK\n");
  succeeds("predict " + (train("") / "config.toml").string() + " predict.path=odd.tsv --out out");
  CHECK(read_text(*this / "out/ids.csv") ==
        "\xEF\xBB\xBFid,length\n'=1+1,2\n'@a,2\n-2,2\n'+a,2\n\"a,\"\"b\"\";c\",2\nβ,2\n7,2\n");
}

TEST_CASE_FIXTURE(LabelledProteins, "predict refuses what it would have to guess") {
  write("one.fasta", ">wild\nMKVLAW\n");
  const std::string predict =
      "predict " + (train("") / "config.toml").string() + " predict.path=one.fasta --out out ";
  refuses(predict + "predict.mutations=A2G", {"\"wild\"", "expects A at position 2", "has K"});
  refuses(predict + "predict.mutations=W7G", {"W7G", "1 to 6"});
  refuses(predict + "predict.mutations=K2G:K2A", {"twice"});
  refuses(predict + "predict.mutations=K2del", {"K2del", "A24G"});
  refuses(predict + "predict.mutations=K2J", {"the letter J"});
  refuses(predict + "predict.max_length=7",
          {"\"wild\"", "6 residues", "predict.long_proteins=crop"});
  refuses(predict + "predict.outputs=predictions", {"model.task"});
  refuses(predict + "predict.outputs=embeddings predict.mutations=K2G", {"scores"});
  CHECK_FALSE(fs::exists(*this / "out"));
  CHECK(succeeds(predict + "predict.max_length=7 predict.long_proteins=crop")
            .mentions("cropping 1") == 1);
  CHECK(read_text(*this / "out/ids.csv") == "id,length,residues_used\nwild,6,5\n");
}
