#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace runtime {

// Holds the loss terms and the model's own metrics, under their keys in metrics.jsonl.
using NamedValues = std::vector<std::pair<std::string, double>>;

struct StepMetrics {
  int64_t step = 0;  // 1 after the first update
  double loss = 0;
  double grad_norm = 0;
  double lr = 0;
  int64_t samples = 0;
  int64_t skipped_samples = 0;  // damaged samples, in the whole run so far
  int64_t tokens = 0;
  double flops = 0;
  double seconds = 0;
  double save_seconds = 0;           // the part spent saving the previous step's checkpoint
  double data_seconds = 0;           // the longest time that a rank waited for data
  int64_t peak_memory_bytes = 0;     // the maximum over all ranks
  int64_t peak_tensor_bytes = 0;     // the part of it that tensors take
  int64_t peak_reserved_bytes = 0;   // on a GPU, what the allocator holds for those
  int64_t allocator_retries = 0;     // on a GPU, in the whole run so far
  std::optional<double> loss_scale;  // under fp16
  std::optional<double> mfu;         // the fraction of the GPUs' peak FLOP/s, if known
  NamedValues named{};
  std::vector<std::pair<std::string, int64_t>> counts{};  // of each dataset of a mixture

  double tokens_per_second() const { return static_cast<double>(tokens) / seconds; }
};

struct ValidationMetrics {
  int64_t step = 0;
  double loss = 0;
  std::optional<double> perplexity;  // for a model with a cross-entropy term
  int64_t samples = 0;
  int64_t tokens = 0;
  NamedValues named{};
};

}  // namespace runtime
