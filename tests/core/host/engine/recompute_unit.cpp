#include "engine/recompute.h"

#include "unit.h"

namespace runtime {
namespace {

// Returns a letter for each unit: F for full, S for selective, and a dot for no recomputation.
std::string recomputation(const TomlValues& train) {
  Blueprint model;
  for (const char* name : {"embedding", "block.0", "block.1", "block.2", "head"})
    model.add(rt_unit{.name = name});
  std::string letters;
  for (const Recompute kind : plan_recomputation(TrainSettings(raw_section(train)), model))
    letters += kind == Recompute::kFull ? 'F' : kind == Recompute::kSelective ? 'S' : '.';
  return letters;
}

TEST_CASE("recomputation takes every n-th matching unit, in the model's order") {
  CHECK(recomputation({}) == ".....");
  CHECK(recomputation({{"recompute", "'full'"}}) == "FFFFF");
  CHECK(recomputation({{"recompute", "'full'"}, {"recompute_every", "3"}}) == "F..F.");
  CHECK(recomputation({{"recompute", "'selective'"},
                       {"recompute_units", "['head', 'block.*', '*.0']"},
                       {"recompute_every", "2"}}) == ".S.S.");
  CHECK_REJECTS("train.recompute_units", recomputation({{"recompute_units", "'block'"}}));
}

}  // namespace
}  // namespace runtime
