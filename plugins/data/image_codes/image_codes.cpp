// Reads LlamaGen's code folders: imagenet<S>_codes/<i>.npy beside imagenet<S>_labels/<i>.npy.
#include <algorithm>
#include <charconv>
#include <map>

#include <runtime/dataset.hpp>
#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/files/hash.hpp>

#include "npy/npy.h"

namespace {

namespace fs = std::filesystem;
using rt::Option;

// Stores a file's name in 16 bytes, since there are millions of files.
struct Number {
  int64_t value;
  size_t digits;

  auto operator<=>(const Number&) const = default;
  std::string file_name() const {
    return rt::files::padded(value, static_cast<int64_t>(digits)) + ".npy";
  }
};

std::optional<Number> to_number(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || text[0] == '-') return std::nullopt;
  return Number{value, text.size()};
}

// Lists the folder without calling stat on any file.
std::vector<Number> list_numbers(const fs::path& folder) {
  std::vector<Number> numbers;
  if (!rt::files::is_folder(folder))
    rt::refuse(folder.string(), " cannot be listed: there is no such folder");
  for (const std::string_view name : rt::files::names_in(folder)) {
    const bool is_array = name.ends_with(".npy");
    if (!is_array && rt::files::is_metadata_file(name)) continue;
    const auto number = is_array ? to_number(name.substr(0, name.size() - 4)) : std::nullopt;
    if (!number)
      rt::refuse((folder / name).string(),
                 ": expected a number for a name, such as 0.npy; rename or remove it");
    numbers.push_back(*number);
  }
  if (numbers.empty()) rt::refuse(folder.string(), " has no .npy file");
  std::ranges::sort(numbers);
  return numbers;
}

// Refuses `folder`, which has the files `found`, if it lacks one that `partner` has.
void expect_files(const fs::path& folder, const std::vector<Number>& found, const fs::path& partner,
                  const std::vector<Number>& wanted) {
  std::vector<Number> missing;
  std::ranges::set_difference(wanted, found, std::back_inserter(missing));
  if (missing.empty()) return;
  const std::string name = missing[0].file_name();
  rt::refuse((folder / name).string(), " is missing, though ", (partner / name).string(),
             " exists. ", missing.size(), " of ", wanted.size(),
             " are missing; add them, or remove their partners");
}

class ImageCodes {
 public:
  static constexpr const char* name = "image_codes";
  static constexpr const char* summary = "LlamaGen's folders of image codes and class labels";

  static std::vector<Option> options() {
    return {Option::path("path", "The folder that holds imagenet<S>_codes and imagenet<S>_labels")
                .required(),
            Option::path("second_path",
                         "A folder with other crops of the same images, used for half of the "
                         "reads. auto: ten_crop_105, if it is beside ten_crop")
                .one_of("auto|none")
                .defaults_to("'auto'"),
            Option::integer("image_size",
                            "Which S to use, if there are several. Default: the model's image size")
                .at_least(1),
            Option::integer("samples", "Use only the first N files. Default: all").at_least(1)};
  }

  ImageCodes(const rt::Options& options, const rt::Blueprint& model) {
    for (const rt_field* field : model.fields()) {
      if (field->name == std::string_view("codes") && field->ndim == 1)
        length_ = field->dimensions[0].size;
    }
    const fs::path root = options.get<std::string>("path");
    const std::string stem = find_stem(options, model, root);
    stems_.push_back(root / stem);
    numbers_ = list_numbers(stems_[0] + "_codes");
    const int64_t wanted = options.find<int64_t>("samples").value_or(size());
    if (wanted > size())
      options.refuse("samples", "got ", wanted, ", but there are ", size(), " files");
    numbers_.resize(wanted);

    if (const std::optional<fs::path> second = find_second_root(options, root)) {
      stems_.push_back(*second / stem);
      expect_files(stems_[1] + "_codes", list_numbers(stems_[1] + "_codes"), stems_[0] + "_codes",
                   numbers_);
      rt::log("half of the reads go to ", second->string());
    }
    for (const std::string& each : stems_) {
      const std::vector<Number> labelled = list_numbers(each + "_labels");
      expect_files(each + "_labels", labelled, each + "_codes", numbers_);
      // A label without codes indicates an incomplete copy.
      if (each == stems_[0] && !options.has("samples"))
        expect_files(each + "_codes", numbers_, each + "_labels", labelled);
    }
  }

  int64_t size() const { return std::ssize(numbers_); }
  int64_t length(int64_t /*index*/) const { return length_; }

  // All files of a set have the same size, so hashing sizes would detect nothing.
  uint64_t contents_hash() const {
    constexpr int64_t kHashedSamples = 1024;
    rt::files::Hash hash;
    for (const Number& number : numbers_) hash.add(number.value);
    for (const int64_t index : rt::files::evenly_spaced(size(), kHashedSamples)) {
      for (const std::string& stem : stems_) {
        for (const char* kind : {"_codes/", "_labels/"})
          hash.add_bytes_of(stem + kind + numbers_[index].file_name());
      }
    }
    return hash.value();
  }

  void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const {
    const auto one_of = [&](const char* site, int64_t count) {
      return static_cast<int64_t>(key.uniform(site, 1)[0] * static_cast<double>(count));
    };
    const std::string& stem = stems_[one_of("crop set", std::ssize(stems_))];
    const std::string file = numbers_[index].file_name();

    const std::string codes_path = rt::text(stem, "_codes/", file);
    const auto [shape, codes] = npy::read_integers(codes_path);
    if (shape.empty() || codes.empty() || shape.back() != length_) {
      rt::refuse(codes_path, ": got the shape ", npy::to_text(shape), ", expected (1, views, ",
                 length_,
                 "); set model.image_size and model.downsample_size to those of these codes");
    }
    const auto view = codes.begin() + length_ * one_of("view", std::ssize(codes) / length_);
    sample.set_name(codes_path);
    sample.set("codes", std::vector(view, view + length_));

    const std::string label_path = rt::text(stem, "_labels/", file);
    sample.set_name(label_path);
    sample.set("label", npy::read_integers(label_path).values);
  }

 private:
  // Returns the folders' common prefix, such as "imagenet256".
  static std::string find_stem(const rt::Options& options, const rt::Blueprint& model,
                               const fs::path& root) {
    if (!rt::files::is_folder(root)) options.refuse("path", root.string(), " is not a folder");
    std::multimap<std::string, std::string> stems;  // by S
    std::string listed;
    for (const std::string& folder : rt::files::names_in(root)) {
      if (!folder.ends_with("_codes") || !rt::files::is_folder(root / folder)) continue;
      const std::string stem = folder.substr(0, folder.rfind('_'));
      stems.emplace(stem.substr(stem.find_last_not_of("0123456789") + 1), stem);
      listed += " " + folder;
    }
    if (stems.empty()) {
      options.refuse("path", root.string(),
                     " has no folder such as imagenet256_codes; name the folder that holds one, or "
                     "make one with `runtime prepare`");
    }
    const std::optional<int64_t> asked = options.find<int64_t>("image_size");
    if (!asked && stems.size() == 1) return stems.begin()->second;
    const std::string side =
        asked ? std::to_string(*asked) : model.property("image_size").value_or("none");
    if (stems.count(side) != 1)
      options.refuse("image_size", "it must choose one of the folders in ", root.string(), ":",
                     listed);
    return stems.find(side)->second;
  }

  static std::optional<fs::path> find_second_root(const rt::Options& options,
                                                  const fs::path& root) {
    auto named = options.get<std::string>("second_path");
    if (named == "none") return std::nullopt;
    if (named != "auto") return named;
    std::string path = root / "";
    const size_t at = path.rfind("ten_crop/");
    if (at == std::string::npos || !rt::files::status_of(path.insert(at + 8, "_105")))
      return std::nullopt;
    return path;
  }

  std::vector<std::string> stems_;  // the folders' paths, without _codes and _labels
  std::vector<Number> numbers_;
  int64_t length_ = 1;
};

}  // namespace

RT_DATASET_PLUGIN(ImageCodes)
