#include "formats/safetensors.h"

#include "base/scratch_folder.h"
#include "formats/archive.h"
#include "unit.h"

namespace runtime {
namespace {

// Lays a file out as the format specifies: the header's length in 8 bytes, the header, the data.
std::string safetensors_bytes(const std::string& header, const std::string& data) {
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size() % 256);
  length[1] = static_cast<char>(header.size() / 256);
  return length + header + data;
}

TEST_CASE("safetensors: a file built by hand gives its tensors, even at odd offsets") {
  const ScratchFolder folder;
  write_file(folder.path() / "model.safetensors",
             safetensors_bytes(R"({"b":{"dtype":"U8","shape":[1],"data_offsets":[0,1]},)"
                               R"("a":{"dtype":"BF16","shape":[2,1],"data_offsets":[1,5]},)"
                               R"("__metadata__":{"format":"pt"}})",
                               "\x07\x80\x3f\x20\xc0"));
  Archive archive(folder.path());
  const at::Tensor a = archive.read("a");
  CHECK((a.scalar_type() == at::kBFloat16));
  CHECK(a.to(at::kDouble).equal(host_tensor(std::vector{1.0, -2.5}).view({2, 1})));
  CHECK(archive.unread() == std::vector<std::string>{"b"});
  CHECK(archive.read("b").item<int>() == 7);
  CHECK_FALSE(archive.read("c").defined());
  CHECK(archive.metadata().at("format") == "pt");
}

TEST_CASE("safetensors: the writer pads its header, and stores elements in row-major order") {
  const ScratchFolder folder;
  SafetensorsWriter writer(folder.path() / "a", {{"x", at::kByte, {2, 2}}}, Metadata());
  writer.write(host_tensor(std::vector<int64_t>{1, 2, 3, 4}).to(at::kByte).view({2, 2}).t());
  writer.finish();
  CHECK(read_file(folder.path() / "a", 1000) ==
        safetensors_bytes(
            R"({"__metadata__":{},"x":{"data_offsets":[0,4],"dtype":"U8","shape":[2,2]}}       )",
            "\1\3\2\4"));
}

TEST_CASE("safetensors: a header that does not fit its data is damaged") {
  const ScratchFolder folder;
  const auto index = [&](const char* shape, const char* offsets) {
    const std::string header =
        fmt::format(R"({{"x":{{"dtype":"F16","shape":{},"data_offsets":{}}}}})", shape, offsets);
    write_file(folder.path() / "a", safetensors_bytes(header, "1234"));
    return index_safetensors(folder.path() / "a");
  };
  CHECK(index("[2]", "[0,4]").tensors.size() == 1);
  for (const auto& [shape, offsets] : {std::pair("[3]", "[0,4]"),
                                       {"[3]", "[0,6]"},
                                       {"[2]", "[4,0]"},
                                       {"[2]", "[0]"},
                                       {"[2.5]", "[0,4]"},
                                       {"[-1,-2]", "[0,4]"},
                                       {"[4294967296,4294967296]", "[0,0]"},
                                       {"[2", "[0,4]"}})
    CHECK_THROWS_AS(index(shape, offsets), Damaged);
}

}  // namespace
}  // namespace runtime
