// An argument of a step of a graph, and the readers of the file's plain values.
#pragma once

#include <runtime/kit/tokenizers/text.hpp>
#include <runtime/tensor.hpp>

namespace transformers {

using Json = nlohmann::json;

constexpr int64_t kMaxSize = INT32_MAX;

// A whole number that may depend on the length of a sample.
class Size {
 public:
  Size() = default;
  explicit Size(const Json& stored);

  int64_t at(int64_t length) const;
  bool is_fixed() const { return operation_ == Operation::kNumber; }

 private:
  enum class Operation : uint8_t {
    kNumber,
    kLength,
    kAdd,
    kMultiply,
    kDivide,
    kModulo,
    kMin,
    kMax
  };

  Operation operation_ = Operation::kNumber;
  int64_t number_ = 0;
  std::vector<Size> operands_;
};

// These are the numbers of the values, parameters and constants that an argument may refer to.
struct Known {
  int64_t values, parameters, constants;
};

struct Argument {
  enum class Kind : uint8_t {
    kPlain,          // `plain` is complete
    kString,         // `text`
    kList,           // `items`
    kSize,           // `size`
    kShare,          // plain.integer, times this rank's share of the parameter `index`
    kComputeType,    //
    kLargestFinite,  // of the compute type, times plain.real
    kValue,
    kParameter,
    kConstant
  };

  Argument(const Json& stored, const Known& known);

  bool is_tensor() const { return kind >= Kind::kValue; }
  bool is(int32_t plain_kind) const { return kind == Kind::kPlain && plain.kind == plain_kind; }

  // Calls `visit` for this argument, or for all that its list holds.
  void for_each(const auto& visit) const {
    if (kind != Kind::kList) return visit(*this);
    for (const Argument& item : items) item.for_each(visit);
  }

  Kind kind = Kind::kPlain;
  rt_value plain{};
  int32_t index = -1;
  std::string text;
  Size size;
  std::vector<Argument> items;
};

// Each of these refuses a value of another type, or outside the range.
int64_t integer_of(const Json& stored, int64_t least, int64_t most);
double real_of(const Json& stored, double least, double most);
std::string text_of(const Json& stored);
const Json::array_t& list_of(const Json& stored, size_t most);
rt_dtype dtype_named(const Json& stored);

}  // namespace transformers
