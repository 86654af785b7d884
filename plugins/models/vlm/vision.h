// What a vision-language family adds to a decoder: a tower, a projector and their files.
#pragma once

#include <runtime/kit/chat/settings.hpp>

#include "components/component.h"
#include "language/tokenizer_files.h"
#include "rotary.h"

namespace vlm {

using language::TokenizerFiles;

class Vision {
 public:
  // A token that the model needs. Its id is negative until it has been chosen.
  struct Token {
    const char* content;
    int64_t* id;
    const char* key;  // the option that sets the id
  };

  Vision() = default;
  Vision(const Vision&) = delete;
  Vision& operator=(const Vision&) = delete;
  virtual ~Vision() = default;

  // ---- Files ----

  virtual std::vector<Token> tokens() = 0;
  // Fills in how images and videos are preprocessed.
  virtual void describe(rt::chat::Settings& settings) const = 0;
  virtual void export_processor(rt::Model& model, const rt::chat::Settings& settings,
                                const TokenizerFiles& tokenizer) const = 0;
  // Returns the whole model's config.json.
  virtual keys::Json to_json() const = 0;
  // Sets the names under which any of the model's parameters is exported and loaded.
  virtual void name(rt::ParameterSpec& spec) const = 0;
  // Converts a stored tensor of the tower. `is_adjacent` says that rotary pairs are interleaved.
  virtual rt::Tensor convert(const rt_parameter& /*declared*/, const rt::Tensor& stored,
                             bool /*is_adjacent*/) const {
    return stored;
  }

  // ---- The network ----

  // Adds fields and units. They write "features" to the carry, as [all placeholder tokens, the
  // decoder's width], and likewise deepstack_key(layer) for the first deepstack_count() layers.
  virtual void declare(rt::Model& model, rt::Field ids) = 0;
  virtual int64_t deepstack_count() const { return 0; }
  // Declares where the weights come from, if that is not model.from alone.
  virtual void choose_sources(const components::Component& /*decoder*/) const {}
  // Returns the ids of the tokens that features replace.
  virtual std::vector<int64_t> placeholders() const = 0;
  // Refuses a sample whose pixels do not fit its placeholders.
  virtual void check(const rt::SampleView& sample) const = 0;
  virtual void count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const = 0;
  // Only a family with M-RoPE has these.
  virtual std::optional<Positions> positions(const rt::Pass& /*pass*/) const { return {}; }
};

inline std::string deepstack_key(int64_t layer) {
  return rt::text("deepstack ", layer);
}

}  // namespace vlm
