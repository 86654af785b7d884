// Implements `runtime prepare` for a model that turns [data] into files for the `tensors` dataset.
#pragma once

#include <map>

#include <runtime/kit/files.hpp>
#include <runtime/task.hpp>

namespace prepared {

class Writer {
 public:
  static std::vector<rt::Option> options();
  Writer(const rt::Options& options, const rt::Task& task);
  virtual ~Writer() = default;

  virtual int64_t piece_count() const { return (size_ + file_samples_ - 1) / file_samples_; }
  virtual void begin() const;
  void run(int64_t piece) const;
  virtual void finish() const;

 protected:
  using Fields = std::map<std::string, rt::Tensor>;
  // Returns the fields of each sample in the batch.
  virtual std::vector<Fields> prepare(const rt::Batch& batch) const = 0;

 private:
  rt::files::Path path_of(int64_t piece, const char* suffix = "") const;

  rt::Task task_;
  int64_t size_, file_samples_, batch_samples_;
};

}  // namespace prepared
