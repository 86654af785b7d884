#pragma once

#include <deque>

#include "data/loader.h"

namespace runtime {

// Takes batches from the loader before their steps begin. A rank that cannot read one then has the
// time to tell the others, and all of them stop and save before that step.
class ReadAhead {
 public:
  // Reads the first `depth` of `count` batches.
  ReadAhead(Loader::Source source, const Model& model, const Mesh& mesh, int64_t count,
            size_t depth);

  Batch take();
  // Replaces the batches taken. A failure is deferred, and no later batch is read.
  void refill();

 private:
  Loader loader_;
  int64_t unread_;
  size_t depth_;
  std::deque<Batch> batches_;
};

}  // namespace runtime
