#pragma once

#include <map>

#include "harness/workspace.h"

// A .npy file of int64, from NumPy's description of the format.
inline std::string npy(const std::string& shape, const std::vector<int64_t>& values,
                       const std::string& type = "<i8") {
  const std::string header =
      "{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY\1") + '\0' + static_cast<char>(header.size()) + '\0' + header +
         std::string(reinterpret_cast<const char*>(values.data()), 8 * values.size());
}

// A tiny GPT with every dropout on and a head that is not zero, on eleven images of two views.
class Gpt : public Workspace {
 public:
  Gpt() {
    write("exp.toml", R"(
      run = {device = "cpu", timeout_seconds = 60}
      data = {plugin = "image_codes", path = "ten_crop"}
      train = {steps = 3, batch_samples = 5}
      optimizer = {name = "sgd", lr = 0.1}
      [model]
      plugin = "gpt_c2i"
      dim = 32
      n_layer = 3
      n_head = 4
      n_kv_head = 2
      multiple_of = 1
      vocab_size = 19
      num_classes = 11
      block_size = 9
      initializer_range = 0.2
      class_dropout_prob = 0.3
      drop_path_rate = 0.4
      tokenizer = "grey"
    )");
    for (int64_t i = 0; i < 11; ++i) {
      std::vector<int64_t> codes(18);
      for (int64_t j = 0; j < 18; ++j) codes[j] = (i * i + j * (i + 3)) % 19;
      write(file("codes", i), npy("(1, 2, 9)", codes));
      write(file("labels", i), npy("(1,)", {i}));
    }
  }

  static std::string file(const std::string& kind, int64_t number,
                          const std::string& root = "ten_crop") {
    return root + "/imagenet48_" + kind + "/" + std::to_string(number) + ".npy";
  }
  // Trains the head, and returns the setting that starts from it.
  std::string trained() const {
    succeeds("export " + train("optimizer.lr=1").string() + " trained");
    return "model.from=trained ";
  }
  std::map<std::string, std::string> sampled(const std::string& arguments) const {
    succeeds("sample exp.toml --out drawn " + arguments);
    std::map<std::string, std::string> files;
    for (const auto& entry : fs::directory_iterator(*this / "drawn")) {
      if (entry.path().has_extension()) files[entry.path().filename()] = read_text(entry);
    }
    return files;
  }
};
