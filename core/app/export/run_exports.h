// checkpoint.export: the exports that a run leaves in its own folder.
#pragma once

#include "base/file.h"
#include "model/model.h"

namespace runtime {

// Before training, on one rank: refuses a run whose exports would be refused after it.
void check_run_exports(const Experiment& experiment, const Model& model);

void write_run_exports(const Experiment& experiment, const fs::path& checkpoint);

}  // namespace runtime
