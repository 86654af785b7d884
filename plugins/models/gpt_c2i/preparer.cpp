#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/images.hpp>
#include <runtime/ops.hpp>

#include "npy/npy.h"
#include "tasks.h"

namespace gpt_c2i {
namespace {

namespace fs = std::filesystem;
using rt::Option;
using rt::images::Filter;
using rt::images::Image;

constexpr const char *kPartial = ".partial", *kClassList = "classes.txt";

std::string as_lines(const std::vector<std::string>& names) {
  std::string lines;
  for (const std::string& name : names) lines += name + '\n';
  return lines;
}

// Rounds halves to even, as Python does.
int64_t rounded(double x) {
  return std::lrint(x);
}

// Resizes and crops as ADM (Dhariwal and Nichol, 2021) and LlamaGen do.
Image center_crop(Image image, int64_t side, const std::string& name) {
  while (std::min(image.width, image.height) >= 2 * side)
    image = resize(image, image.width / 2, image.height / 2, Filter::kBox);
  const double scale =
      static_cast<double>(side) / static_cast<double>(std::min(image.width, image.height));
  const int64_t width = rounded(static_cast<double>(image.width) * scale);
  const int64_t height = rounded(static_cast<double>(image.height) * scale);
  check_scaled_size(image, {width, height}, name);
  return crop(resize(image, width, height, Filter::kBicubic), (width - side) / 2,
              (height - side) / 2, side, side);
}

// Returns the crops in the order of torchvision's TenCrop.
std::vector<Image> ten_crops(const Image& square, int64_t side) {
  const int64_t margin = square.width - side, middle = rounded(static_cast<double>(margin) / 2);
  std::vector<Image> crops;
  for (const Image& image : {square, mirror(square)}) {
    for (const auto& [left, top] : {std::pair<int64_t, int64_t>(0, 0),
                                    {margin, 0},
                                    {0, margin},
                                    {margin, margin},
                                    {middle, middle}})
      crops.push_back(crop(image, left, top, side, side));
  }
  return crops;
}

// Lists files in the order of torchvision's ImageFolder, and skips names that start with a dot.
void list_files(const fs::path& folder, std::vector<fs::path>& images,
                std::vector<fs::path>& others) {
  std::vector<std::string> names = rt::files::names_in(folder);
  std::ranges::sort(names);
  std::vector<fs::path> folders;
  for (const std::string& name : names) {
    const fs::path path = folder / name;
    (rt::files::has_suffix(path, rt::images::kExtensions) ? images
     : rt::files::is_folder(path)                         ? folders
                                                          : others)
        .push_back(path);
  }
  for (const fs::path& inner : folders) list_files(inner, images, others);
}

std::optional<int64_t> number_in(const std::string& name) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  return error == std::errc() && *end == '\0' ? std::optional<int64_t>(number) : std::nullopt;
}

// Refuses folders whose order would give labels that their names contradict.
void check_order(const rt::Options& options, const fs::path& root,
                 const std::vector<std::string>& classes) {
  const auto is_split = [&](const std::string& name) {
    const std::vector<std::string> splits{"train", "val", "valid", "validation", "test"};
    return std::ranges::count(splits, rt::files::lower_case(name)) > 0;
  };
  if (std::ranges::all_of(classes, is_split)) {
    options.refuse("path", (root / classes[0]).string(),
                   " looks like a split, but would be a class; name one split's folder, or set "
                   "prepare.labels=order");
  }
  if (!std::ranges::all_of(classes, [](const auto& name) { return number_in(name).has_value(); }))
    return;
  for (int64_t place = 0; place < std::ssize(classes); ++place) {
    if (number_in(classes[place]) == place) continue;
    options.refuse("labels", "the folder ", (root / classes[place]).string(),
                   " would get the label ", place,
                   "; set name to take the folders' numbers as labels, or order to count them in "
                   "the order of their names, as torchvision does");
  }
}

// Returns the label of each of the sorted class folders.
std::vector<int64_t> labels_of(const rt::Options& options, const fs::path& root,
                               const std::vector<std::string>& classes, int64_t max_classes) {
  const auto rule = options.get<std::string>("labels");
  if (rule == "auto") check_order(options, root, classes);
  std::vector<int64_t> labels;
  for (const std::string& name : classes) {
    const int64_t label = rule == "name" ? number_in(name).value_or(-1) : std::ssize(labels);
    if (label < 0 || label >= max_classes || std::ranges::count(labels, label) > 0) {
      options.refuse("labels", "got the folder ", (root / name).string(),
                     ", expected a unique number below model.num_classes = ", max_classes);
    }
    labels.push_back(label);
  }
  return labels;
}

}  // namespace

std::vector<Option> Preparer::options() {
  return {
      Option::path("path", "A folder with one folder of images for each class").required(),
      Option::string("labels",
                     "order: number the class folders alphabetically. name: use each folder's name "
                     "as its label. auto: like order, but refuse names that contradict it")
          .one_of("auto|order|name")
          .defaults_to("'auto'"),
      Option::string("views",
                     "center: the center crop. flip: that and its mirror image. ten_crop: five "
                     "crops and their mirror images")
          .one_of("center|flip|ten_crop")
          .defaults_to("'flip'"),
      Option::real("crop_range",
                   "For ten_crop: the resized image's side, as a multiple of the crop's")
          .defaults_to("1.1")
          .at_least(1)
          .at_most(4),
      Option::boolean("skip_damaged", "Skip an unreadable image with a warning")
          .defaults_to("false"),
  };
}

Preparer::Preparer(const Predictor& model, const rt::Options& options, const rt::Task& task)
    : folder_(task.folder()),
      tokenizer_(Tokenizer::open(model.config())),
      image_size_(model.config().grid_size() * tokenizer_->downsample_size()),
      views_(options.get<std::string>("views")),
      crop_range_(options.get<double>("crop_range")),
      skips_damaged_(options.get<bool>("skip_damaged")) {
  for (const char* kind : {"codes", "labels"}) {
    if (exists(folder_of(kind)))
      rt::refuse("--out: ", folder_of(kind).string(),
                 " already exists; delete it, or choose another folder");
  }
  find_images(options, model.config().num_classes);
  const fs::path list = folder_ / kClassList;
  if (exists(list) && rt::files::read(list, UINTMAX_MAX) != as_lines(classes_))
    rt::refuse("--out: ", list.string(),
               " lists other classes; move it away, or choose another folder");
}

void Preparer::find_images(const rt::Options& options, int64_t max_classes) {
  const fs::path root = options.get<std::string>("path");
  if (!rt::files::is_folder(root)) options.refuse("path", root.string(), " is not a folder");
  std::vector<std::string> names;
  std::vector<fs::path> others;
  for (const std::string& name : rt::files::names_in(root)) {
    if (name == "__MACOSX") continue;
    rt::files::is_folder(root / name) ? names.push_back(name) : others.push_back(root / name);
  }
  if (names.empty() || std::ssize(names) > max_classes) {
    options.refuse("path", root.string(), " has ", names.size(),
                   " folders, expected one for each class, of which model.num_classes allows ",
                   max_classes);
  }
  std::ranges::sort(names);
  const std::vector<int64_t> labels = labels_of(options, root, names, max_classes);
  classes_.resize(std::ranges::max(labels) + 1);
  for (size_t i = 0; i < names.size(); ++i) {
    std::vector<fs::path> images;
    list_files(root / names[i], images, others);
    if (images.empty())
      options.refuse("path", (root / names[i]).string(),
                     " has no JPEG, PNG or WebP file; add some, or remove the folder");
    for (const fs::path& path : images) images_.push_back({path, labels[i]});
    classes_[labels[i]] = names[i];
  }
  std::erase_if(others, rt::files::is_metadata_file);
  if (others.empty()) return;
  const std::string report =
      rt::text(std::ranges::min(others).string(),
               " is in no class folder, or is not a JPEG, PNG or WebP file",
               others.size() > 1 ? rt::text(", as are ", others.size() - 1, " more") : "");
  if (!skips_damaged_)
    options.refuse("path", report,
                   "; convert or move such files, or set prepare.skip_damaged=true");
  rt::warn("skipped: ", report);
}

fs::path Preparer::folder_of(const char* kind, const char* suffix) const {
  return folder_ / rt::text("imagenet", image_size_, "_", kind, suffix);
}

void Preparer::begin() const {
  for (const char* kind : {"codes", "labels"}) {
    remove_all(folder_of(kind, kPartial));
    create_directory(folder_of(kind, kPartial));
  }
}

void Preparer::run(int64_t piece) const {
  const auto& [path, label] = images_[piece];
  const bool has_ten = views_ == "ten_crop";
  const auto side =
      static_cast<int64_t>(static_cast<double>(image_size_) * (has_ten ? crop_range_ : 1));
  std::vector<Image> views;
  try {
    views = {center_crop(rt::images::read(path), side, path)};
  } catch (const rt::Error& error) {
    if (error.code() != RT_BAD_INPUT) throw;
    if (!skips_damaged_) rt::refuse(error.what(), ", or set prepare.skip_damaged=true");
    rt::warn("skipped: ", error.what());
    return;
  }
  if (has_ten) views = ten_crops(views[0], image_size_);
  if (views_ == "flip") views.push_back(mirror(views[0]));

  const rt::Tensor codes = tokenizer_->encode(rt::images::to_tensor(views));
  const std::string name = rt::text(piece, ".npy");
  npy::write(folder_of("codes", kPartial) / name,
             rt::reshape(codes, {1, codes.size(0), -1}).in_main_memory().array());
  npy::write(folder_of("labels", kPartial) / name, rt::as_array(std::vector{label}, {1}));
}

// The codes folder is renamed last, since training looks for it.
void Preparer::finish() const {
  const size_t count = rt::files::names_in(folder_of("codes", kPartial)).size();
  if (count == 0) rt::refuse("every image was skipped, so nothing is prepared; fix the data");
  rt::files::write(folder_ / kClassList, as_lines(classes_));
  for (const char* kind : {"labels", "codes"}) rename(folder_of(kind, kPartial), folder_of(kind));
  rt::log("prepared ", count, " of ", images_.size(), " images in ",
          classes_.size() - std::ranges::count(classes_, ""),
          " classes; train with data.path=", folder_.string());
}

}  // namespace gpt_c2i
