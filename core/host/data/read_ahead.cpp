#include "data/read_ahead.h"

#include "base/deferred_failure.h"

namespace runtime {

ReadAhead::ReadAhead(Loader::Source source, const Model& model, const Mesh& mesh, int64_t count,
                     size_t depth)
    : loader_(std::move(source), model, mesh), unread_(count), depth_(depth) {
  refill();
}

Batch ReadAhead::take() {
  if (batches_.empty()) fail("a step began although its batch could not be read");
  Batch batch = std::move(batches_.front());
  batches_.pop_front();
  return batch;
}

void ReadAhead::refill() {
  for (; unread_ > 0 && batches_.size() < depth_; --unread_) {
    if (!attempt_or_defer([&] { batches_.push_back(loader_.next()); })) unread_ = 0;
  }
}

}  // namespace runtime
