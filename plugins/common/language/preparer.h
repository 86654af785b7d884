// Implements `runtime prepare`, which saves each sample's ids, labels and pixels as the model gets
// them, or prints a few samples as text.
#pragma once

#include "language/model.h"
#include "prepared/writer.h"

namespace language {

// For this task, the model's last unit has no parameters.
class Preparer : public prepared::Writer {
 public:
  static std::vector<rt::Option> options();
  Preparer(const Model& model, const rt::Options& options, const rt::Task& task);

  int64_t piece_count() const override { return shown_ > 0 ? 0 : Writer::piece_count(); }
  void begin() const override { shown_ > 0 ? show() : Writer::begin(); }
  void finish() const override {
    if (shown_ == 0) Writer::finish();
  }

 private:
  std::vector<Fields> prepare(const rt::Batch& batch) const override;
  void show() const;

  const Model& model_;
  rt::Task task_;
  int64_t shown_;
};

}  // namespace language
