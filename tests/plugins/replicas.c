/* The smallest strategy, in plain C: it claims an axis, and leaves the gradient sums to the host.
 */
#include <runtime/abi.h>

#ifndef MAJOR_AHEAD
#define MAJOR_AHEAD 0
#endif

static const rt_host* host;

static rt_error* create(const rt_options* options, const rt_blueprint* model, rt_layout* layout,
                        void** self) {
  (void)options;
  (void)model;
  *self = NULL;
  return host->layout_claim(layout, RT_AXIS_REPLICATE, RT_REMAINING_RANKS);
}

const rt_plugin* runtime_plugin(const rt_host* table) {
  /* Shorter than today's struct, as a plugin built against an older header would be. */
  static const rt_strategy_api api = {.struct_size = offsetof(rt_strategy_api, partition),
                                      .create = create};
  static const rt_plugin plugin = {.struct_size = sizeof(rt_plugin),
                                   .abi_major = RT_ABI_MAJOR + MAJOR_AHEAD,
                                   .abi_minor = RT_ABI_MINOR,
                                   .name = "replicas",
                                   .strategy = &api};
  host = table;
  return &plugin;
}
