#include "harness/workspace.h"

TEST_CASE_FIXTURE(Workspace, "doctor checks the kernels and the collectives") {
  const Outcome outcome = succeeds("doctor --device cpu --nproc 2");
  CHECK(outcome.mentions("  ok    ") == 19);
  CHECK(outcome.mentions("TFLOP/s") == 1);
  CHECK(outcome.out.ends_with("All checks passed.\n"));
}
