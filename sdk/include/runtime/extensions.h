/* Optional tables that were added after ABI 1.0. The rules of <runtime/abi.h> apply. */
#ifndef RUNTIME_EXTENSIONS_H
#define RUNTIME_EXTENSIONS_H

#include <runtime/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Since 1.1. For a dataset, so that a run can tell whether its data has changed. Without it, the
 * host compares only the number of samples and a few of them. */
#define RT_CONTENTS_EXTENSION "runtime.contents/1"
typedef struct rt_contents_extension {
  size_t struct_size;
  /* [training thread] A hash of all samples as they are stored, in their order. Checkpoints keep
   * it, so it must not depend on paths, file times, the machine or the plugin's build. */
  rt_error* (*hash)(void* self, uint64_t* out);
} rt_contents_extension;

#ifdef __cplusplus
}
#endif

#endif /* RUNTIME_EXTENSIONS_H */
