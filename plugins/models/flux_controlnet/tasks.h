// Implements `runtime sample` and `runtime prepare`.
#pragma once

#include <runtime/kit/captions.hpp>
#include <runtime/kit/images.hpp>

#include "flux_controlnet.h"
#include "prepared/writer.h"

namespace flux {

class Sampler {
 public:
  static std::vector<rt::Option> options();
  Sampler(const Flux& model, const rt::Options& options, const rt::Task& task);

  int64_t piece_count() const { return requests_ * repeats_; }
  void begin() const;
  void run(int64_t piece) const;
  void finish() const;

 private:
  void read_requests();
  rt::files::Path path_of(int64_t piece) const;
  // Returns the control image at the output's size, or a blank image if there is no ControlNet.
  rt::images::Image canvas(int64_t request) const;
  void fill(const rt::Sample& sample, int64_t request, const rt::images::Image& control) const;
  rt::Tensor denoise(const rt::Batch& batch, int64_t tokens) const;

  const Flux& model_;
  rt::Options options_;
  rt::Task task_;
  int64_t repeats_, requests_ = 1, token_side_ = 0;
  std::vector<rt::files::Path> controls_;
  std::vector<std::string> prompts_;
  rt::tokenizers::CaptionTokenizer t5_, clip_;
  rt::Tensor noise_;
};

class Preparer : public prepared::Writer {
 public:
  Preparer(const Flux& model, const rt::Options& options, const rt::Task& task);

 private:
  std::vector<Fields> prepare(const rt::Batch& batch) const override;

  const Flux& model_;
};

}  // namespace flux
