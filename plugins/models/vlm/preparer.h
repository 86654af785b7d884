// Implements `runtime prepare`, which saves each sample's ids, labels and pixels as the model gets
// them.
#pragma once

#include "prepared/writer.h"
#include "vlm.h"

namespace vlm {

// For this task, the model's last unit has no parameters.
class Preparer : public prepared::Writer {
 public:
  Preparer(const Vlm& model, const rt::Options& options, const rt::Task& task)
      : Writer(options, task), model_(model) {
    task.load(model.unit_count() - 1, model.unit_count());
  }

 private:
  std::vector<Fields> prepare(const rt::Batch& batch) const override {
    std::vector<Fields> samples;
    batch.run(model_.unit_count() - 1, [&](const rt::Pass& pass) {
      samples.resize(pass.sample_count());
      int32_t index = 0;
      for (const rt_field* field : model_.blueprint.fields()) {
        const std::vector<rt::Tensor> values = pass[rt::Field{index++}].by_sample();
        for (size_t i = 0; i < samples.size(); ++i) {
          if (values[i].numel() > 0 || (field->flags & RT_FIELD_OPTIONAL) == 0)
            samples[i][field->name] = values[i];
        }
      }
    });
    return samples;
  }

  const Vlm& model_;
};

}  // namespace vlm
