// The fused CPU kernels. Each takes fp32 arrays, runs on one thread, and uses the SIMD
// instructions detected at run time. They do not use LibTorch: ops/ distributes the work over
// threads, and holds the reference implementations.
#pragma once

#include <cstdint>

namespace runtime::kernels {

struct StridedMatrix {
  const float* data;
  int64_t row_stride, column_stride;

  // Returns the matrix that starts at this element.
  StridedMatrix at(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};

// result[rows, columns] = left[rows, depth] right[depth, columns] + bias, or with `accumulates`,
// result += left right. Each element's value is the same in whichever part it is computed.
struct Matmul {
  int64_t rows, columns, depth;
  StridedMatrix left, right;
  const float* bias;  // [columns] or null
  bool accumulates;
  float* result;
  int64_t result_stride;

  Matmul part(int64_t row, int64_t row_count, int64_t column, int64_t column_count) const {
    return {row_count,
            column_count,
            depth,
            left.at(row, 0),
            right.at(0, column),
            bias != nullptr ? bias + column : nullptr,
            accumulates,
            result + row * result_stride + column,
            result_stride};
  }
};

void matmul(const Matmul& problem);

struct NormRows {
  int64_t count, width;
  bool centred;         // layer norm, as opposed to RMS
  const float* weight;  // [width] or null
};

// `residual` and `sum` are both null or both set. `statistics` is [count, 2]: mean, 1 / standard
// deviation.
void norm_forward(const NormRows& rows, float eps, const float* input, const float* residual,
                  const float* bias, float* sum, float* output, float* statistics);
// `sum_gradient` may be null. Adds to `parameter_gradients`, [2, width]: weight, bias; or null.
void norm_backward(const NormRows& rows, const float* sum, const float* statistics,
                   const float* output_gradient, const float* sum_gradient, float* input_gradient,
                   float* parameter_gradients);

// `kind` is RT_GELU or another activation constant. The multiplier's pointers may be null.
void activation_forward(int32_t kind, int64_t count, const float* input, const float* multiplier,
                        float* output);
void activation_backward(int32_t kind, int64_t count, const float* input, const float* multiplier,
                         const float* output_gradient, float* input_gradient,
                         float* multiplier_gradient);

struct Rotation {
  int64_t heads, head_size;
  bool adjacent;
  float direction;         // -1 for the backward pass
  const float *cos, *sin;  // [table rows, head_size / 2]
};

void rotate(const Rotation& rotation, int64_t rows, const int64_t* table_rows, const float* input,
            float* output);

// Consecutive queries of one sample, and all of that sample's keys.
struct AttentionSegment {
  int64_t query_row, query_count, query_position;
  int64_t key_row, key_count;

  bool operator==(const AttentionSegment&) const = default;
};

struct AttentionProblem {
  int64_t heads, kv_heads, head_size;
  float scale;
  bool causal;
  int64_t window;  // 0 for none
  const float *query, *key, *value;
  float* output;
  float* log_sums;  // [query rows, heads]
};

struct AttentionGradients {
  const float* output;
  float* query;
  float *key, *value;  // accumulated into
};

// Each covers the query heads that share `kv_head`.
void attention_forward(const AttentionProblem& problem, const AttentionSegment& segment,
                       int64_t kv_head);
void attention_backward(const AttentionProblem& problem, const AttentionSegment& segment,
                        int64_t kv_head, const AttentionGradients& gradients);

// Computes result = factor * row, or with `accumulates`, result += factor * row.
void scale_row(int64_t count, const float* row, float factor, bool accumulates, float* result);
float dot(int64_t count, const float* left, const float* right);

float log_sum_exp(const float* logits, int64_t count);
// Computes logits = exp(logits - log_sum) * factor
void scaled_softmax(float* logits, int64_t count, float log_sum, float factor);

// The coefficients of one parameter's optimizer update, with the step's schedule and bias
// correction applied.
struct Update {
  bool adam;
  float gradient_scale;  // for clipping
  float coupled_decay;   // times the weight, added to the gradient
  float weight_scale;    // decoupled decay
  float step_size;
  float first_decay, first_gain;    // first = first * decay + gradient * gain
  float second_decay, second_gain;  // likewise, with the gradient's square
  float second_correction;          // times the root of the second moment
  float eps;
  float ema_gain;  // ema += (weight - ema) * gain
};

// The moments, `ema` and `bfloat16_copy` may be null.
void update(const Update& update, int64_t count, const float* gradient, float* weight,
            float* first_moment, float* second_moment, float* ema, uint16_t* bfloat16_copy);
double sum_of_squares(const float* values, int64_t count);

}  // namespace runtime::kernels
