// One of the networks that a model is made of. Its parameters are named COMPONENT.NAME, where NAME
// is the one in its published files.
#pragma once

#include <runtime/model.hpp>

#include <map>

namespace components {

constexpr uint32_t kFrozen = RT_PARAMETER_FROZEN | RT_PARAMETER_PRIVATE;

// One side of a linear layer, and how a strategy may split it.
struct Features {
  Features(int64_t size) : size(size) {}
  static Features heads(int64_t count, int64_t head_size);
  static Features mlp(int64_t size);
  // The two end to end.
  Features operator+(const Features& other) const;

  int64_t size;
  std::vector<rt_segment> segments;
};

class Component {
 public:
  Component(rt::Model& model, std::string name, uint32_t flags)
      : model_(model), name_(std::move(name)), flags_(flags) {}

  const std::string& name() const { return name_; }
  // From here on, a parameter starts as a copy of the one that `original` has under its name.
  void copy_from(const Component& original) { original_ = &original; }

  rt::Parameter add(const std::string& name, const rt::Shape& shape, const rt::Init& init,
                    const std::vector<rt_segment>& segments = {});
  // With a deviation the weight is normal and the bias zero. Without, they start as PyTorch's do.
  rt::Linear linear(const std::string& name, const Features& in, const Features& out,
                    bool has_bias = true, std::optional<double> stddev = {});
  rt::Norm norm(const std::string& name, int32_t kind, int64_t width, double eps);

  // Those added since the last call, for a unit.
  std::vector<rt::Parameter> take_added() { return std::exchange(added_, {}); }
  // Empty if there is none.
  rt::Parameter find(const std::string& name) const;
  // Call it once, when all parameters are added. `key` is the option that gives `path`.
  void start_from(const char* key, const std::optional<std::string>& path) const;

  // May change each declaration, given the parameter's NAME. Exports have that NAME by default.
  std::function<void(const std::string& name, rt::ParameterSpec&)> adjust;

 private:
  rt::Model& model_;
  std::string name_;
  uint32_t flags_;
  const Component* original_ = nullptr;
  std::map<std::string, rt::Parameter> parameters_;
  std::vector<rt::Parameter> added_;
};

}  // namespace components
