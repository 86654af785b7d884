#pragma once

#include "run/job.h"

namespace runtime {

// If the layout splits rows, throws for a model in which a row's values depend on the other rows
// that its rank has.
//
// Rank 0 runs the first samples of the data through all units, with three different sets of rows;
// see RowProbe. It leaves the layout, the strategies and the other ranks alone. Call it before the
// layout's set-up, while the device's memory is free.
void check_rows_stay_apart(Job& job, bool training);

}  // namespace runtime
