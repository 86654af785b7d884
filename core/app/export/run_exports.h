// Implements checkpoint.export, which writes exports into the run's folder.
#pragma once

#include "base/file.h"
#include "model/model.h"

namespace runtime {

// Throws before training if the exports would fail after it. One rank calls it.
void check_run_exports(const Experiment& experiment, const Model& model);

void write_run_exports(const Experiment& experiment, const fs::path& checkpoint);

}  // namespace runtime
