// Implements `runtime sample`, which generates answers to prompts.
#pragma once

#include "requests.h"
#include "sampling/token_sampler.h"
#include "vlm.h"

namespace vlm {

class Sampler {
 public:
  static std::vector<rt::Option> options();
  Sampler(const Vlm& model, const rt::Options& options, const rt::Task& task);

  int64_t piece_count() const {
    return (std::ssize(requests_) + batch_samples_ - 1) / batch_samples_;
  }
  void begin() const;
  void run(int64_t piece) const;
  void finish() const;

 private:
  struct Answer {
    std::vector<double> uniforms;  // one for each token
    std::vector<int64_t> ids{};
    std::vector<rt::Tensor> logits{};
  };

  rt::Batch batch_of(int64_t first, int64_t count) const;
  bool has_ended(const Answer& answer) const;
  void write(int64_t number, const Answer& answer) const;
  rt::files::Path path_of(int64_t number, const char* suffix) const;

  const Vlm& model_;
  rt::Task task_;
  rt::chat::Processor processor_;
  sampling::TokenSampler sample_token_;
  int64_t max_new_tokens_, batch_samples_;
  bool saves_logits_;
  std::vector<Request> requests_;
};

}  // namespace vlm
