// Each input is read as it is, and again with a right checksum put before its first key.
#include "checkpoint/manifest.h"

#include "base/checksum.h"
#include "harness.h"

namespace {

void read(std::string_view text) {
  fuzz::file_with("step/manifest.json", text);
  fuzz::accepts<runtime::Error>("manifest.json", [] {
    const runtime::Manifest manifest = runtime::read_manifest("step");
    fuzz::require(manifest.step + 1 > 0 && manifest.data_position + manifest.dataset_size >= 0,
                  "counters can count on");
    for (const auto& parameter : manifest.parameters)
      fuzz::require(runtime::element_count(parameter.shape) * 8 >= 0, "a shape is possible");
    for (const auto& files : {manifest.rank_files, manifest.model_files}) {
      for (const auto& [name, hash] : files)
        fuzz::require(name.find('/') == std::string::npos && name != "..", "a name stays inside");
    }
  });
}

}  // namespace

void fuzz::try_input(std::string_view input) {
  read(input);
  if (!input.starts_with('{')) return;
  const auto with = [&](const std::string& checksum) {
    return fmt::format("{{\n \"checksum\": \"{}\",{}", checksum, input.substr(1));
  };
  read(with(runtime::checksum(with(std::string(16, '0')))));
}
