#include "index.h"

namespace conversations {
namespace {

using rt::Option;

class Conversations {
 public:
  static constexpr const char* name = "conversations";
  static constexpr const char* summary =
      "Conversations with pictures, from LLaVA JSON, JSON lines or tar shards";

  static std::vector<Option> options() {
    return {
        files::path_option(),
        shards::split_option(),
        Option::path("image_folder",
                     "What the records' pictures are relative to. Default: their file's folder"),
        Option::integer("max_length", "The most tokens in a sample, those of pictures included")
            .defaults_to("4096")
            .at_least(2)
            .at_most(1 << 24),
        pictures::limit_option(),
        records::cache_option(),
    };
  }

  Conversations(const rt::Options& options, const rt::Blueprint& model)
      : processor_(model),
        max_length_(options.get<int64_t>("max_length")),
        max_pixels_(options.get<int64_t>("max_pixels")),
        index_(options, model, processor_) {
    const Totals totals = index_.totals();
    const std::string report = rt::text("of ", size(), " conversations, ", totals.cut,
                                        " are cut at data.max_length = ", max_length_, ", and ",
                                        totals.unanswered, " have no answer left");
    if (totals.unanswered + totals.damaged == size())
      options.refuse("max_length", report, ", so there is nothing to learn from");
    totals.cut + totals.unanswered > 0 ? rt::warn(report) : rt::log(report);
  }

  // One square picture, of at most half the sample if its size is free, and then answers.
  static void stand_in(const rt::Options& options, const rt::Blueprint& model,
                       const rt::Sample& sample) {
    std::vector<int64_t> ids(options.get<int64_t>("max_length")), labels = ids;
    const auto settings = model.property(vlm_inputs::kSettingsProperty);
    const vlm_inputs::ImageSettings images =
        settings ? nlohmann::json::parse(*settings).get<vlm_inputs::Settings>().images
                 : vlm_inputs::ImageSettings();
    int64_t patches = images.side / images.patch_size;  // on a side
    while (images.fit == "free" && 2 * patches * patches > std::ssize(ids)) --patches;
    if (const int64_t rows = images.extra_tokens + patches * patches;
        patches > 0 && rows < std::ssize(ids)) {
      const int64_t side = patches * images.patch_size;
      std::fill_n(ids.begin(), rows, images.token_id);
      std::fill_n(labels.begin(), rows, RT_IGNORED_LABEL);
      sample.set_zeros("pixel_values", {1, 3, side, side});
      sample.set("image_sizes", rt::as_array(std::vector{side, side}, {1, 2}));
    } else if (!settings && model.field("pixel_values") != nullptr) {
      rt::warn("the model has no tokenizer.json, so the plan has no picture; set model.tokenizer");
    }
    sample.set("input_ids", ids);
    sample.set("labels", labels);
  }

  int64_t size() const { return index_.size(); }
  int64_t length(int64_t index) const { return index_.length(index); }

  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const {
    const Indexed indexed = index_[index];
    sample.set_name(indexed.name);
    rt::as_damage([&] {
      if (!indexed.damage.empty()) rt::refuse(indexed.damage);
      try {
        std::vector<pictures::Picture> decoded;
        for (const PictureFile& file : indexed.pictures)
          decoded.push_back(pictures::decode(file.read(), file.name, max_pixels_));
        processor_.fill(sample, indexed.encoded, decoded, max_length_);
      } catch (const rt::Error& error) {
        throw rt::Error(error.code(), rt::text(indexed.name, ": ", error.what()));
      }
    });
  }

 private:
  vlm_inputs::Processor processor_;
  int64_t max_length_, max_pixels_;
  Index index_;
};

}  // namespace
}  // namespace conversations

RT_DATASET_PLUGIN(conversations::Conversations)
