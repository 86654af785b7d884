// Prints the sections of `runtime plan`'s report.
#pragma once

#include "plan/search.h"

namespace runtime {

void print_job(const Model& model, const DummyBatch& data, const World& world,
               const DryRun& dry_run);
void print_memory(const DryRun& dry_run);
void print_traffic(const DryRun& dry_run);
void print_speed(const DryRun& dry_run, const DummyBatch& data, const Hardware& hardware);
void print_layouts(const std::vector<FittingLayout>& layouts, const DummyBatch& data);

}  // namespace runtime
