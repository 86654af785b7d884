#include <runtime/ops.hpp>

#include <cmath>

#include "npy/npy.h"
#include "pictures/pictures.h"
#include "tasks.h"

namespace gpt_c2i {
namespace {

namespace fs = std::filesystem;
using pictures::Filter;
using pictures::Picture;
using rt::Option;

constexpr const char* kPartial = ".partial";

// Halves go to the even number, as in Python.
int64_t rounded(double x) {
  return std::lrint(x);
}

// The resizing of ADM (Dhariwal and Nichol, 2021), which LlamaGen takes over.
Picture centre_square(Picture picture, int64_t side, const std::string& name) {
  while (std::min(picture.width, picture.height) >= 2 * side)
    picture = resize(picture, picture.width / 2, picture.height / 2, Filter::kBox);
  const double scale =
      static_cast<double>(side) / static_cast<double>(std::min(picture.width, picture.height));
  const int64_t width = rounded(static_cast<double>(picture.width) * scale);
  const int64_t height = rounded(static_cast<double>(picture.height) * scale);
  check_scaled_size(picture, {width, height}, name);
  return crop(resize(picture, width, height, Filter::kBicubic), (width - side) / 2,
              (height - side) / 2, side, side);
}

// In the order of torchvision's TenCrop.
std::vector<Picture> ten_crops(const Picture& square, int64_t side) {
  const int64_t margin = square.width - side, middle = rounded(static_cast<double>(margin) / 2);
  std::vector<Picture> crops;
  for (const Picture& picture : {square, mirror(square)}) {
    for (const auto& [left, top] : {std::pair<int64_t, int64_t>(0, 0),
                                    {margin, 0},
                                    {0, margin},
                                    {margin, margin},
                                    {middle, middle}})
      crops.push_back(crop(picture, left, top, side, side));
  }
  return crops;
}

// In the order of torchvision's ImageFolder. Names that start with a dot are left out.
void list_files(const fs::path& folder, std::vector<fs::path>& files) {
  std::vector<fs::path> found, folders;
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (!entry.path().filename().string().starts_with('.'))
      (entry.is_directory() ? folders : found).push_back(entry);
  }
  std::ranges::sort(found);
  std::ranges::sort(folders);
  files.insert(files.end(), found.begin(), found.end());
  for (const fs::path& inner : folders) list_files(inner, files);
}

}  // namespace

std::vector<Option> Preparer::options() {
  return {
      Option::path("path", "A folder with one folder of pictures for each class").required(),
      Option::string("views",
                     "The centre; that and its mirror image; or five crops and their mirror images")
          .one_of("center|flip|ten_crop")
          .defaults_to("'flip'"),
      Option::real("crop_range", "With ten_crop: the side that crops are cut from, over theirs")
          .defaults_to("1.1")
          .at_least(1)
          .at_most(4),
      Option::boolean("skip_damaged", "Warn of a picture that cannot be read, and go on")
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
  find_pictures(options, model.config().num_classes);
}

void Preparer::find_pictures(const rt::Options& options, int64_t max_classes) {
  const fs::path root = options.get<std::string>("path");
  if (!is_directory(root)) options.refuse("path", root.string(), " is not a folder");
  std::vector<fs::path> others;
  for (const auto& entry : fs::directory_iterator(root)) {
    const std::string name = entry.path().filename();
    if (name.starts_with('.') || name == "__MACOSX") continue;
    if (entry.is_directory()) {
      classes_.push_back(name);
    } else {
      others.push_back(entry);
    }
  }
  if (classes_.empty() || std::ssize(classes_) > max_classes) {
    options.refuse("path", root.string(), " has ", classes_.size(),
                   " folders, expected one for each class, of which model.num_classes allows ",
                   max_classes);
  }
  std::ranges::sort(classes_);
  for (int64_t label = 0; label < std::ssize(classes_); ++label) {
    std::vector<fs::path> found;
    list_files(root / classes_[label], found);
    for (const fs::path& path : found) {
      if (files::has_ending(path, pictures::kEndings)) {
        pictures_.push_back({path, label});
      } else {
        others.push_back(path);
      }
    }
    if (pictures_.empty() || pictures_.back().label != label)
      options.refuse("path", (root / classes_[label]).string(),
                     " has no JPEG, PNG or WebP file; add some, or remove the folder");
  }
  if (!others.empty())
    rt::warn("passing over ", others.size(),
             " files that are in no class or have no picture's ending, such as ",
             others[0].string());
}

fs::path Preparer::folder_of(const char* kind, const char* ending) const {
  return folder_ / rt::text("imagenet", image_size_, "_", kind, ending);
}

void Preparer::begin() const {
  for (const char* kind : {"codes", "labels"}) {
    remove_all(folder_of(kind, kPartial));
    create_directory(folder_of(kind, kPartial));
  }
}

void Preparer::run(int64_t piece) const {
  const auto& [path, label] = pictures_[piece];
  const bool has_ten = views_ == "ten_crop";
  const auto side =
      static_cast<int64_t>(static_cast<double>(image_size_) * (has_ten ? crop_range_ : 1));
  std::vector<Picture> views;
  try {
    views = {centre_square(pictures::read(path), side, path)};
  } catch (const rt::Error& error) {
    if (error.code() != RT_BAD_INPUT) throw;
    if (!skips_damaged_) rt::refuse(error.what(), ", or set prepare.skip_damaged=true");
    rt::warn("skipped: ", error.what());
    return;
  }
  if (has_ten) views = ten_crops(views[0], image_size_);
  if (views_ == "flip") views.push_back(mirror(views[0]));

  const rt::Tensor codes = tokenizer_->encode(pictures::to_tensor(views));
  const std::string name = rt::text(piece, ".npy");
  npy::write(folder_of("codes", kPartial) / name,
             rt::reshape(codes, {1, codes.size(0), -1}).in_main_memory().array());
  npy::write(folder_of("labels", kPartial) / name, rt::as_array(std::vector{label}, {1}));
}

// The codes come last, since training looks for them.
void Preparer::finish() const {
  std::string names;
  for (const std::string& name : classes_) names += name + '\n';
  files::write(folder_ / "classes.txt", names);
  for (const char* kind : {"labels", "codes"}) rename(folder_of(kind, kPartial), folder_of(kind));
  rt::log("prepared ", std::ranges::distance(fs::directory_iterator(folder_of("codes"))), " of ",
          pictures_.size(), " pictures in ", classes_.size(),
          " classes; train with data.path=", folder_.string());
}

}  // namespace gpt_c2i
