// Implements the ABI's functions for passes and streams, which units call.
#include "engine/pass.h"

#include "bindings/tables.h"
#include "device/dtype.h"
#include "plugin/call.h"
#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

Pass& pass_of(rt_pass* handle) {
  return *static_cast<Pass*>(handle);
}

void add_stream_functions(rt_host& host) {
  host.stream_open = [](rt_pass* pass, const char* name, const int64_t* lengths,
                        const rt_stream** out) {
    return guard([&] {
      const int64_t count = pass_of(pass).sample_count();
      *out = &pass_of(pass).streams().open(required_text(name, "a name"), span_of(lengths, count));
    });
  };
  host.stream_open_parts = [](rt_pass* pass, const char* name, const int64_t* lengths,
                              const int64_t* samples, int64_t count, const rt_stream** out) {
    return guard([&] {
      const std::span owners = span_of(samples, count);
      *out = &pass_of(pass).streams().open(required_text(name, "a name"), span_of(lengths, count),
                                           std::vector(owners.begin(), owners.end()));
    });
  };
  host.stream_describe = [](const rt_pass* pass, const rt_stream* handle, rt_stream_info* out) {
    const Stream& stream = static_cast<const Pass*>(pass)->stream(handle);
    const std::vector<int64_t>& lengths = stream.lengths();
    fill(out, {.whole_rows = stream.starts().back(),
               .longest_sample = lengths.empty() ? 0 : std::ranges::max(lengths)});
  };
  host.stream_select = [](rt_pass* pass, const char* name, const rt_stream* parent,
                          const uint8_t* keep, const rt_stream** out) {
    return guard([&] {
      *out = &pass_of(pass).streams().select(required_text(name, "a name"), parent, keep);
    });
  };
  host.stream_filter = [](rt_pass* pass, const rt_stream* selection, rt_tensor* rows,
                          rt_tensor** out) {
    return guard(
        [&] { *out = wrap(pass_of(pass).stream(selection).filter(required(rows, "the rows"))); });
  };
  host.stream_join = [](rt_pass* pass, const rt_stream* const* selections, rt_tensor* const* rows,
                        int32_t count, rt_tensor** out) {
    return guard([&] {
      std::vector<const Stream*> streams;
      Tensors tensors;
      for (const rt_stream* selection : span_of(selections, count))
        streams.push_back(&pass_of(pass).stream(selection));
      for (const rt_tensor* part : span_of(rows, count))
        tensors.push_back(required(part, "the rows"));
      *out = wrap(Stream::join(streams, tensors));
    });
  };
  host.stream_whole = [](rt_pass* pass, const rt_stream* stream, rt_tensor* rows, rt_tensor** out) {
    return guard([&] { *out = wrap(pass_of(pass).whole(stream, required(rows, "the rows"))); });
  };
  host.stream_peer_rows = [](rt_pass* pass, const rt_stream* stream, uint32_t axis, int32_t peer,
                             const rt_span** spans, int64_t* count) {
    return guard([&] {
      const Rows& rows = pass_of(pass).stream(stream).part(axis, peer);
      *spans = rows.spans().data();
      *count = std::ssize(rows.spans());
    });
  };
  host.stream_gathered = [](rt_pass* pass, const rt_stream* stream, uint32_t axis,
                            const rt_stream** out) {
    return guard([&] { *out = &pass_of(pass).stream(stream).gathered(axis); });
  };
  host.stream_take = [](rt_pass* pass, const rt_stream* stream, rt_tensor* whole, rt_tensor** out) {
    return guard([&] {
      *out = wrap(pass_of(pass).stream(stream).rows().take(required(whole, "the rows")));
    });
  };
  host.stream_broadcast = [](rt_pass* pass, const rt_stream* stream, rt_tensor* per_sample,
                             rt_tensor** out) {
    return guard([&] {
      const at::Tensor& values = required(per_sample, "the values");
      *out = wrap(pass_of(pass).stream(stream).broadcast(values, pass_of(pass).sample_count()));
    });
  };
}

}  // namespace

rt_attachments_extension attachments_extension() {
  return {sizeof(rt_attachments_extension),
          [](rt_pass* pass, const rt_stream* stream, const void* key) {
            const auto& attachments = pass_of(pass).stream(stream).attachments();
            const auto found = attachments.find(key);
            return found != attachments.end() ? found->second.get() : nullptr;
          },
          [](rt_pass* pass, const rt_stream* stream, const void* key, void* data,
             void (*destroy)(void*)) {
            return guard([&] {
              auto& attachments = pass_of(pass).stream(stream).attachments();
              if (attachments.contains(key)) fail("the stream has an attachment under that key");
              const CallSite caller = PluginCall::current().value_or(CallSite{"unknown"});
              attachments[key] = {data, [=](void* pointer) {
                                    PluginCall::destroy({caller.plugin, "an attachment's destroy"},
                                                        destroy, pointer);
                                  }};
            });
          }};
}

void add_pass_functions(rt_host& host) {
  host.pass_describe = [](const rt_pass* pass, rt_pass_info* out) {
    const PassInputs& inputs = static_cast<const Pass*>(pass)->inputs();
    fill(out, {.sample_count = std::ssize(inputs.batch.positions),
               .training = inputs.training ? 1 : 0,
               .compute_dtype = to_abi(device().compute_type),
               .unit = static_cast<const Pass*>(pass)->unit()});
  };
  host.pass_parameter = [](rt_pass* pass, int32_t index, rt_tensor** out) {
    return guard([&] {
      const Parameter& parameter = pass_of(pass).parameter(index);
      *out = new rt_tensor{parameter.value, &parameter};
    });
  };
  host.pass_segment_size = [](rt_pass* pass, int32_t index, int32_t segment, int64_t* out) {
    return guard([&] { *out = pass_of(pass).parameter(index).local_size(segment); });
  };
  host.pass_field = [](rt_pass* pass, int32_t index, rt_batch_field* out) {
    return guard([&] {
      const int32_t ndim = pass_of(pass).declared_field(index).ndim;
      const PassInputs& inputs = pass_of(pass).inputs();
      const PackedField& field = inputs.batch.fields[index];
      fill(out, {.tensor = wrap(inputs.fields[index], field.values),
                 .data = field.values.const_data_ptr(),
                 .shapes = field.shapes.data(),
                 .ndim = ndim});
    });
  };
  host.pass_read = [](rt_pass* pass, const char* key, rt_tensor** out) {
    return guard([&] { *out = wrap(pass_of(pass).read(required_text(key, "a key"))); });
  };
  host.pass_write = [](rt_pass* pass, const char* key, rt_tensor* tensor) {
    return guard([&] {
      required(tensor, "the carry");
      pass_of(pass).write(required_text(key, "a key"), for_any_operator(tensor));
    });
  };
  host.pass_add_loss = [](rt_pass* pass, int32_t term, const rt_stream* stream, rt_tensor* values) {
    return guard([&] { pass_of(pass).add_loss(term, stream, required(values, "the loss")); });
  };
  add_stream_functions(host);
}

}  // namespace runtime
