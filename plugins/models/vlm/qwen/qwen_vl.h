// What the Qwen-VL families share: their config, their special tokens and their files.
#pragma once

#include "../config.h"
#include "qwen/preprocessing.h"
#include "qwen/tower.h"

namespace vlm {

class QwenVl : public Vision {
 public:
  static std::vector<rt::Option> options();

  std::vector<Token> tokens() override;
  void describe(rt::chat::Settings& settings) const override;
  void export_processor(rt::Model& model, const rt::chat::Settings& settings,
                        const TokenizerFiles& tokenizer) const override;
  keys::Json to_json() const override;
  void name(rt::ParameterSpec& spec) const override;

  void declare(rt::Model& model, rt::Field ids) override;
  int64_t deepstack_count() const override { return tower_->deepstack_count(); }
  std::vector<int64_t> placeholders() const override { return {ids_.image, ids_.video}; }
  void check(const rt::SampleView& sample) const override { grids_->frames_of(sample); }
  void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const override {
    tower_->count_work(sample, units);
  }
  std::optional<Positions> positions(const rt::Pass& pass) const override {
    return grids_->positions_of(pass);
  }

 protected:
  struct Traits {
    TowerSizes tower;                                 // transformers' defaults
    const char* output_size_key = "out_hidden_size";  // of vision_config
    const char* processor;                            // its class
    // Published files keep the decoder under text_config and model.language_model.
    bool has_nested_files = false;
  };

  QwenVl(const Config& config, Traits traits);

  // Reads the family's own keys of vision_config and [model], and refuses any others.
  template <typename Own>
  void read_keys(const keys::Table<Own>& table, Own& own) {
    if (stored_) table.read(*stored_, own, &config_.source);
    table.read(config_.source, own);
    finish_reading();
    table.write(own, exported_);
  }
  void check_width(const char* key, int64_t width) const;
  static rt::Option block_list(const char* name, const char* help);
  const TowerSizes& sizes() const { return traits_.tower; }
  const DecoderConfig& decoder() const { return config_.decoder; }

 private:
  struct TokenIds {
    int64_t image = -1, video = -1, start = -1, end = -1;
  };
  static const keys::Table<TokenIds>& token_table();

  virtual void add_units(Tower& tower) const = 0;
  virtual Timing timing() const { return {}; }
  virtual VideoProcessor video_processor() const;
  void finish_reading();

  const Config& config_;
  Traits traits_;
  TokenIds ids_;
  std::optional<keys::JsonConfig> stored_;      // vision_config
  keys::Json exported_ = keys::Json::object();  // and what it becomes
  std::optional<Grids> grids_;
  std::optional<Tower> tower_;
};

template <typename Own>
Family with_tower(Family family) {
  family.vision_options = Own::table().append_to(QwenVl::options());
  family.make_vision = [](Config& config) -> std::unique_ptr<Vision> {
    return std::make_unique<Own>(config);
  };
  return family;
}

}  // namespace vlm
