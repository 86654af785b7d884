#include "npy/npy.h"

#include <algorithm>
#include <charconv>

namespace npy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr int64_t kMaxBytes = 64 << 20;
constexpr size_t kMaxHeaderBytes = 10'000, kMaxRank = 64;  // NumPy's own limits

uint64_t to_word(std::string_view bytes, bool big_endian) {
  uint64_t word = 0;
  for (size_t i = 0; i < bytes.size(); ++i)
    word = word << 8 | static_cast<uint8_t>(bytes[big_endian ? i : bytes.size() - 1 - i]);
  return word;
}

class Reader {
 public:
  explicit Reader(const rt::files::Path& path)
      : path_(path), bytes_(rt::files::read(path, kMaxBytes)) {
    const std::string_view magic = take(kMagic.size(), "its header");
    if (magic != kMagic) refuse("it does not begin as a .npy file; write it with numpy.save");
    const size_t length_size = take(2, "its header")[0] == 1 ? 2 : 4;
    header_ = take(to_word(take(length_size, "its header"), false), "its header");
    if (header_.size() > kMaxHeaderBytes)
      refuse(rt::text("its header has over ", kMaxHeaderBytes, " bytes; write it again"));
  }

  Integers read() {
    const std::string_view type = value_of("descr", "'", "'");  // such as <i8
    if (type.size() != 3 || type.find_first_of("<>|=") != 0 || (type[1] != 'i' && type[1] != 'u') ||
        std::string_view("1248").find(type[2]) == std::string_view::npos) {
      refuse(rt::text("it has the type ", type, ", expected integers"));
    }
    const size_t width = type[2] - '0', unused_bits = 64 - 8 * width;
    Integers array{shape()};
    const int64_t count = rt::element_count(array.shape);
    const std::string_view data = take(count * width, "the shape " + to_text(array.shape));
    if (taken_ < bytes_.size())
      refuse(rt::text(bytes_.size() - taken_, " bytes follow its array; save one array to a file"));

    const bool by_column = is_by_column();
    for (int64_t i = 0; i < count; ++i) {
      const int64_t place = by_column ? column_place(array.shape, i) : i;
      const uint64_t word = to_word(data.substr(place * width, width), type[0] == '>');
      if (type[1] == 'u' && word > INT64_MAX)
        refuse(rt::text("it holds ", word, ", which is too large"));
      array.values.push_back(type[1] == 'u'
                                 ? static_cast<int64_t>(word)
                                 : static_cast<int64_t>(word << unused_bits) >> unused_bits);
    }
    return array;
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    rt::refuse(path_.string(), ": ", reason);
  }

  std::string_view take(size_t size, const std::string& purpose) {
    if (size > bytes_.size() - taken_) {
      refuse(rt::text("it is truncated: it has ", bytes_.size(), " bytes, and ", purpose, " needs ",
                      taken_ + size, "; write it again"));
    }
    taken_ += size;
    return std::string_view(bytes_).substr(taken_ - size, size);
  }

  // The header is a Python dictionary with three keys.
  std::string_view value_of(const std::string& key, const char* opening,
                            const char* closing) const {
    const size_t at = header_.find("'" + key + "'");
    const size_t begin = at == std::string::npos ? at : header_.find(opening, at + key.size() + 2);
    const size_t end =
        begin == std::string::npos ? begin : header_.find_first_of(closing, begin + 1);
    if (end == std::string::npos) refuse("its header has no " + key + "; write it again");
    return header_.substr(begin + 1, end - begin - 1);
  }

  bool is_by_column() const {
    std::string order(value_of("fortran_order", ":", ",}"));
    std::erase(order, ' ');
    if (order != "True" && order != "False")
      refuse("its header has a damaged fortran_order; write it again");
    return order == "True";
  }

  rt::Shape shape() const {
    rt::Shape shape;
    int64_t bound = 1;
    for (std::string_view rest = value_of("shape", "(", ")");;) {
      rest.remove_prefix(std::min(rest.find_first_not_of(", L"), rest.size()));
      if (rest.empty()) return shape;
      int64_t size = -1;
      rest = {std::from_chars(rest.begin(), rest.end(), size).ptr, rest.end()};
      bound *= std::clamp<int64_t>(size, 1, kMaxBytes + 1);
      if (size < 0 || bound > kMaxBytes || shape.size() == kMaxRank)
        refuse("its header has a damaged shape; write it again");
      shape.push_back(size);
    }
  }

  static int64_t column_place(const rt::Shape& shape, int64_t row_place) {
    int64_t place = 0;
    for (size_t axis = shape.size(); axis-- > 0; row_place /= shape[axis])
      place = place * shape[axis] + row_place % shape[axis];
    return place;
  }

  const rt::files::Path& path_;
  const std::string bytes_;
  size_t taken_ = 0;
  std::string_view header_;
};

}  // namespace

Integers read_integers(const rt::files::Path& path) {
  return Reader(path).read();
}

std::string header_of(rt_dtype dtype, const rt::Shape& shape) {
  std::string header = rt::text("{'descr': '", dtype == RT_INT64 ? "<i8" : "<f4",
                                "', 'fortran_order': False, 'shape': ", to_text(shape), ", }");
  header.append(63 - (10 + header.size()) % 64, ' ') += '\n';  // aligns the data to 64 bytes
  return rt::text(kMagic, '\1', '\0', static_cast<char>(header.size()),
                  static_cast<char>(header.size() >> 8), header);
}

void write(const rt::files::Path& path, const rt_array& array) {
  const std::span data = array.dtype == RT_INT64 ? std::as_bytes(rt::elements<int64_t>(array))
                                                 : std::as_bytes(rt::elements<float>(array));
  rt::files::write(path, header_of(array.dtype, {array.shape, array.shape + array.ndim})
                             .append(static_cast<const char*>(array.data), data.size()));
}

std::string to_text(const rt::Shape& shape) {
  std::string text = "(";
  for (const int64_t size : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(size);
  return text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace npy
