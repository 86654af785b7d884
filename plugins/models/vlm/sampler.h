// Implements `runtime sample`, which generates answers to prompts.
#pragma once

#include <runtime/kit/chat.hpp>

#include "sampling/token_sampler.h"
#include "vlm.h"

namespace vlm {

class Sampler {
 public:
  static std::vector<rt::Option> options();
  Sampler(const Vlm& model, const rt::Options& options, const rt::Task& task);

  int64_t piece_count() const { return std::ssize(requests_); }
  void begin() const;
  void run(int64_t piece) const;
  void finish() const;

 private:
  struct Request {
    std::string prompt;
    std::vector<std::string> images;
    rt::chat::Encoded encoded;
  };

  void read_requests(const rt::Options& options);
  rt::files::Path path_of(int64_t piece, const char* suffix) const;

  const Vlm& model_;
  rt::Task task_;
  rt::chat::Processor processor_;
  sampling::TokenSampler sample_token_;
  int64_t max_new_tokens_;
  bool saves_logits_;
  std::vector<Request> requests_;
};

}  // namespace vlm
