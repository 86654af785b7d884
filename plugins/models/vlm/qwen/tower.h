// The parts of Qwen-VL's vision tower. Each adds a unit to the model.
#pragma once

#include "components/layer.h"
#include "qwen/grids.h"
#include "vision.h"

namespace vlm {

class Tower {
 public:
  struct Embedding {
    int64_t width;
    bool has_bias = false;
    int64_t positions = 0;  // the size of a learned, square grid that is stretched over each frame
    int64_t window = 0;     // its side in cells, for windowed blocks
  };
  struct Block {
    const char *gate, *up, *down;  // the MLP's names; `gate` is null for a plain one
    int64_t inner;
    int32_t norm_kind;
  };
  struct Merger {
    std::string name;
    const char *norm, *first, *second;
    int32_t norm_kind;
    bool norms_cells = false;  // the norm follows the joining of a cell's patches
  };

  Tower(rt::Model& model, const Vision& owner, const Grids& grids, TowerSizes sizes,
        int64_t output_size);

  void add_patch_embedding(const Embedding& embedding);
  void add_block(const Block& block, bool is_windowed = false);
  void add_merger(const Merger& merger);
  // Its features are added to the output of the decoder's layer number deepstack_count().
  void add_deepstack_merger(const Merger& merger);
  // Declares frozen weights that only the export needs. Call it after adding all units.
  void add_unused_merger(const Merger& merger);

  int64_t deepstack_count() const { return deepstack_count_; }
  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const;

 private:
  // What a unit's rows are, and which of them attend to each other.
  enum class Rows : uint8_t { kWindows, kFrames, kCells };
  // A rectangle of a frame's cells. Rows are ordered window by window throughout the tower.
  struct Window {
    const Frame* frame;
    int64_t top, left, down, across;
  };
  struct MergerWeights {
    rt::Norm norm;
    rt::Linear first, second;
    bool norms_cells;
  };

  std::vector<Window> windows_of(const std::vector<Frame>& frames, Rows rows) const;
  rt::Stream stream_of(const rt::Pass& pass, const std::vector<Frame>& frames, Rows rows) const;
  rt::Tensor learned_positions(const rt::Pass& pass, const rt::Stream& rows,
                               const std::vector<float>& places) const;
  void embed(const rt::Pass& pass) const;
  void run_block(const rt::Pass& pass, const components::Layer& layer, Rows rows) const;
  rt::Tensor merge(const rt::Pass& pass, const MergerWeights& weights) const;
  MergerWeights declare(const Merger& merger);
  void add_merging_unit(const std::string& name, const Merger& merger, const std::string& key);

  rt::Model& model_;
  const Grids& grids_;
  TowerSizes sizes_;
  int64_t output_size_;
  components::Component blocks_, mergers_;
  Embedding embedding_{};
  rt::Parameter patch_weight_, patch_bias_, positions_;
  std::vector<Rows> unit_rows_;
  int64_t block_count_ = 0, deepstack_count_ = 0;
  uint32_t flags_ = 0;  // applied to the parameters that are declared next
};

}  // namespace vlm
