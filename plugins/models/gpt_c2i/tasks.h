// Implements `runtime sample` and `runtime prepare`.
#pragma once

#include <runtime/task.hpp>

#include "sampling/token_sampler.h"
#include "tokenizer.h"

namespace gpt_c2i {

// The interface through which the tasks use the model.
class Predictor {
 public:
  virtual ~Predictor() = default;

  virtual const Config& config() const = 0;
  virtual void load(const rt::Task& task) const = 0;
  // The first call takes one class per sample, and each later call one code per sample. Returns
  // fp32 [samples, vocabulary].
  virtual rt::Tensor next_logits(const rt::Batch& batch, const rt::Tensor& ids,
                                 bool are_classes) const = 0;
};

class Sampler {
 public:
  static std::vector<rt::Option> options();
  Sampler(const Predictor& model, const rt::Options& options, const rt::Task& task);

  int64_t piece_count() const { return (image_count() + batch_size_ - 1) / batch_size_; }
  void begin() const;
  void run(int64_t piece) const;
  void finish() const;

 private:
  struct Generated {
    rt::Tensor codes;   // [images, block size]
    rt::Tensor logits;  // [images, block size, vocabulary], if they are saved
  };

  int64_t image_count() const { return std::ssize(classes_) * per_class_; }
  int64_t class_of(int64_t image) const { return classes_[image / per_class_]; }
  std::string path_of(int64_t image, const char* suffix) const;
  Generated generate(int64_t first, int64_t count) const;

  const Predictor& model_;
  const Config& config_;
  rt::Task task_;
  std::vector<int64_t> classes_;
  int64_t per_class_, batch_size_, cfg_interval_;
  double cfg_scale_;
  sampling::TokenSampler sample_token_;
  bool saves_logits_;
  std::unique_ptr<Tokenizer> tokenizer_;
};

class Preparer {
 public:
  static std::vector<rt::Option> options();
  Preparer(const Predictor& model, const rt::Options& options, const rt::Task& task);

  int64_t piece_count() const { return std::ssize(images_); }
  void begin() const;
  void run(int64_t piece) const;
  void finish() const;

 private:
  struct Labelled {
    std::string path;
    int64_t label;
  };

  void find_images(const rt::Options& options, int64_t max_classes);
  std::filesystem::path folder_of(const char* kind, const char* suffix = "") const;

  std::filesystem::path folder_;
  std::unique_ptr<Tokenizer> tokenizer_;
  int64_t image_size_;
  std::string views_;
  double crop_range_;
  bool skips_damaged_;
  std::vector<std::string> classes_;
  std::vector<Labelled> images_;
};

}  // namespace gpt_c2i
