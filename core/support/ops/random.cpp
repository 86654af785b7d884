#include "kernels/cuda/random.h"

#include "ops/cuda_kernels.h"

namespace runtime {
namespace {

// The tensors that cuda::RandomRows points into.
struct DeviceRows {
  explicit DeviceRows(const RandomRows& rows)
      : samples(rows.rows.samples()), positions(rows.rows.positions()) {
    at::Tensor& paths = rows.paths.on_device;
    if (!paths.defined()) paths = to_device(host_tensor(rows.paths.numbers));
    keys = paths.new_empty({paths.numel() / 2});
    if (device().is_dry()) return;
    cuda::launch(cuda::DeriveKeys{rows.site, keys.numel(), paths.const_data_ptr<int64_t>(),
                                  keys.data_ptr<int64_t>()},
                 {keys.is_cuda()});
  }

  cuda::RandomRows of_width(int64_t width) const {
    return {samples.numel(), width, keys.const_data_ptr<int64_t>(),
            samples.const_data_ptr<int64_t>(), positions.const_data_ptr<int64_t>()};
  }

  at::Tensor keys, samples, positions;
};

at::Tensor dropout_fused(const at::Tensor& input, const DeviceRows& rows, double probability) {
  const at::Tensor x = dense(input), output = empty_as(x);
  launch_on(cuda::Dropout{rows.of_width(x.size(1)), static_cast<float>(probability),
                          static_cast<float>(1 / (1 - probability)), address(x), address(output)},
            x.size(1), {x});
  return output;
}

}  // namespace

RandomKey RandomRows::key_of(int64_t sample) const {
  return cuda::key_of_sample(site, &paths.numbers[2 * sample]);
}

at::Tensor random_numbers(const RandomRows& rows, int32_t distribution, int64_t width) {
  if (device().uses_cuda_kernels()) {
    const at::Tensor values = at::empty({rows.rows.count(), width}, device().options(at::kFloat));
    launch_on(cuda::GenerateRandom{DeviceRows(rows).of_width(width), distribution == RT_NORMAL,
                                   address(values)},
              width, {values});
    return values;
  }
  const auto generate = distribution == RT_NORMAL ? &RandomKey::normal : &RandomKey::uniform;
  const at::Tensor values = at::empty({rows.rows.count(), width}, at::kFloat);
  float* out = values.data_ptr<float>();
  for (const rt_span& span : rows.rows.spans()) {
    const RandomKey key = rows.key_of(span.sample);
    in_parallel(span.count * width, 1, [&](int64_t begin, int64_t end) {
      (key.*generate)(span.position * width + begin, end - begin, out + begin);
    });
    out += span.count * width;
  }
  return to_device(values);
}

at::Tensor attention_uniforms(RandomKey sample, rt_range heads, rt_range queries, rt_range keys) {
  const std::array shape{heads.size, queries.size, keys.size};
  if (device().uses_cuda_kernels() || device().is_dry()) {
    const at::Tensor values = at::empty(shape, device().options(at::kFloat));
    if (device().is_dry()) return values;
    cuda::launch(cuda::AttentionUniforms{sample, heads.start, heads.size, queries.start,
                                         queries.size, keys.start, keys.size, floats(values)},
                 {values.is_cuda()});
    return values;
  }
  const at::Tensor values = at::empty(shape, at::kFloat);
  float* out = floats(values);
  in_parallel(heads.size * queries.size, keys.size, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      sample.child(heads.start + row / queries.size)
          .uniform((queries.start + row % queries.size) * cuda::kKeysPerQuery + keys.start,
                   keys.size, out + row * keys.size);
    }
  });
  return to_device(values);
}

at::Tensor dropout(const at::Tensor& input, const RandomRows& rows, double probability) {
  if (!fusable_in_cuda({input})) {
    const at::Tensor dropped = random_numbers(rows, RT_UNIFORM, input.size(1)).lt(probability);
    return input.masked_fill(dropped, 0).mul(1 / (1 - probability));
  }
  const DeviceRows on_device(rows);
  return differentiable(
      {input}, [&] { return ForwardResult{{dropout_fused(input, on_device, probability)}}; },
      [=](const Tensors& /*saved*/, const Tensors& gradients) {
        return Tensors{dropout_fused(gradients[0], on_device, probability)};
      })[0];
}

}  // namespace runtime
