// What users wrote and stored with each release, from tests/released/.
#include <cmath>
#include <set>

#include "harness/tensor_files.h"

namespace {

const fs::path kReleases = source_dir() + "/tests/released";

double distance_between(const Arrays& a, const Arrays& b) {
  double squares = 0;
  for (const auto& [name, array] : a) {
    for (size_t i = 0; i < array.values.size(); ++i)
      squares += std::pow(array.values[i] - b.at(name).values.at(i), 2);
  }
  return std::sqrt(squares);
}

}  // namespace

// Each is six steps of AdamW with dropout and an EMA, under fsdp on two ranks.
TEST_CASE("a released run resumes from its config and checkpoint as it did then") {
  for (const auto& entry : fs::directory_iterator(kReleases)) {
    const fs::path& release = entry.path();
    INFO(release.filename().string());
    const Workspace workspace;
    const fs::path then = release / "run", now = workspace / "run";
    fs::copy(then, now, fs::copy_options::recursive);
    fs::copy(release / "proteins.fasta", workspace / "proteins.fasta");
    fs::remove_all(now / "checkpoints/step-6");
    const Outcome outcome = workspace.succeeds(
        "run run/config.toml run.dir=run data.path=proteins.fasta --strategy none");
    CHECK(outcome.mentions("step 3/6") == 0);

    for (const std::string role : {"weight", "ema", "first_moment", "second_moment"}) {
      const Arrays expected = read_checkpoint(then, 6, role);
      CHECK_MESSAGE(distance_between(expected, read_checkpoint(now, 6, role)) <
                        1e-3 * distance_between(expected, read_checkpoint(then, 3, role)),
                    role);
    }
    const json expected = Workspace::metrics(then).back(), last = Workspace::metrics(now).back();
    for (const auto& item : expected.items()) CHECK_MESSAGE(last.contains(item.key()), item.key());
    for (const char* key : {"step", "loss", "grad_norm", "lr", "samples", "tokens"})
      CHECK(last[key].get<double>() == Approx(expected[key].get<double>()).epsilon(1e-4));
  }
}

TEST_CASE("every released key is still declared") {
  std::istringstream reference(read_text(source_dir() + "/docs/reference.md"));
  std::set<std::string> declared;  // "OWNER KEY", as in keys.txt
  std::string owner;
  for (std::string line; std::getline(reference, line);) {
    if (line.starts_with("### ")) owner = line.substr(4);
    if (line.starts_with("| `"))
      declared.insert(owner + " " + line.substr(3, line.find('`', 3) - 3));
  }
  for (const auto& entry : fs::directory_iterator(kReleases)) {
    const fs::path& release = entry.path();
    std::istringstream keys(read_text(release / "keys.txt"));
    int count = 0;
    for (std::string key; std::getline(keys, key); ++count)
      CHECK_MESSAGE(declared.contains(key), key);
    CHECK(count > 300);
  }
}
