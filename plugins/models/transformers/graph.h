// A traced model, as read from a graph file. docs/transformers.md describes the format.
#pragma once

#include <optional>
#include <set>

#include "argument.h"

namespace transformers {

struct Segment {
  int32_t dimension;
  std::string name;
  int64_t size, granule;
};

struct Weight {
  std::string name;
  rt::Shape shape;                        // empty for a scalar
  std::vector<std::string> stored_names;  // the first is the one to export
  std::vector<std::string> tied_names;
  bool is_frozen, is_float32, is_transposed;
  std::optional<int32_t> init;  // RT_INIT_*, unless the tracer could not tell
  double scale;
  std::vector<float> values;
  int64_t zero_row;
  std::vector<Segment> segments;
  std::string style;  // for tensor parallelism, if it has no segments
};

struct Constant {
  rt_dtype dtype;
  rt::Shape shape;
  std::vector<uint8_t> bytes;
};

enum class Action : uint8_t {
  kOperator,
  kIds,
  kPositions,
  kTake,
  kNorm,
  kActivation,
  // The host sees the rows of all samples in one call of these.
  kEmbedding,
  kLinear,
  kAttention,
  kDropout
};

struct Step {
  Action action;
  std::string op, module;
  std::vector<Argument> args;
  std::vector<int32_t> outputs;
  std::vector<int32_t> last_uses;  // the values that the rest of the unit does not need
};

// A value that passes from one unit to later ones.
struct Carried {
  int32_t value;
  std::string key;
};

struct Unit {
  std::string name;
  std::vector<Step> steps;
  double flops_per_token, flops_per_token_pair;
  std::set<int32_t> parameters;
  std::vector<Carried> reads, writes;
};

// The logits are softcap * tanh(scale * linear(result) / softcap).
struct Head {
  int32_t weight, bias;  // -1 for no bias
  double scale, softcap;
};

// What transformers' class for the tokenizer made of its files, or why that failed.
struct TracedTokenizer {
  std::string refusal;
  Json parts{}, named_tokens{};
  std::string padding_side{};
};

struct Graph {
  static constexpr int64_t kFormat = 1, kMaxBytes = 1 << 28;

  // `name` starts each message.
  Graph(std::string_view text, const std::string& name);

  bool is_packed() const { return mixes_rows.empty(); }

  // These say what was traced.
  Json config;
  std::optional<TracedTokenizer> tokenizer;
  std::string class_name, made_with, tokenizer_hash;

  int64_t id_limit = 0, label_limit = 0, context_length = 0, max_length = 0;
  std::string length_reason, mixes_rows;
  std::vector<Weight> parameters;
  std::vector<rt::tokenizers::Regex> ignored_names;
  std::vector<Constant> constants;
  std::vector<std::vector<Size>> shapes;  // by value, for one sample
  std::vector<Unit> units;
  int32_t result = -1;  // [rows, width]: the head's input, or without a head the logits
  std::optional<Head> head;

 private:
  void read(const Json& stored);
  Step read_step(const Json& stored);
  void connect_units();
};

}  // namespace transformers
