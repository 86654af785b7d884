// Gets the graph of a config: from a checkpoint, from the cache, or from the tracer.
#pragma once

#include <runtime/model.hpp>

#include "config.h"
#include "graph.h"

namespace transformers {

// All ranks call this, and only rank 0 may need Python.
Graph obtain_graph(rt::Model& model, const Config& config);

}  // namespace transformers
