#include "qwen/tower.h"

#include "../config.h"
#include "names.h"

namespace vlm {
namespace {

using components::Features;
using rt::Pass;
using rt::Stream;
using rt::Tensor;

constexpr double kTowerEps = 1e-6;

// Moves the same rows to another stream. Ranks communicate only if a strategy splits rows.
Tensor moved(const Tensor& x, const Stream& from, const Stream& to) {
  return from.get() == to.get() ? x : to.take(from.whole(x));
}

}  // namespace

// ---- The forward pass ----

// Windows are tiled from the top left, and are smaller at the edges.
std::vector<Tower::Window> Tower::windows_of(const std::vector<Frame>& frames, Rows rows) const {
  const int64_t side =
      rows == Rows::kWindows && embedding_.window > 0 ? embedding_.window : INT32_MAX;
  std::vector<Window> windows;
  for (const Frame& frame : frames) {
    for (int64_t top = 0; top < frame.down; top += side) {
      for (int64_t left = 0; left < frame.across; left += side)
        windows.push_back({&frame, top, left, std::min(side, frame.down - top),
                           std::min(side, frame.across - left)});
    }
  }
  return windows;
}

Stream Tower::stream_of(const Pass& pass, const std::vector<Frame>& frames, Rows rows) const {
  const bool is_cells = rows == Rows::kCells;
  std::vector<int64_t> lengths, samples;
  for (const Window& window : windows_of(frames, rows)) {
    lengths.push_back(window.down * window.across * (is_cells ? 1 : sizes_.cell_patches()));
    samples.push_back(window.frame->sample);
  }
  const bool is_windows = rows == Rows::kWindows && embedding_.window > 0;
  return pass.parts(is_cells ? "cells" : is_windows ? "windows" : "frames", lengths, samples);
}

// Interpolates the grid bilinearly. `places` has each patch's row and column, from 0 to 1.
Tensor Tower::learned_positions(const Pass& pass, const Stream& rows,
                                const std::vector<float>& places) const {
  const auto side = static_cast<int64_t>(std::sqrt(embedding_.positions));
  std::vector<int64_t> corners;
  std::vector<float> weights;
  for (size_t i = 0; i < places.size(); i += 2) {
    const float y = places[i] * static_cast<float>(side - 1),
                x = places[i + 1] * static_cast<float>(side - 1);
    const float down = y - std::floor(y), right = x - std::floor(x);
    for (const auto& [row, row_weight] : {std::pair(y, 1 - down), {y + 1, down}}) {
      for (const auto& [column, weight] : {std::pair(x, 1 - right), {x + 1, right}}) {
        corners.push_back(std::min(static_cast<int64_t>(row), side - 1) * side +
                          std::min(static_cast<int64_t>(column), side - 1));
        weights.push_back(row_weight * weight);
      }
    }
  }
  const int64_t patches = std::ssize(places) / 2;
  const Tensor own = rows.take(Tensor::of(corners, {patches, 4}));
  const Tensor values =
      rt::reshape(rt::index_select(pass[positions_], 0, rt::reshape(own, {own.numel()})),
                  {own.size(0), 4, embedding_.width});
  return rt::sum(
      values * rt::to(rows.take(Tensor::of(weights, {patches, 4, 1})), pass.compute_dtype()), 1);
}

void Tower::embed(const Pass& pass) const {
  const std::vector<Frame> frames = grids_.frames_of(pass);
  const int64_t merge = sizes_.spatial_merge_size, cell_patches = sizes_.cell_patches();
  std::array<int64_t, 2> next_cell{};  // among the pixels, for images and for videos
  for (const Frame& frame : frames) next_cell[1] += frame.is_video ? 0 : frame.cells();

  std::vector<int64_t> sources;
  std::vector<float> coordinates, places;  // each [patches, 2]
  int64_t first_cell = 0;
  for (const auto& [frame, top, left, down, across] : windows_of(frames, Rows::kWindows)) {
    int64_t& next = next_cell[frame->is_video ? 1 : 0];
    if (top == 0 && left == 0) first_cell = std::exchange(next, next + frame->cells());
    for (int64_t i = 0; i < down * across * cell_patches; ++i) {
      const auto [cell, patch] = std::div(i, cell_patches);
      const int64_t row = top + cell / across, column = left + cell % across;
      sources.push_back((first_cell + row * frame->across + column) * cell_patches + patch);
      for (const auto& [place, count] : {std::pair(row * merge + patch / merge, frame->down),
                                         {column * merge + patch % merge, frame->across}}) {
        coordinates.push_back(static_cast<float>(place));
        places.push_back(coordinates.back() /
                         static_cast<float>(std::max<int64_t>(count * merge - 1, 1)));
      }
    }
  }

  const Stream rows = stream_of(pass, frames, Rows::kWindows);
  const Tensor pixels = rt::index_select(grids_.patches_of(pass), 0, rows.take(as_tensor(sources)));
  const Tensor x = rt::op<"linear">()(rt::to(pixels, pass.compute_dtype()),
                                      rt::reshape(pass[patch_weight_], {embedding_.width, -1}),
                                      pass[patch_bias_]);
  pass.write("patches", positions_ ? x + learned_positions(pass, rows, places) : x);

  // The first half of a head's angles follows the patch's row, and the second its column.
  const int64_t patches = std::ssize(sources), count = embedding_.width / sizes_.num_heads / 4;
  std::vector<float> frequencies;
  for (int64_t i = 0; i < count; ++i)
    frequencies.push_back(static_cast<float>(
        std::pow(sizes_.rope_theta, -static_cast<double>(i) / static_cast<double>(count))));
  const Tensor angles =
      rt::reshape(rt::outer(as_tensor(coordinates), as_tensor(frequencies)), {patches, 2 * count});
  pass.write("patch cos", rt::cos(angles));
  pass.write("patch sin", rt::sin(angles));
}

void Tower::run_block(const Pass& pass, const components::Layer& layer, Rows rows) const {
  const std::vector<Frame> frames = grids_.frames_of(pass);
  const Stream carried = stream_of(pass, frames, Rows::kWindows),
               own = stream_of(pass, frames, rows);
  const Tensor x = layer(own, moved(pass.read("patches"), carried, own),
                         {.cos = pass.read("patch cos"),
                          .sin = pass.read("patch sin"),
                          .table_rows = rt::arange(own.info().whole_rows, RT_INT64)});
  pass.write("patches", moved(x, own, carried));
}

// Returns the features of all cells, in the order of their tokens.
Tensor Tower::merge(const Pass& pass, const MergerWeights& weights) const {
  const std::vector<Frame> frames = grids_.frames_of(pass);
  const Stream patches = stream_of(pass, frames, Rows::kWindows),
               cells = stream_of(pass, frames, Rows::kCells);
  Tensor x = pass.read("patches");
  if (!weights.norms_cells) x = rt::norm(patches, x, weights.norm);
  x = cells.take(rt::reshape(patches.whole(x),
                             {cells.info().whole_rows, sizes_.cell_patches() * embedding_.width}));
  if (weights.norms_cells) x = rt::norm(cells, x, weights.norm);
  x = rt::activation(cells, RT_GELU, rt::linear(cells, x, weights.first));
  x = cells.whole(rt::linear(cells, x, weights.second));
  if (embedding_.window == 0) return x;

  std::vector<int64_t> order(x.size(0));
  int64_t next = 0, first = 0;
  for (const auto& [frame, top, left, down, across] : windows_of(frames, Rows::kWindows)) {
    if (top == 0 && left == 0) first = next;
    for (int64_t cell = 0; cell < down * across; ++cell)
      order[first + (top + cell / across) * frame->across + left + cell % across] = next++;
  }
  return rt::index_select(x, 0, as_tensor(order));
}

void Tower::count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const {
  const std::vector<Frame> frames = grids_.frames_of(sample);
  std::map<Rows, rt_unit_work> work;
  for (const Rows rows : {Rows::kWindows, Rows::kFrames, Rows::kCells}) {
    for (const Window& window : windows_of(frames, rows)) {
      const auto count = static_cast<double>(window.down * window.across *
                                             (rows == Rows::kCells ? 1 : sizes_.cell_patches()));
      work[rows].rows += count;
      work[rows].pairs += count * count;
    }
  }
  std::ranges::transform(unit_rows_, units.begin(), [&](Rows rows) { return work[rows]; });
}

// ---- Declarations ----

Tower::Tower(rt::Model& model, const Vision& owner, const Grids& grids, TowerSizes sizes,
             int64_t output_size)
    : model_(model),
      grids_(grids),
      sizes_(std::move(sizes)),
      output_size_(output_size),
      blocks_(model, kEncoder, 0),
      mergers_(model, kProjector, 0) {
  blocks_.adjust =
      mergers_.adjust = [this, &owner](const std::string& /*name*/, rt::ParameterSpec& spec) {
        owner.name(spec);
        spec.flags |= flags_;
      };
}

void Tower::add_patch_embedding(const Embedding& embedding) {
  embedding_ = embedding;
  const int64_t width = embedding.width, side = sizes_.patch_size;
  const rt::Init normal = rt::Init::normal(sizes_.initializer_range);
  patch_weight_ = blocks_.add("visual.patch_embed.proj.weight",
                              {width, 3, sizes_.temporal_patch_size, side, side}, normal);
  if (embedding.has_bias)
    patch_bias_ = blocks_.add("visual.patch_embed.proj.bias", {width}, rt::Init::constant(0));
  if (embedding.positions > 0)
    positions_ = blocks_.add("visual.pos_embed.weight", {embedding.positions, width}, normal);
  unit_rows_.push_back(Rows::kFrames);
  model_.add_unit(
      {.name = rt::text(kEncoder, ".embeddings"),
       .parameters = blocks_.take_added(),
       .writes = {"patches", "patch cos", "patch sin"},
       .flops_per_token = static_cast<double>(2 * width * sizes_.patching().patch_values())},
      [this](const Pass& pass) { embed(pass); });
}

void Tower::add_block(const Block& block, bool is_windowed) {
  const int64_t width = embedding_.width, heads = sizes_.num_heads, index = block_count_++;
  const components::Layer layer(blocks_, rt::text("visual.blocks.", index),
                                {"norm1", "attn.qkv", nullptr, nullptr, "attn.proj", "norm2",
                                 block.gate, block.up, block.down},
                                {width, heads, heads, width / heads, block.inner, block.norm_kind,
                                 kTowerEps, activation_named(sizes_.hidden_act), true, true, true,
                                 sizes_.initializer_range, sizes_.initializer_range});
  const Rows rows = unit_rows_.emplace_back(is_windowed ? Rows::kWindows : Rows::kFrames);
  model_.add_unit({.name = rt::text(kEncoder, ".layers.", index),
                   .parameters = blocks_.take_added(),
                   .reads = {"patches", "patch cos", "patch sin"},
                   .writes = {"patches"},
                   .flops_per_token = layer.flops_per_row(),
                   .flops_per_token_pair = static_cast<double>(4 * width)},
                  [=, this](const Pass& pass) { run_block(pass, layer, rows); });
}

Tower::MergerWeights Tower::declare(const Merger& merger) {
  const std::string prefix = "visual." + merger.name + ".";
  const int64_t joined = sizes_.cell_patches() * embedding_.width;
  const double stddev = sizes_.initializer_range;
  return {
      mergers_.norm(prefix + merger.norm, merger.norm_kind,
                    merger.norms_cells ? joined : embedding_.width, kTowerEps),
      mergers_.linear(prefix + merger.first, joined, Features::mlp(joined), true, stddev),
      mergers_.linear(prefix + merger.second, Features::mlp(joined), output_size_, true, stddev),
      merger.norms_cells};
}

void Tower::add_merging_unit(const std::string& name, const Merger& merger,
                             const std::string& key) {
  const MergerWeights weights = declare(merger);
  const int64_t joined = sizes_.cell_patches() * embedding_.width;
  unit_rows_.push_back(Rows::kCells);
  model_.add_unit({.name = name,
                   .parameters = mergers_.take_added(),
                   .reads = {"patches"},
                   .writes = {key},
                   .flops_per_token = static_cast<double>(2 * joined * (joined + output_size_))},
                  [=, this](const Pass& pass) { pass.write(key.c_str(), merge(pass, weights)); });
}

void Tower::add_merger(const Merger& merger) {
  add_merging_unit(kProjector, merger, "features");
}

void Tower::add_deepstack_merger(const Merger& merger) {
  const int64_t layer = deepstack_count_++;
  add_merging_unit(rt::text(kProjector, ".deepstack.", layer), merger, deepstack_key(layer));
}

void Tower::add_unused_merger(const Merger& merger) {
  flags_ = RT_PARAMETER_FROZEN;
  declare(merger);
  flags_ = 0;
}

}  // namespace vlm
