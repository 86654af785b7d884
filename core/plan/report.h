// What `runtime plan` prints.
#pragma once

#include "plan/search.h"

namespace runtime {

void print_job(const Model& model, const StandIn& data, const World& world,
               const Rehearsal& rehearsal);
void print_memory(const Rehearsal& rehearsal);
void print_traffic(const Rehearsal& rehearsal);
void print_layouts(const std::vector<FittingLayout>& layouts);

}  // namespace runtime
