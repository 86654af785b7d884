#include "tower.h"

#include <cmath>

#include "components/layer.h"

namespace flux {
namespace {

using components::Features;
using rt::op;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

constexpr int64_t kSinusoidWidth = 256;
constexpr double kWavelength = 10000;

// Returns kWavelength^(-k / count) for each k below count.
Tensor frequencies(int64_t count, rt_dtype dtype) {
  return op<"exp">()(rt::arange(count, dtype) * -std::log(kWavelength) /
                     static_cast<double>(count));
}

// Published weights were trained with values * 1000 rounded to the compute dtype: 3.5 gives 3504 in
// bf16.
Tensor sinusoid(const Pass& pass, const Tensor& values) {
  const Tensor scaled = rt::to(rt::to(values, pass.compute_dtype()) * 1000, RT_FLOAT32);
  const Tensor angles = scaled * frequencies(kSinusoidWidth / 2, RT_FLOAT32);
  return rt::to(rt::cat({rt::cos(angles), rt::sin(angles)}, 1), pass.compute_dtype());
}

Tensor run_mlp(const Stream& rows, const Tensor& x, const Mlp& mlp, int32_t activation) {
  return rt::linear(rows, rt::activation(rows, activation, rt::linear(rows, x, mlp.in)), mlp.out);
}

// As in diffusers, fp16 saturates here.
Tensor add_branch(const Stream& rows, const Tensor& x, const Tensor& gate, const Tensor& branch) {
  const Tensor sum = rt::add_gated(rows, x, gate, branch);
  return sum.dtype() == RT_FLOAT16 ? op<"clamp">()(sum, -65504, 65504) : sum;
}

}  // namespace

// ---- The forward pass ----

Tensor Tower::embed(const Pass& pass, const Tokens& tokens, const Tensor& added) const {
  const Stream samples = pass.samples();
  Tensor vector = run_mlp(samples, sinusoid(pass, pass.read("sigma")), time_in_, RT_SILU);
  if (dimensions.guidance_embeds)
    vector =
        vector + run_mlp(samples, sinusoid(pass, pass.read("guidance")), guidance_in_, RT_SILU);
  vector = vector + run_mlp(samples, pass.read("pooled"), pooled_in_, RT_SILU);
  pass.write(vector_key.c_str(), rt::activation(samples, RT_SILU, vector));

  const Tensor image =
      rt::linear(tokens.image, rt::to(pass.read("noisy"), pass.compute_dtype()), image_in_);
  return tokens.join(rt::linear(tokens.text, pass.read("text"), text_in_),
                     added ? image + added : image);
}

std::vector<Tensor> Tower::modulation(const Pass& pass, const rt::Linear& linear,
                                      int32_t pieces) const {
  return rt::split(rt::linear(pass.samples(), pass.read(vector_key.c_str()), linear),
                   rt::Shape(pieces, dimensions.width()), 1);
}

// Each axis rotates separate channels of a head. Positions are 0 on the first axis and for all
// text.
void Tower::write_rotary_tables(const Pass& pass, const Tokens& tokens,
                                const Dimensions& dimensions) {
  std::array<std::vector<double>, 3> places;
  for (size_t i = 0; i < tokens.grids.size(); ++i) {
    const auto [down, across] = tokens.grids[i];
    for (std::vector<double>& axis : places) axis.insert(axis.end(), tokens.text_lengths[i], 0);
    for (int64_t token = 0; token < down * across; ++token) {
      const auto [row, column] = std::div(token, across);
      places[0].push_back(0);
      places[1].push_back(static_cast<double>(row));
      places[2].push_back(static_cast<double>(column));
    }
  }
  std::vector<Tensor> by_axis;
  for (size_t axis = 0; axis < places.size(); ++axis) {
    by_axis.push_back(rt::outer(Tensor::of(places[axis], {std::ssize(places[axis])}),
                                frequencies(dimensions.axes_dims_rope[axis] / 2, RT_FLOAT64)));
  }
  const Tensor angles = rt::cat(by_axis, 1);
  pass.write("cos", rt::to(rt::cos(angles), RT_FLOAT32));
  pass.write("sin", rt::to(rt::sin(angles), RT_FLOAT32));
}

Tensor Tower::attend(const Pass& pass, const Tokens& tokens,
                     const std::array<Tensor, 3>& projected) const {
  // This is the default scale. If it is left unset here, GCC 14 wrongly warns about it.
  const double scale = 1 / std::sqrt(static_cast<double>(dimensions.attention_head_dim));
  return rt::attention(tokens.all, projected[0], projected[1], projected[2],
                       {.head_size = dimensions.attention_head_dim,
                        .scale = scale,
                        .cos = pass.read("cos"),
                        .sin = pass.read("sin"),
                        .table_rows = rt::arange(tokens.all.info().whole_rows, RT_INT64),
                        .pairing = RT_ROTARY_ADJACENT});
}

Tensor Tower::run(const Pass& pass, const Tokens& tokens, const DoubleBlock& block) const {
  enum Piece : uint8_t { kShift, kScale, kGate, kMlpShift, kMlpScale, kMlpGate, kPieces };
  struct State {
    const Stream& rows;
    const DoubleBlock::Half& half;
    Tensor x;
    std::vector<Tensor> pieces;
    std::array<Tensor, 3> projected;
  };
  const auto before_attention = [&](const Stream& rows, const DoubleBlock::Half& half) {
    const std::vector<Tensor> pieces = modulation(pass, half.modulation, kPieces);
    const auto [normed, x] = rt::add_norm(rows, rows.filter(pass.read(x_key.c_str())), {},
                                          kPlainNorm, {pieces[kScale], pieces[kShift]});
    const Projections& to = half.projections;
    const auto [query, key, value] = rt::linear(rows, normed, {to.query, to.key, to.value});
    return State{
        rows,
        half,
        x,
        pieces,
        {components::normalize_heads(rows, query, dimensions.attention_head_dim, to.query_norm),
         components::normalize_heads(rows, key, dimensions.attention_head_dim, to.key_norm),
         value}};
  };
  const State text = before_attention(tokens.text, block.text);
  const State image = before_attention(tokens.image, block.image);

  const auto joined = [&](size_t i) { return tokens.join(text.projected[i], image.projected[i]); };
  const Tensor attended = attend(pass, tokens, {joined(0), joined(1), joined(2)});

  const auto after_attention = [&](const State& state) {
    const auto& [rows, half, before, pieces, projected] = state;
    const Tensor sum = add_branch(rows, before, pieces[kGate],
                                  rt::linear(rows, rows.filter(attended), half.output));
    const auto [normed, x] =
        rt::add_norm(rows, sum, {}, kPlainNorm, {pieces[kMlpScale], pieces[kMlpShift]});
    return add_branch(rows, x, pieces[kMlpGate], run_mlp(rows, normed, half.mlp, RT_GELU_TANH));
  };
  const Tensor text_rows = after_attention(text);
  return tokens.join(text_rows, after_attention(image));
}

Tensor Tower::run(const Pass& pass, const Tokens& tokens, const SingleBlock& block) const {
  enum Piece : uint8_t { kShift, kScale, kGate, kPieces };
  const Stream& rows = tokens.all;
  const std::vector<Tensor> pieces = modulation(pass, block.modulation, kPieces);
  const auto [normed, x] = rt::add_norm(rows, pass.read(x_key.c_str()), {}, kPlainNorm,
                                        {pieces[kScale], pieces[kShift]});
  const Projections& to = block.projections;
  const auto [query, key, value, inner] =
      rt::linear(rows, normed, {to.query, to.key, to.value, block.mlp_in});
  const Tensor attended = attend(
      pass, tokens,
      {components::normalize_heads(rows, query, dimensions.attention_head_dim, to.query_norm),
       components::normalize_heads(rows, key, dimensions.attention_head_dim, to.key_norm), value});
  const Tensor both = rt::cat({attended, rt::activation(rows, RT_GELU_TANH, inner)}, 1);
  return add_branch(rows, x, pieces[kGate], rt::linear(rows, both, block.output));
}

Tensor Tower::run_block(const Pass& pass, const Tokens& tokens, int64_t block) const {
  return block < dimensions.num_layers ? run(pass, tokens, doubles_[block])
                                       : run(pass, tokens, singles_[block - dimensions.num_layers]);
}

// ---- Declarations ----

Tower::Tower(rt::Model& model, const char* name, const Dimensions& sizes, uint32_t flags,
             const Tower* original)
    : dimensions(sizes),
      part(model, name, flags),
      x_key(rt::text(name, " x")),
      vector_key(rt::text(name, " vector")) {
  if (original != nullptr) part.copy_from(original->part);
  const int64_t width = sizes.width();
  const auto add_embedder = [&](const std::string& kind, int64_t in) {
    const std::string prefix = "time_text_embed." + kind + "_embedder.linear_";
    return add_mlp(prefix + "1", prefix + "2", in, width);
  };
  image_in_ = part.linear("x_embedder", sizes.in_channels, width);
  text_in_ = part.linear("context_embedder", sizes.joint_attention_dim, width);
  time_in_ = add_embedder("timestep", kSinusoidWidth);
  if (sizes.guidance_embeds) guidance_in_ = add_embedder("guidance", kSinusoidWidth);
  pooled_in_ = add_embedder("text", sizes.pooled_projection_dim);
  parameters_.push_back(part.take_added());

  const Features heads = Features::heads(sizes.num_attention_heads, sizes.attention_head_dim),
                 inner = Features::mlp(4 * width);
  for (int64_t index = 0; index < block_count(); ++index) {
    const std::string block = block_name(index);
    if (index < sizes.num_layers) {
      doubles_.push_back({add_half(block, /*is_text=*/true), add_half(block, /*is_text=*/false)});
    } else {
      singles_.push_back({part.linear(block + ".norm.linear", width, 3 * width),
                          add_projections(block + ".attn.", /*is_text=*/false),
                          part.linear(block + ".proj_mlp", width, inner),
                          part.linear(block + ".proj_out", heads + inner, width)});
    }
    parameters_.push_back(part.take_added());
  }
}

Mlp Tower::add_mlp(const std::string& in, const std::string& out, int64_t width,
                   const Features& inner) {
  return {part.linear(in, width, inner), part.linear(out, inner, dimensions.width())};
}

Projections Tower::add_projections(const std::string& attention, bool is_text) {
  const int64_t head_size = dimensions.attention_head_dim;
  const auto linear = [&](const std::string& letter) {
    return part.linear(attention + (is_text ? "add_" + letter + "_proj" : "to_" + letter),
                       dimensions.width(),
                       Features::heads(dimensions.num_attention_heads, head_size));
  };
  const auto norm = [&](const char* letter) {
    return part.norm(attention + (is_text ? "norm_added_" : "norm_") + letter, RT_NORM_RMS,
                     head_size, 1e-6);
  };
  return {linear("q"), linear("k"), linear("v"), norm("q"), norm("k")};
}

DoubleBlock::Half Tower::add_half(const std::string& block, bool is_text) {
  const int64_t width = dimensions.width();
  const std::string context = is_text ? "_context" : "", mlp = block + ".ff" + context;
  return {
      part.linear(block + ".norm1" + context + ".linear", width, 6 * width),
      add_projections(block + ".attn.", is_text),
      part.linear(block + (is_text ? ".attn.to_add_out" : ".attn.to_out.0"),
                  Features::heads(dimensions.num_attention_heads, dimensions.attention_head_dim),
                  width),
      add_mlp(mlp + ".net.0.proj", mlp + ".net.2", width, Features::mlp(4 * width))};
}

std::string Tower::block_name(int64_t block) const {
  return block < dimensions.num_layers
             ? rt::text("transformer_blocks.", block)
             : rt::text("single_transformer_blocks.", block - dimensions.num_layers);
}

rt::UnitSpec Tower::embedding_unit() const {
  return {part.name() + ".embedders",
          parameters_[0],
          {"noisy", "text", "pooled", "sigma", "guidance"},
          {x_key, vector_key}};
}

rt::UnitSpec Tower::block_unit(int64_t block) const {
  const auto width = static_cast<double>(dimensions.width());
  return {.name = part.name() + "." + block_name(block),
          .parameters = parameters_[block + 1],
          .reads = {x_key, vector_key, "cos", "sin"},
          .writes = {x_key},
          .flops_per_token = 24 * width * width,
          .flops_per_token_pair = 4 * width,
          .flags = RT_UNIT_BLOCK};
}

}  // namespace flux
