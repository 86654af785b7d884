#include "harness/tensor_files.h"

#include <bit>
#include <cstring>
#include <fstream>
#include <numeric>
#include <random>

namespace {

template <typename T>
T load(const std::string& bytes, size_t at) {
  T value{};
  REQUIRE(at + sizeof(T) <= bytes.size());
  std::memcpy(&value, &bytes[at], sizeof(T));
  return value;
}

template <typename T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(T));
}

void paste(const Array& piece, const std::vector<int64_t>& offset, Array& whole) {
  for (size_t i = 0; i < piece.values.size(); ++i) {
    int64_t target = 0, stride = 1;
    for (auto axis = std::ssize(offset) - 1, rest = static_cast<int64_t>(i); axis >= 0; --axis) {
      target += (offset[axis] + rest % piece.shape[axis]) * stride;
      rest /= piece.shape[axis];
      stride *= whole.shape[axis];
    }
    if (!std::isnan(whole.values.at(target))) FAIL("an element is stored twice");
    whole.values[target] = piece.values[i];
  }
  whole.dtype = piece.dtype;
}

}  // namespace

Arrays read_safetensors(const fs::path& path) {
  const std::string bytes = read_text(path);
  const auto start = 8 + load<uint64_t>(bytes, 0);
  json header = json::parse(bytes.substr(8, start - 8));
  header.erase("__metadata__");
  Arrays arrays;
  for (const auto& [name, entry] : header.items()) {
    Array& array = arrays[name] = {entry["shape"].get<std::vector<int64_t>>(), {}, entry["dtype"]};
    const size_t size = array.dtype == "F32" ? 4 : array.dtype == "BF16" ? 2 : 8;
    const auto [begin, end] = entry["data_offsets"].get<std::array<size_t, 2>>();
    for (size_t at = start + begin; at < start + end; at += size) {
      array.values.push_back(size == 4 ? load<float>(bytes, at)
                             : size == 2
                                 ? std::bit_cast<float>(uint32_t{load<uint16_t>(bytes, at)} << 16)
                                 : static_cast<double>(load<int64_t>(bytes, at)));
    }
  }
  return arrays;
}

// The header is not padded, so the data is often misaligned, which the format allows.
void write_safetensors(const fs::path& path, const Arrays& arrays) {
  json header = json::object();
  std::string data, bytes;
  for (const auto& [name, array] : arrays) {
    const size_t begin = data.size();
    for (const double value : array.values) {
      array.dtype == "I64" ? append(data, static_cast<int64_t>(value))
                           : append(data, static_cast<float>(value));
    }
    header[name] = {
        {"dtype", array.dtype}, {"shape", array.shape}, {"data_offsets", {begin, data.size()}}};
  }
  append<uint64_t>(bytes, header.dump().size());
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes << header.dump() << data;
}

Arrays read_checkpoint(const fs::path& run, int step, const std::string& role) {
  const fs::path folder = run / "checkpoints" / ("step-" + std::to_string(step));
  const json manifest = json::parse(read_text(folder / "manifest.json"));
  std::map<std::string, std::vector<int64_t>> shapes;
  for (const json& parameter : manifest["parameters"]) {
    if (parameter["source"].get<std::string>().empty())
      parameter["shape"].get_to(shapes[parameter["name"]]);
  }
  Arrays wholes;
  for (const auto& [file, hash] : manifest["rank_files"].items()) {
    for (const auto& [key, piece] : read_safetensors(folder / file)) {
      if (!key.starts_with(role + "/")) continue;
      const size_t at = key.rfind('@');
      const std::string name = key.substr(role.size() + 1, at - role.size() - 1);
      const std::vector<int64_t>& shape = shapes.at(name);
      const int64_t count =
          std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
      Array& whole =
          wholes.try_emplace(name, Array{shape, std::vector<double>(count, NAN)}).first->second;
      paste(piece, json::parse("[" + key.substr(at + 1) + "]").get<std::vector<int64_t>>(), whole);
    }
  }
  for (const auto& [name, whole] : wholes) {
    REQUIRE_MESSAGE(std::ranges::none_of(whole.values, [](double x) { return std::isnan(x); }),
                    std::string(name));
  }
  if (role == "weight") REQUIRE(wholes.size() == shapes.size());
  return wholes;
}

void write_samples(const fs::path& path, const std::vector<SampleSize>& sizes) {
  std::mt19937 random(1);
  Arrays arrays;
  for (const auto& [length, labelled] : sizes) {
    Array ids{{length}, {}, "I64"}, labels = ids;
    std::vector<int64_t> ranks(length);
    std::iota(ranks.begin(), ranks.end(), 0);
    std::ranges::shuffle(ranks, random);
    for (const int64_t rank : ranks) {
      const auto token = static_cast<double>(random() % 32);
      ids.values.push_back(rank > 0 && rank < labelled ? 32 : token);
      labels.values.push_back(rank < labelled ? token : -100);
    }
    const std::string name = std::to_string(1000 + arrays.size() / 2);
    arrays[name + ".input_ids"] = ids;
    arrays[name + ".labels"] = labels;
  }
  write_safetensors(path, arrays);
}
