#include "components/component.h"

#include <ranges>

namespace components {

Features Features::heads(int64_t count, int64_t head_size) {
  Features features(count * head_size);
  features.segments = {{0, "heads", features.size, head_size}};
  return features;
}

Features Features::mlp(int64_t size) {
  Features features(size);
  features.segments = {{0, "mlp", size, 1}};
  return features;
}

Features Features::operator+(const Features& other) const {
  Features both(size + other.size);
  both.segments = segments;
  both.segments.insert(both.segments.end(), other.segments.begin(), other.segments.end());
  return both;
}

rt::Parameter Component::add(const std::string& name, const rt::Shape& shape, const rt::Init& init,
                             const std::vector<rt_segment>& segments, uint32_t flags) {
  const rt::Parameter original = original_ != nullptr ? original_->find(name) : rt::Parameter();
  rt::ParameterSpec spec{.name = name_ + "." + name,
                         .shape = shape,
                         .init = original ? rt::Init::copy_of(original) : init,
                         .segments = segments,
                         .flags = flags_ | flags,
                         .export_names = {name}};
  if (adjust) adjust(name, spec);
  return parameters_[name] = added_.emplace_back(model_.add_parameter(spec));
}

rt::Linear Component::linear(const std::string& name, const Features& in, const Features& out,
                             bool has_bias, std::optional<double> stddev) {
  const rt::Init uniform = rt::Init::uniform(1 / std::sqrt(in.size)), zero = rt::Init::constant(0);
  const rt::Init start = !stddev ? uniform : *stddev > 0 ? rt::Init::normal(*stddev) : zero;
  std::vector<rt_segment> segments = out.segments;
  for (rt_segment segment : in.segments) {
    segment.dimension = 1;
    segments.push_back(segment);
  }
  return {add(name + ".weight", {out.size, in.size}, start, segments),
          has_bias ? add(name + ".bias", {out.size}, stddev ? zero : uniform, out.segments)
                   : rt::Parameter()};
}

rt::Norm Component::norm(const std::string& name, int32_t kind, int64_t width, double eps) {
  return {
      add(name + ".weight", {width}, rt::Init::constant(1)),
      kind == RT_NORM_LAYER ? add(name + ".bias", {width}, rt::Init::constant(0)) : rt::Parameter(),
      eps, kind};
}

rt::Parameter Component::find(const std::string& name) const {
  const auto found = parameters_.find(name);
  return found != parameters_.end() ? found->second : rt::Parameter();
}

void Component::start_from(const char* key, const std::optional<std::string>& path) const {
  const auto all = std::views::values(parameters_);
  model_.add_source({name_, key, path, {all.begin(), all.end()}});
}

}  // namespace components
