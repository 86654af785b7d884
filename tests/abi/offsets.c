/* Where the ABI has each field, on 64-bit Linux. These numbers never change: a plugin that was
 * built with them is still in use. A later version only adds lines. */
#include <runtime/abi.h>

#define AT(field, offset) _Static_assert(offsetof(THE, field) == (offset), #field " has moved");
#define FIXED(size) _Static_assert(sizeof(THE) == (size), "this struct cannot grow");
#define GROWS(size) _Static_assert(sizeof(THE) >= (size), "this struct has shrunk");

/* clang-format off */
#define THE rt_array
FIXED(24) AT(dtype, 0) AT(ndim, 4) AT(shape, 8) AT(data, 16)
#undef THE

#define THE rt_memory
GROWS(32) AT(struct_size, 0) AT(data, 8) AT(strides, 16) AT(device, 24)
#undef THE

#define THE rt_value
FIXED(16) AT(kind, 0) AT(count, 4) AT(integer, 8) AT(real, 8) AT(string, 8) AT(tensor, 8)
AT(items, 8)
#undef THE

#define THE rt_function
GROWS(56) AT(struct_size, 0) AT(state, 8) AT(forward, 16) AT(backward, 24) AT(destroy, 32)
AT(input_count, 40) AT(output_count, 44) AT(collective, 48)
#undef THE

#define THE rt_option
GROWS(72) AT(struct_size, 0) AT(name, 8) AT(help, 16) AT(type, 24) AT(flags, 28) AT(minimum, 32)
AT(maximum, 40) AT(default_value, 48) AT(choices, 56) AT(alternative, 64)
#undef THE

#define THE rt_segment
FIXED(32) AT(dimension, 0) AT(name, 8) AT(size, 16) AT(granule, 24)
#undef THE

#define THE rt_parameter
GROWS(96) AT(struct_size, 0) AT(name, 8) AT(shape, 16) AT(ndim, 24) AT(flags, 28) AT(init, 32)
AT(original, 36) AT(scale, 40) AT(values, 48) AT(zero_row, 56) AT(segments, 64)
AT(segment_count, 72) AT(export_name_count, 76) AT(export_names, 80) AT(loaded_name, 88)
#undef THE

#define THE rt_source
GROWS(48) AT(struct_size, 0) AT(name, 8) AT(key, 16) AT(path, 24) AT(parameters, 32)
AT(parameter_count, 40)
#undef THE

#define THE rt_unit
GROWS(80) AT(struct_size, 0) AT(name, 8) AT(parameters, 16) AT(reads, 24) AT(writes, 32)
AT(parameter_count, 40) AT(read_count, 44) AT(write_count, 48) AT(flops_per_token, 56)
AT(flops_per_token_pair, 64) AT(flags, 72)
#undef THE

#define THE rt_dimension
FIXED(16) AT(name, 0) AT(size, 8)
#undef THE

#define THE rt_field
GROWS(56) AT(struct_size, 0) AT(name, 8) AT(dtype, 16) AT(flags, 20) AT(dimensions, 24) AT(ndim, 32)
AT(limit, 40) AT(elements_per_token, 48)
#undef THE

#define THE rt_term
GROWS(32) AT(struct_size, 0) AT(name, 8) AT(weight, 16) AT(flags, 24)
#undef THE

#define THE rt_pass_info
GROWS(32) AT(struct_size, 0) AT(sample_count, 8) AT(training, 16) AT(compute_dtype, 20) AT(unit, 24)
#undef THE

#define THE rt_batch_field
GROWS(40) AT(struct_size, 0) AT(tensor, 8) AT(data, 16) AT(shapes, 24) AT(ndim, 32)
#undef THE

#define THE rt_stream_info
GROWS(24) AT(struct_size, 0) AT(whole_rows, 8) AT(longest_sample, 16)
#undef THE

#define THE rt_span
FIXED(24) AT(sample, 0) AT(position, 8) AT(count, 16)
#undef THE

#define THE rt_embedding
GROWS(56) AT(struct_size, 0) AT(stream, 8) AT(ids, 16) AT(table, 24) AT(padding_index, 32)
AT(partial, 40) AT(first_id, 48)
#undef THE

#define THE rt_linear
GROWS(48) AT(struct_size, 0) AT(stream, 8) AT(input, 16) AT(weights, 24) AT(biases, 32)
AT(count, 40)
/* Since 1.1. */
GROWS(56) AT(flags, 48)
#undef THE

#define THE rt_attention
GROWS(112) AT(struct_size, 0) AT(stream, 8) AT(query, 16) AT(key, 24) AT(value, 32)
AT(head_size, 40) AT(scale, 48) AT(cos, 56) AT(sin, 64) AT(table_rows, 72) AT(pairing, 80)
AT(causal, 84) AT(window, 88) AT(bias, 96) AT(key_stream, 104)
/* Since 1.1. */
GROWS(144) AT(softcap, 112) AT(dropout, 120) AT(site, 128) AT(first_head, 136)
#undef THE

#define THE rt_linear_cross_entropy
GROWS(64) AT(struct_size, 0) AT(stream, 8) AT(input, 16) AT(weight, 24) AT(bias, 32) AT(labels, 40)
AT(in_parts, 48) AT(first_id, 56)
/* Since 1.1. */
GROWS(72) AT(softcap, 64)
#undef THE

#define THE rt_norm
GROWS(80) AT(struct_size, 0) AT(stream, 8) AT(input, 16) AT(residual, 24) AT(weight, 32)
AT(bias, 40) AT(scale, 48) AT(shift, 56) AT(eps, 64) AT(kind, 72)
#undef THE

#define THE rt_add_gated
GROWS(40) AT(struct_size, 0) AT(stream, 8) AT(input, 16) AT(gate, 24) AT(branch, 32)
#undef THE

#define THE rt_activation
GROWS(32) AT(struct_size, 0) AT(input, 8) AT(multiplier, 16) AT(kind, 24)
#undef THE

#define THE rt_random
GROWS(40) AT(struct_size, 0) AT(stream, 8) AT(site, 16) AT(width, 24) AT(distribution, 32)
#undef THE

#define THE rt_dropout
GROWS(40) AT(struct_size, 0) AT(stream, 8) AT(site, 16) AT(input, 24) AT(probability, 32)
#undef THE

#define THE rt_layout_info
GROWS(16) AT(struct_size, 0) AT(updates_in_backward, 8)
#undef THE

#define THE rt_local_unit
GROWS(16) AT(struct_size, 0) AT(present, 8) AT(has_backward, 12)
/* Since 1.1. */
GROWS(24) AT(flops, 16)
#undef THE

#define THE rt_range
FIXED(16) AT(start, 0) AT(size, 8)
#undef THE

#define THE rt_local_parameter
GROWS(48) AT(struct_size, 0) AT(shape, 8) AT(ndim, 16) AT(trainable, 20) AT(compute_dtype, 24)
AT(master_dtype, 28) AT(gradient_dtype, 32) AT(reduce_dtype, 36) AT(present, 40) AT(split, 44)
#undef THE

#define THE rt_placement
GROWS(64) AT(struct_size, 0) AT(value, 8) AT(gradient, 16) AT(offset, 24) AT(master, 32)
AT(master_gradient, 40) AT(working, 48) AT(split_axes, 56) AT(summed_axes, 60)
#undef THE

#define THE rt_event
GROWS(32) AT(struct_size, 0) AT(kind, 8) AT(unit, 12) AT(next_unit, 16) AT(backward_follows, 20)
AT(last_micro_batch, 24)
/* Since 1.1. */
GROWS(40) AT(parameter, 32)
#undef THE

#define THE rt_step_info
GROWS(16) AT(struct_size, 0) AT(micro_batch_count, 8) AT(training, 12)
/* Since 1.1. */
GROWS(24) AT(recomputes, 16)
#undef THE

#define THE rt_task_info
GROWS(24) AT(struct_size, 0) AT(folder, 8) AT(key, 16)
#undef THE

#define THE rt_host
GROWS(832) AT(struct_size, 0) AT(abi_major, 8) AT(abi_minor, 12) AT(error_create, 16)
AT(error_code, 24) AT(error_message, 32) AT(error_destroy, 40) AT(log, 48) AT(option_get, 56)
AT(option_refuse, 64) AT(random_words, 72) AT(tensor_retain, 80) AT(tensor_release, 88)
AT(tensor_describe, 96) AT(tensor_create, 104) AT(tensor_to_main_memory, 112)
AT(tensor_parameter_index, 120) AT(tensor_memory, 128) AT(tensor_to_dlpack, 136)
AT(cuda_stream, 144) AT(tensor_alias, 152) AT(tensor_set_allocated, 160)
AT(tensor_borrow_memory, 168) AT(tensor_create_in_main_memory, 176) AT(tensor_copy, 184)
AT(operator_find, 192) AT(operator_call, 200) AT(function_apply, 208) AT(archive_open, 216)
AT(archive_close, 224) AT(archive_entry, 232) AT(archive_read, 240) AT(archive_write, 248)
AT(blueprint_add_parameter, 256) AT(blueprint_add_source, 264) AT(blueprint_add_unit, 272)
AT(blueprint_add_field, 280) AT(blueprint_add_term, 288) AT(blueprint_add_property, 296)
AT(blueprint_add_file, 304) AT(blueprint_parameter, 312) AT(blueprint_unit, 320)
AT(blueprint_field, 328) AT(blueprint_property, 336) AT(sample_set, 344) AT(sample_set_name, 352)
AT(sample_get, 360) AT(pass_describe, 368) AT(pass_parameter, 376) AT(pass_segment_size, 384)
AT(pass_field, 392) AT(pass_read, 400) AT(pass_write, 408) AT(pass_add_loss, 416)
AT(stream_open, 424) AT(stream_open_parts, 432) AT(stream_describe, 440) AT(stream_select, 448)
AT(stream_filter, 456) AT(stream_join, 464) AT(stream_whole, 472) AT(stream_take, 480)
AT(stream_broadcast, 488) AT(stream_peer_rows, 496) AT(stream_gathered, 504) AT(embedding, 512)
AT(linear, 520) AT(attention, 528) AT(linear_cross_entropy, 536) AT(norm, 544) AT(add_gated, 552)
AT(activation, 560) AT(random, 568) AT(dropout, 576) AT(layout_claim, 584) AT(layout_describe, 592)
AT(layout_split, 600) AT(layout_assign, 608) AT(layout_unit, 616) AT(layout_group, 624)
AT(layout_parameter, 632) AT(layout_place, 640) AT(layout_reset_gradient, 648) AT(group_size, 656)
AT(group_rank, 664) AT(group_allocate, 672) AT(all_reduce, 680) AT(all_gather, 688)
AT(reduce_scatter, 696) AT(send, 704) AT(receive, 712) AT(work_wait, 720) AT(step_describe, 728)
AT(step_forward, 736) AT(step_backward, 744) AT(step_take, 752) AT(step_put, 760)
AT(step_finish, 768) AT(task_describe, 776) AT(task_load, 784) AT(task_data_size, 792)
AT(batch_open, 800) AT(batch_read, 808) AT(batch_run, 816) AT(batch_close, 824)
/* Since 1.1. */
GROWS(840) AT(extension, 832)
#undef THE

#define THE rt_model_api
GROWS(32) AT(struct_size, 0) AT(create, 8) AT(count, 16) AT(forward, 24)
#undef THE

#define THE rt_dataset_api
GROWS(56) AT(struct_size, 0) AT(create, 8) AT(size, 16) AT(block_end, 24) AT(length, 32)
AT(read, 40) AT(stand_in, 48)
#undef THE

#define THE rt_strategy_api
GROWS(88) AT(struct_size, 0) AT(create, 8) AT(partition, 16) AT(setup, 24) AT(on_event, 32)
AT(split_rows, 40) AT(embedding, 48) AT(linear, 56) AT(attention, 64) AT(linear_cross_entropy, 72)
AT(run_step, 80)
/* Since 1.1. */
GROWS(96) AT(experts, 88)
#undef THE

#define THE rt_import_extension
GROWS(24) AT(struct_size, 0) AT(read, 8) AT(ignores, 16)
/* Since 1.1. */
GROWS(32) AT(read_part, 24)
#undef THE

#define THE rt_task_extension
GROWS(56) AT(struct_size, 0) AT(options, 8) AT(create, 16) AT(begin, 24) AT(run, 32) AT(finish, 40)
AT(destroy, 48)
#undef THE

#define THE rt_plugin
GROWS(80) AT(struct_size, 0) AT(abi_major, 8) AT(abi_minor, 12) AT(name, 16) AT(summary, 24)
AT(options, 32) AT(model, 40) AT(dataset, 48) AT(strategy, 56) AT(destroy, 64) AT(extension, 72)
/* Since 1.1. */
GROWS(88) AT(logger, 80)
#undef THE

/* The structs that 1.1 added. */
#define THE rt_experts
GROWS(72) AT(struct_size, 0) AT(stream, 8) AT(input, 16) AT(choices, 24) AT(weights, 32)
AT(expert_count, 40) AT(compute, 48) AT(context, 56) AT(counts, 64)
#undef THE

#define THE rt_grouped_linear
GROWS(40) AT(struct_size, 0) AT(input, 8) AT(weight, 16) AT(bias, 24) AT(output_count, 32)
#undef THE

#define THE rt_errors_extension
GROWS(16) AT(struct_size, 0) AT(system_code, 8)
#undef THE

#define THE rt_losses_extension
GROWS(16) AT(struct_size, 0) AT(add_cross_entropy, 8)
#undef THE

#define THE rt_transfers_extension
GROWS(56) AT(struct_size, 0) AT(all_to_all, 8) AT(message_group, 16) AT(send_message, 24)
AT(receive_message, 32) AT(wait_for_message, 40) AT(all_to_all_rows, 48)
#undef THE

#define THE rt_deferral_extension
GROWS(40) AT(struct_size, 0) AT(step_backward_inputs, 8) AT(step_backward_weights, 16)
AT(pass_defer, 24) AT(run_deferred, 32)
#undef THE

#define THE rt_linear_info
GROWS(24) AT(struct_size, 0) AT(can_replace, 8) AT(input_trains, 12) AT(weights_train, 16)
#undef THE

#define THE rt_matmuls_extension
GROWS(48) AT(struct_size, 0) AT(describe, 8) AT(replace, 16) AT(forward, 24) AT(input_gradient, 32)
AT(parameter_gradients, 40)
#undef THE

#define THE rt_attachments_extension
GROWS(24) AT(struct_size, 0) AT(find, 8) AT(attach, 16)
#undef THE

#define THE rt_derived_extension
GROWS(24) AT(struct_size, 0) AT(file, 8) AT(data_property, 16)
#undef THE

#define THE rt_experts_extension
GROWS(64) AT(struct_size, 0) AT(experts, 8) AT(grouped_linear, 16) AT(keep, 24)
AT(parameter_group, 32) AT(read_counts, 40) AT(dispatch, 48) AT(combine, 56)
#undef THE

#define THE rt_sum
GROWS(24) AT(struct_size, 0) AT(name, 8) AT(size, 16)
#undef THE

#define THE rt_metric
GROWS(40) AT(struct_size, 0) AT(name, 8) AT(compute, 16) AT(context, 24) AT(flags, 32)
#undef THE

#define THE rt_row_metric
GROWS(48) AT(struct_size, 0) AT(name, 8) AT(width, 16) AT(compute, 24) AT(context, 32) AT(flags, 40)
#undef THE

#define THE rt_state
GROWS(32) AT(struct_size, 0) AT(parameter, 8) AT(sum, 12) AT(update, 16) AT(context, 24)
#undef THE

#define THE rt_sums_extension
GROWS(56) AT(struct_size, 0) AT(add_sum, 8) AT(add_metric, 16) AT(add_state, 24) AT(add_to_sum, 32)
AT(add_row_metric, 40) AT(add_rows, 48)
#undef THE

#define THE rt_object_info
GROWS(32) AT(struct_size, 0) AT(size, 8) AT(version, 16) AT(kind, 24)
#undef THE

#define THE rt_remote_extension
GROWS(32) AT(struct_size, 0) AT(describe, 8) AT(list, 16) AT(read, 24)
#undef THE

#define THE rt_progress_extension
GROWS(24) AT(struct_size, 0) AT(report, 8) AT(use_all_cores, 16)
#undef THE

#define THE rt_setting
FIXED(32) AT(key, 0) AT(text, 8) AT(number, 16) AT(kind, 24)
#undef THE

#define THE rt_run_info
GROWS(56) AT(struct_size, 0) AT(folder, 8) AT(id, 16) AT(task, 24) AT(step, 32) AT(settings, 40)
AT(setting_count, 48)
#undef THE

#define THE rt_named_value
FIXED(16) AT(name, 0) AT(value, 8)
#undef THE

#define THE rt_logger_api
GROWS(56) AT(struct_size, 0) AT(create, 8) AT(metrics, 16) AT(images, 24) AT(texts, 32)
AT(flush, 40) AT(finish, 48)
#undef THE

#define THE rt_unit_work
FIXED(16) AT(rows, 0) AT(pairs, 8)
#undef THE

#define THE rt_work_extension
GROWS(16) AT(struct_size, 0) AT(count, 8)
#undef THE

#define THE rt_contents_extension
GROWS(24) AT(struct_size, 0) AT(hash, 8) AT(file, 16)
#undef THE

#define THE rt_properties_extension
GROWS(16) AT(struct_size, 0) AT(get, 8)
#undef THE

#define THE rt_shards_info
GROWS(32) AT(struct_size, 0) AT(shard_count, 8) AT(shuffled_count, 16) AT(hash, 24)
#undef THE

#define THE rt_chunk
GROWS(32) AT(struct_size, 0) AT(state, 8) AT(size, 16) AT(next, 24)
#undef THE

#define THE rt_streaming_extension
GROWS(80) AT(struct_size, 0) AT(create, 8) AT(file, 16) AT(shard_size, 24) AT(open_reader, 32)
AT(next_chunk, 40) AT(close_reader, 48) AT(length, 56) AT(read, 64) AT(close_chunk, 72)
#undef THE
