// The host's calls of LibTorch's GPU operators, as operators that Python can call and watch.
#include <torch/library.h>

#include "ops/flash_attention.h"
#include "ops/fusing.h"
#include "preflight/format_checks.h"
#include "quantise/linear.h"

namespace runtime {
namespace {

at::Tensor quantised(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias,
                     int64_t recipe_number, bool emulated, int64_t key) {
  Recipe recipe = checked_recipes().at(recipe_number).second;
  recipe.emulated = emulated;
  return quantised_linear(input, {{{weight}, {bias}}}, {recipe, RandomKey(key)})[0];
}

// `segments` has the five numbers of each kernels::AttentionSegment.
at::Tensor attend(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                  int64_t head_size, bool causal, int64_t window, at::IntArrayRef segments,
                  bool by_flash) {
  AttentionOptions options{head_size, 0.3, causal, window};
  for (const int64_t* at = segments.begin(); at != segments.end(); at += 5)
    options.segments.push_back({at[0], at[1], at[2], at[3], at[4]});
  return by_flash ? flash_attention(query, key, value, options,
                                    choose_attention_kernel(query, key, options))
                  : attention(query, key, value, options);
}

void add_weight_gradient(const at::Tensor& weight, const at::Tensor& buffer,
                         const at::Tensor& input, const at::Tensor& gradient) {
  ProjectionGradients({{weight, buffer}}).add(input, gradient);
}

}  // namespace

TORCH_LIBRARY(host, library) {
  library.def("quantised", quantised);
  library.def("attend", attend);
  library.def("add_weight_gradient", add_weight_gradient);
}

}  // namespace runtime
