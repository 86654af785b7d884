// Files of weights and manifests that are past the limits of docs/limits.md, or make no sense.
#define XXH_INLINE_ALL
#include <xxhash.h>
#include <zlib.h>

#include "harness/workspace.h"

namespace {

using namespace std::string_literals;

std::string little_endian(uint64_t value, size_t bytes) {
  return {reinterpret_cast<const char*>(&value), bytes};
}

// Builds an uncompressed ZIP archive.
std::string zip_of(const std::map<std::string, std::string>& members) {
  std::string body, directory;
  for (const auto& [name, bytes] : members) {
    const uLong crc = crc32(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    const std::string shared = std::string(10, 0) + little_endian(crc, 4) +
                               little_endian(bytes.size(), 4) + little_endian(bytes.size(), 4) +
                               little_endian(name.size(), 4);
    directory += "PK\1\2\0\0"s + shared + std::string(10, 0) + little_endian(body.size(), 4) + name;
    body += "PK\3\4" + shared + name + bytes;
  }
  return body + directory + "PK\5\6\0\0\0\0"s + little_endian(members.size() * 0x10001, 4) +
         little_endian(directory.size(), 4) + little_endian(body.size(), 4) + "\0\0"s;
}

// Returns what torch.save pickles for {name: tensor}.
std::string pickle_of(const std::string& name, const std::vector<int64_t>& shape,
                      const std::vector<int64_t>& strides) {
  const auto text = [](const std::string& s) { return "X" + little_endian(s.size(), 4) + s; };
  const auto tuple = [](const std::vector<int64_t>& numbers) {
    std::string items = "(";
    for (const int64_t number : numbers) items += "\x8a\x08" + little_endian(number, 8);
    return items + "t";
  };
  return "\x80\2}" + text(name) + "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") +
         "ctorch\nLongStorage\n" + text("0") + text("cpu") + "K\1tQK\0"s + tuple(shape) +
         tuple(strides) + "tRs.";
}

constexpr int64_t kHuge = int64_t{1} << 62;

}  // namespace

TEST_CASE_FIXTURE(Workspace, "a safetensors header that makes no sense is refused by name") {
  const auto check = [&](const std::string& header, const std::string& message) {
    write("bad.safetensors", little_endian(header.size(), 8) + header + std::string(8, 0));
    refuses("run exp.toml data.path=bad.safetensors", {"bad.safetensors", message});
  };
  const auto with = [](const json& changes, const std::string& name = "s.input_ids") {
    json tensor{{"dtype", "I64"}, {"shape", {1}}, {"data_offsets", {0, 8}}};
    tensor.update(changes);
    return json{{name, tensor}}.dump();
  };
  check(std::string(1 << 20, '['), "nested over 64 deep");
  check(with({{"shape", {1.5}}}), "1.5 in its shape");
  check(with({{"data_offsets", {0, 1e300}}}), "in its data_offsets");
  check(with({{"data_offsets", {0, 8, 8}}}), "two data_offsets");
  check(with({{"shape", {0, kHuge, kHuge}}, {"data_offsets", {0, 0}}}), "impossible shape");
  check(with({{"shape", {kHuge, 3}}, {"dtype", "F4"}}), "impossible shape");
  check(with({{"shape", std::vector<int>(65, 1)}}), "65 dimensions");
  check(with(json::object(), "s.input_ids\0"s), "NUL byte");
  refuses("run exp.toml data.path=/dev/null", {"/dev/null", "not a regular file"});
}

TEST_CASE_FIXTURE(Workspace, "a PyTorch file that would fill the memory is refused by name") {
  const auto check = [&](const std::string& pickle, const std::string& message) {
    write("bad.pt",
          zip_of({{"a/data.pkl", pickle}, {"a/data/0", std::string(8, 0)}, {"a/version", "3\n"}}));
    refuses("run exp.toml data.path=bad.pt", {"bad.pt", message});
  };
  check(pickle_of("s.input_ids", {1}, {1}), "lacks the field labels");  // so the file was read
  check(pickle_of("s.input_ids", {int64_t{1} << 46}, {0}), "repeats its elements");
  check(pickle_of("s.input_ids", {0, kHuge, kHuge}, {1, 1, 1}), "impossible shape");
  check(pickle_of(std::string(1000, 's') + ".input_ids", {1}, {1}), "more than 1000 bytes");
  check(std::string((1 << 23) + 1, '('), "more than 8388608 objects");
}

TEST_CASE_FIXTURE(Workspace, "a manifest that makes no sense is refused, whatever its checksum") {
  const fs::path path = train("") / "checkpoints/step-3/manifest.json";
  const json sound = json::parse(read_text(path));
  const std::string command = "export " + path.parent_path().string() + " out";
  const auto check = [&](const char* pointer, const json& value, const std::string& message) {
    json edited = sound;
    edited[json::json_pointer(pointer)] = value;
    edited["checksum"] = std::string(16, '0');
    const std::string zeroed = edited.dump(1);
    edited["checksum"] = (std::ostringstream() << std::hex << std::setw(16) << std::setfill('0')
                                               << XXH3_64bits(zeroed.data(), zeroed.size()))
                             .str();
    write(path, edited.dump(1));
    refuses(command, {"manifest.json", message});
  };
  check("/format", 1e300, "its format has");
  check("/step", -1, "its step has -1");
  check("/counters/updates", INT64_MAX, "its updates has");
  check("/parameters/0/shape", {1 << 30, 1 << 30, 1 << 30}, "impossible shape");
  check("/weights_stem", "model\0"s, "the file \"model");
  write(path, std::string(1 << 20, '['));
  refuses(command, {"manifest.json", "nested over 64 deep"});
}
