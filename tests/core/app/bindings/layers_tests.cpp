// Softcaps and attention dropout, from a model's call through the strategies to the operators.
#include "harness/commands.h"
#include "harness/decoder.h"
#include "harness/reference.h"

namespace {

const std::string kSoftcaps = " model.softcap=1.5 model.logit_softcap=2 ";
const std::string kAttentionDropout = " model.dropout=0.3 ";

}  // namespace

TEST_CASE_FIXTURE(Decoder, "both softcaps match plain operators even through an ABI 1.0 strategy") {
  const Reference plain(*this, kSoftcaps + "model.plain=true");
  for (const std::string layout : {"", "run.fused_kernels=false", "--nproc 2 --strategy tp",
                                   "--strategy relay", "--nproc 4 --strategy relay,tp=2"})
    plain.check("model.plain=false " + layout);
  for (const std::string without : {"model.softcap=0", "model.logit_softcap=0"})
    CHECK(plain.difference("model.plain=false " + without) != "");
}

TEST_CASE_FIXTURE(Decoder, "softcaps and attention dropout pass verify under every strategy") {
  const std::string settings = kSoftcaps + kAttentionDropout;
  verify_everywhere(*this, kVerifyAttentionDropout, settings);
  const Reference reference(*this, settings);
  for (const char* layout :
       {"train.micro_batch_samples=1 train.recompute=full",
        "--nproc 2 --strategy cp strategy.cp.method=all_gather",
        "--nproc 3 --strategy cp strategy.cp.method=all_to_all", "model.selects=true",
        "model.selects=true --nproc 4 --strategy tp=2,cp=2"})
    reference.check(layout);
  CHECK(reference.difference("model.dropout=0") != "");
  CHECK(val_loss(*this, kAttentionDropout) == val_loss(*this, ""));
}

TEST_CASE_FIXTURE(Decoder, "a strategy of ABI 1.0 is refused where it would change the result") {
  const std::string old = " exp.toml --strategy relay ";
  refuses("run" + old + kAttentionDropout, {"relay", "attention dropout", "rebuild"});
  val_loss(*this, "--strategy relay" + kAttentionDropout);
  refuses("run" + old + "strategy.relay.attends=true" + kSoftcaps, {"relay", "softcaps"});
  succeeds("run" + old + "strategy.relay.attends=true");
}

TEST_CASE_FIXTURE(Decoder, "a softcap or an attention dropout out of range fails") {
  for (const auto& [setting, message] : std::map<std::string, std::string>{
           {"model.softcap=1", "attention: got the softcap -1"},
           {"model.logit_softcap=1", "cross_entropy: got the softcap -1"},
           {"model.dropout=1", "dropout: got the probability 1"}}) {
    const Outcome outcome = command("run exp.toml model.negates=true " + setting);
    CHECK(outcome.status == 1);
    CHECK_MESSAGE(outcome.mentions(message) == 1, outcome.err);
  }
}

TEST_CASE_FIXTURE(Decoder, "memory with a softcap and attention dropout is linear in the length") {
  const auto peak = [&](int length) -> double {
    return metrics(train(kSoftcaps + kAttentionDropout +
                         "train.steps=1 train.batch_samples=1 checkpoint.enabled=false "
                         "data.plugin=synthetic data.shape.length=" +
                         std::to_string(length)))[0]["peak_tensor_bytes"];
  };
  CHECK(peak(1024) < 2.1 * peak(512));
}
