// Implements the extension for all-to-alls and messages.
#include "bindings/tables.h"
#include "engine/layout.h"

namespace runtime {
namespace {

rt_error* start_all_to_all(rt_group* handle, rt_tensor* const* outputs, rt_tensor* const* inputs,
                           rt_work** out) {
  return guard([&] {
    auto& group = *static_cast<Group*>(handle);
    const auto by_rank = [&](rt_tensor* const* handles) {
      Tensors tensors;
      std::ranges::transform(span_of(handles, group.size()), std::back_inserter(tensors), optional);
      return tensors;
    };
    *out = new rt_work(group.all_to_all(by_rank(outputs), by_rank(inputs)));
  });
}

rt_error* start_all_to_all_rows(rt_group* handle, rt_tensor* output, const int64_t* output_counts,
                                rt_tensor* input, const int64_t* input_counts, rt_work** out) {
  return guard([&] {
    auto& group = *static_cast<Group*>(handle);
    const auto by_rank = [&](const int64_t* counts) {
      const std::span given = span_of(counts, group.size());
      return std::vector(given.begin(), given.end());
    };
    *out = new rt_work(group.all_to_all_rows(output->value, by_rank(output_counts), input->value,
                                             by_rank(input_counts)));
  });
}

rt_error* find_message_group(rt_layout* layout, uint32_t axes, const char* channel,
                             rt_group** out) {
  return guard([&] {
    *out = &static_cast<Layout*>(layout)->communicator().for_messages(
        axes, channel != nullptr ? channel : "");
  });
}

rt_error* send_message(rt_group* group, rt_tensor* const* tensors, const int32_t* marks,
                       int32_t count, int32_t peer, rt_work** out) {
  return guard([&] {
    const std::span given = span_of(marks, count);
    Message message{.marks = {given.begin(), given.end()}};
    for (const rt_tensor* tensor : span_of(tensors, count))
      message.tensors.push_back(required(tensor, "the message"));
    *out = new rt_work(static_cast<Group*>(group)->send_message(message, peer));
  });
}

rt_error* receive_message(rt_group* group, int32_t count, int32_t peer, rt_work** out) {
  return guard([&] {
    auto message = std::make_shared<Message>();
    *out = new rt_work(static_cast<Group*>(group)->receive_message(message, count, peer));
    (*out)->message = std::move(message);
  });
}

rt_error* wait_for_message(rt_work* work, rt_tensor** tensors, int32_t* marks) {
  return guard([&] {
    if (!work->message) fail("expected a work from receive_message");
    work->work.wait();
    std::ranges::copy(work->message->marks, marks);
    for (const at::Tensor& tensor : std::exchange(work->message->tensors, {}))
      *tensors++ = wrap(tensor);
    delete work;
  });
}

}  // namespace

rt_transfers_extension transfers_extension() {
  return {sizeof(rt_transfers_extension),
          start_all_to_all,
          find_message_group,
          send_message,
          receive_message,
          wait_for_message,
          start_all_to_all_rows};
}

}  // namespace runtime
