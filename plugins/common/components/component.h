// A component is one of the networks that make up a model. Its parameters are named COMPONENT.NAME,
// where NAME is the name in its published weights.
#pragma once

#include <runtime/model.hpp>

#include <map>

namespace components {

constexpr uint32_t kFrozen = RT_PARAMETER_FROZEN | RT_PARAMETER_PRIVATE;

// The input or output features of a linear layer, and how a strategy may split them.
struct Features {
  Features(int64_t size) : size(size) {}
  static Features heads(int64_t count, int64_t head_size);
  static Features mlp(int64_t size);
  // Concatenates the two.
  Features operator+(const Features& other) const;

  int64_t size;
  std::vector<rt_segment> segments;
};

class Component {
 public:
  Component(rt::Model& model, std::string name, uint32_t flags)
      : model_(model), name_(std::move(name)), flags_(flags) {}

  const std::string& name() const { return name_; }
  // Initializes each parameter that is added later as a copy of its namesake in `original`.
  void copy_from(const Component& original) { original_ = &original; }

  rt::Parameter add(const std::string& name, const rt::Shape& shape, const rt::Init& init,
                    const std::vector<rt_segment>& segments = {}, uint32_t flags = 0);
  // With `stddev`, the weight is normal and the bias is zero. Otherwise both get PyTorch's default
  // initialization.
  rt::Linear linear(const std::string& name, const Features& in, const Features& out,
                    bool has_bias = true, std::optional<double> stddev = {});
  rt::Norm norm(const std::string& name, int32_t kind, int64_t width, double eps);

  // Returns the parameters added since the last call, so that a unit can list them.
  std::vector<rt::Parameter> take_added() { return std::exchange(added_, {}); }
  // Returns an empty handle if there is no such parameter.
  rt::Parameter find(const std::string& name) const;
  // Declares where the weights are loaded from. Call it once, after adding all parameters. `key` is
  // the option that gave `path`.
  void start_from(const char* key, const std::optional<std::string>& path) const;

  // This hook may change each declaration. It gets the parameter's NAME, which is also its default
  // export name.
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
