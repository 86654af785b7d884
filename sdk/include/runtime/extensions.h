/* Optional tables that were added after ABI 1.0. The rules of <runtime/abi.h> apply. */
#ifndef RUNTIME_EXTENSIONS_H
#define RUNTIME_EXTENSIONS_H

#include <runtime/abi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Since 1.1. Lets a resumed run tell whether what a plugin reads has changed. Of a dataset without
 * it, the host compares the files that its required options name, and a few samples. */
#define RT_CONTENTS_EXTENSION "runtime.contents/1"
typedef struct rt_contents_extension {
  size_t struct_size;
  /* [training thread] For a dataset, a hash of all samples as they are stored, in their order. For
   * a model, of the files that it reads besides weights and those it exports, such as a tokenizer.
   * Checkpoints keep it, so it must not depend on paths, file times, the machine or the build. */
  rt_error* (*hash)(void* self, uint64_t* out);
  /* [training thread] For a dataset: the path of the index-th file that holds its samples, or null
   * past the last. It lives as long as `self`. The host refuses validation data that shares some of
   * them with the training data. May be null. */
  rt_error* (*file)(void* self, int64_t index, const char** out);
} rt_contents_extension;

#ifdef __cplusplus
}
#endif

#endif /* RUNTIME_EXTENSIONS_H */
