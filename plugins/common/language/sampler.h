// Implements `runtime sample`, which generates answers to prompts.
#pragma once

#include "language/model.h"
#include "language/requests.h"
#include "sampling/token_sampler.h"

namespace language {

class Sampler {
 public:
  static std::vector<rt::Option> options();
  Sampler(const Model& model, const rt::Options& options, const rt::Task& task);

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

  int64_t room_after(const Request& request, const rt::Options& options) const;
  rt::Batch batch_of(int64_t first, int64_t count) const;
  bool has_ended(const Answer& answer) const;
  void write(int64_t number, const Answer& answer) const;
  rt::files::Path path_of(int64_t number, const char* suffix) const;

  const Model& model_;
  rt::Task task_;
  rt::chat::Processor processor_;
  sampling::TokenSampler sample_token_;
  int64_t max_new_tokens_, batch_samples_;
  bool saves_logits_;
  std::vector<Request> requests_;
  std::vector<int64_t> rooms_;  // the most tokens of each request's answer
};

}  // namespace language
