#include "harness/reference.h"

#include <cmath>

namespace {

constexpr double kScalarTolerance = 1e-4, kTensorTolerance = 1e-3;

// A NaN or an infinity on either side counts as exceeding the limit.
bool exceeds(double error, double limit) {
  return !std::isfinite(error) || !std::isfinite(limit) || error > limit;
}

// metrics.jsonl has null for a number that is not finite.
bool differ(const json& got, const json& expected) {
  if (!got.is_number() || !expected.is_number()) return true;
  const double wanted = expected;
  return exceeds(std::abs(got.get<double>() - wanted), kScalarTolerance * wanted);
}

// Returns the norm of a - b - (c - d).
double distance(const Array& a, const Array& b, const Array& c, const Array& d) {
  double sum = 0;
  for (size_t i = 0; i < a.values.size(); ++i) {
    sum += std::pow(a.values[i] - b.values[i] - c.values.at(i) + d.values.at(i), 2);
  }
  return std::sqrt(sum);
}

}  // namespace

Reference::Reference(const Workspace& workspace, const std::string& settings)
    : workspace_(workspace),
      settings_("checkpoint.every_steps=1 " + settings + " "),
      initial_(read_checkpoint(workspace.train(settings_ + "train.steps=0"), 0)),
      run_(workspace.train(settings_)) {}

std::string Reference::difference(const std::string& layout) const {
  return difference_of(workspace_.train(settings_ + layout));
}

std::string Reference::difference_of(const fs::path& other) const {
  const std::vector<json> expected = Workspace::metrics(run_), got = Workspace::metrics(other);
  REQUIRE(expected.size() >= 3);
  REQUIRE(got.size() == expected.size());
  const std::vector<json> validated = Workspace::metrics(run_, "val_loss");
  if (!validated.empty() &&
      differ(Workspace::metrics(other, "val_loss").at(0)["val_loss"], validated.back()["val_loss"]))
    return "val_loss";
  Arrays expected_before = initial_, before = initial_;
  for (int i = 0; i < std::ssize(expected); ++i) {
    const std::string step = "step " + std::to_string(i + 1) + ": ";
    for (const char* key : {"samples", "tokens", "loss", "grad_norm"}) {
      if (differ(got[i][key], expected[i][key])) return step + key;
    }
    Arrays expected_after = read_checkpoint(run_, i + 1), after = read_checkpoint(other, i + 1);
    std::map<std::string, double> sizes;
    double largest = 0;
    for (const auto& [name, array] : expected_after) {
      sizes[name] = distance(array, expected_before[name], array, array);
      largest = std::max(largest, sizes[name]);
    }
    for (const auto& [name, size] : sizes) {
      const double error =
          distance(expected_after[name], expected_before[name], after[name], before[name]);
      if (exceeds(error, kTensorTolerance * std::max(size, largest / 1000))) return step + name;
    }
    expected_before = std::move(expected_after);
    before = std::move(after);
  }
  return "";
}

void Reference::check(const std::string& layout) const {
  INFO(settings_, layout);
  CHECK(difference(layout) == "");
}
