// Changing bytes nearly always breaks JSON's syntax, and so tests only the library. This mostly
// changes one value of an input that is JSON.
#include <nlohmann/json.hpp>
#include <random>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" size_t LLVMFuzzerMutate(uint8_t* bytes, size_t size, size_t max_size);

namespace {

using nlohmann::json;

constexpr int kMaxDepth = 100;

// False if it is too deep to be copied.
bool collect(json& value, std::vector<json*>& all, int depth = 0) {
  all.push_back(&value);
  if (!value.is_structured()) return true;
  for (json& item : value) {
    if (depth == kMaxDepth || !collect(item, all, depth + 1)) return false;
  }
  return true;
}

std::string mutated(std::string text) {
  const size_t size = text.size();
  text.resize(size + 32);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
  return text;
}

void change(json& value, const json& other, std::minstd_rand& random) {
  static const json edges = json::parse(R"([null, true, false, "", [], {}, 0, 1, -1, 0.5, 1e300,
      2147483648, 4611686018427387904, 9223372036854775807, -9223372036854775808,
      18446744073709551615])");
  const auto any_of = [&](auto& list) { return std::next(list.begin(), random() % list.size()); };
  const auto way = random() % 8;
  if (way == 0) {
    value = *any_of(edges);
  } else if (way == 1) {
    value = other;
  } else if (value.is_string()) {
    value = mutated(value);
  } else if (value.is_number()) {
    value = random() % 100;
  } else if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (way < 4 && !value.empty()) {
    value.erase(any_of(value));
  } else if (value.is_array()) {
    value.push_back(way < 6 || value.empty() ? other : json(*any_of(value)));
  } else if (way < 6 || value.empty()) {
    value[mutated("")] = other;
  } else {
    const auto sibling = any_of(value);
    value[mutated(sibling.key())] = json(*sibling);
  }
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* bytes, size_t size, size_t max_size,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 8 == 0) return LLVMFuzzerMutate(bytes, size, max_size);
  json root = json::parse(bytes, bytes + size, nullptr, /*allow_exceptions=*/false);
  std::vector<json*> all;
  if (root.is_discarded() || !collect(root, all)) return LLVMFuzzerMutate(bytes, size, max_size);
  const json other = *all[random() % all.size()];
  change(*all[random() % all.size()], other, random);
  const std::string text = root.dump(-1, ' ', false, json::error_handler_t::ignore);
  return text.copy(reinterpret_cast<char*>(bytes), max_size);
}
