/* The boundary between the host and its plugins, in plain C11. This is ABI 1.1: a plugin that is
 * built against it runs on every later host of major version 1. It exports one symbol,
 * `runtime_plugin`, and reaches the host only through `rt_host`.
 *
 * Terms (docs/glossary.md has more). A tensor has *dimensions*, and `ndim` counts them. The mesh
 * has *axes*, and a *rank* is one of its processes. A *stream* is a set of packed rows. Flags are 0
 * or 1.
 *
 * Growth. A struct that opens with `struct_size` grows only past its old sizeof, and a new field
 * that is zero means what its absence meant. Zero such a struct and set `struct_size` to its
 * sizeof, also where the host fills it. The other structs never change.
 *
 * Ownership. Arguments are borrowed for the call, and the host copies what it keeps. A result that
 * is called "owned" must be released once, in the way stated; for a tensor that is
 * `tensor_release`. Any other result lives as long as the handle that it came from.
 *
 * Threads. Each function's comment starts with when it may be called. [any thread] means at any
 * time, and concurrently. [logger's thread] is explained at rt_logger_api. All other marks mean the
 * training thread, which is the one that calls `create`: [training thread] at any time, and [NAME]
 * only during that function of the plugin's.
 *
 * Errors. A function that returns `rt_error*` returns null on success, and else an owned error, to
 * be returned to the host or destroyed. It has then written no result. Besides the causes that it
 * lists, each fails on a number or a name that was never declared, on a constant or a flag that
 * this header lacks, on tensors that do not have the shapes and types stated, and when memory runs
 * out. The other functions cannot fail.
 *
 * Handles. A handle that is null where one is needed, of another kind, or no longer alive makes the
 * function fail. If it has no error to return, it gives zeros, and the host fails the plugin's own
 * function when that returns.
 */
#ifndef RUNTIME_ABI_H
#define RUNTIME_ABI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A host loads a plugin of the same major version and of no newer minor version. */
#define RT_ABI_MAJOR 1
#define RT_ABI_MINOR 1

typedef struct rt_error rt_error;
typedef struct rt_tensor rt_tensor;       /* counted; carries autograd history */
typedef struct rt_operator rt_operator;   /* an ATen operator; lives forever */
typedef struct rt_options rt_options;     /* one validated config section; outlives the plugin */
typedef struct rt_archive rt_archive;     /* named tensors in safetensors or PyTorch files */
typedef struct rt_blueprint rt_blueprint; /* what a model declares; outlives the plugins */
typedef struct rt_sample rt_sample;       /* the fields of one sample */
typedef struct rt_pass rt_pass;           /* one unit's forward pass over one micro-batch */
typedef struct rt_stream rt_stream;       /* packed rows; lives as long as the micro-batch */
typedef struct rt_layout rt_layout;       /* a strategy's view of the mesh and the parameters */
typedef struct rt_group rt_group;         /* ranks that communicate; outlives the plugins */
typedef struct rt_work rt_work;           /* a collective or a copy in flight */
typedef struct rt_step rt_step;           /* one global batch on its way through the model */
typedef struct rt_task rt_task;           /* one `runtime sample` or `runtime prepare` */
typedef struct rt_batch rt_batch;         /* samples that a task sends through units */
struct DLManagedTensorVersioned;          /* from dlpack.h */

/* ---- Errors, tensors and values ---- */

enum { RT_FAILED = 1, RT_BAD_INPUT = 2 }; /* error codes; they become the exit status */
enum { RT_DAMAGED_SAMPLE = 3 }; /* bad input in a dataset's `read`, which a run may skip */
enum { RT_LOG_INFO = 0, RT_LOG_WARNING = 1 };

typedef int32_t rt_dtype;
enum {
  RT_FLOAT32 = 1,
  RT_BFLOAT16 = 2,
  RT_FLOAT16 = 3,
  RT_FLOAT64 = 4,
  RT_INT64 = 5,
  RT_INT32 = 6,
  RT_INT16 = 7,
  RT_INT8 = 8,
  RT_UINT8 = 9,
  RT_BOOL = 10,
  RT_UINT16 = 11,
  RT_UINT32 = 12,
  RT_UINT64 = 13
};

/* A dense, row-major array in main memory. */
typedef struct rt_array {
  rt_dtype dtype;
  int32_t ndim;
  const int64_t* shape;
  const void* data;
} rt_array;

#define RT_MAIN_MEMORY (-1) /* as a device */

/* Where a tensor's elements are, for a kernel of the plugin's own. */
typedef struct rt_memory {
  size_t struct_size;
  void* data;             /* the first element */
  const int64_t* strides; /* in elements, for each dimension */
  int32_t device;         /* the number of a CUDA device, or RT_MAIN_MEMORY */
} rt_memory;

enum {
  RT_VALUE_NONE = 0,
  RT_VALUE_DEFAULT = 1, /* in an operator call: the schema's default for this argument */
  RT_VALUE_BOOL = 2,    /* integer */
  RT_VALUE_INT = 3,     /* integer */
  RT_VALUE_FLOAT = 4,   /* real */
  RT_VALUE_STRING = 5,  /* string */
  RT_VALUE_TENSOR = 6,  /* tensor */
  RT_VALUE_DTYPE = 7,   /* integer */
  RT_VALUE_LIST = 8     /* `count` items */
};

typedef struct rt_value {
  int32_t kind;
  int32_t count;
  union {
    int64_t integer;
    double real;
    const char* string;
    rt_tensor* tensor;
    const struct rt_value* items;
  };
} rt_value;

/* A differentiable operation with the plugin's own forward and backward. Both run without
 * autograd, and give owned tensors. `state` may keep the tensors that `backward` needs. */
typedef struct rt_function {
  size_t struct_size;
  void* state;
  /* [training thread] */
  rt_error* (*forward)(void* state, rt_tensor* const* inputs, rt_tensor** outputs);
  /* [training thread] At most once. An input gradient left null is zero. */
  rt_error* (*backward)(void* state, rt_tensor* const* output_gradients,
                        rt_tensor** input_gradients);
  /* [training thread] Once, even if `function_apply` fails. May be null. */
  void (*destroy)(void* state);
  int32_t input_count;
  int32_t output_count;
  /* Set if `backward` communicates. It then runs even where nothing used the outputs. */
  int32_t collective;
} rt_function;

/* ---- Options ---- */

enum {
  RT_OPTION_BOOL = 1,
  RT_OPTION_INT = 2,
  RT_OPTION_FLOAT = 3,
  RT_OPTION_STRING = 4,
  RT_OPTION_PATH = 5 /* a string that the host makes absolute, unless it is a URL (since 1.1) */
};

enum {
  RT_OPTION_REQUIRED = 1 << 0,
  RT_OPTION_LIST = 1 << 1,  /* a list of the type; a lone value is a list of one */
  RT_OPTION_TABLE = 1 << 2, /* names to values of the type, read as a list of [name, value] */
  RT_OPTION_AT_LEAST = 1 << 3,
  RT_OPTION_ABOVE = 1 << 4,
  RT_OPTION_AT_MOST = 1 << 5,
  RT_OPTION_BELOW = 1 << 6,
  /* For a model's single path: it may also name a model on the Hugging Face Hub. The plugin reads
   * the path of a local copy. */
  RT_OPTION_HUB_NAME = 1 << 7,
  /* With RT_OPTION_HUB_NAME: only a text tokenizer is read there, so the copy need have no weights.
   */
  RT_OPTION_HUB_TOKENIZER = 1 << 8,
  /* Since 1.1. Its value changes no result, so it may differ when a run resumes. */
  RT_OPTION_KEEPS_RESULTS = 1 << 9,
  /* Since 1.1. For a dataset's augmentation: [validation] does not inherit it from [data]. */
  RT_OPTION_TRAINING_ONLY = 1 << 10
};

typedef struct rt_option {
  size_t struct_size;
  const char* name; /* of A-Z, a-z, 0-9, _ and -; none of the host's keys, which sdk.md lists */
  const char* help;
  int32_t type;
  uint32_t flags;
  double minimum;            /* with AT_LEAST or ABOVE */
  double maximum;            /* with AT_MOST or BELOW */
  const char* default_value; /* TOML text, or null to leave the option unset */
  const char* choices;       /* "a|b|c", or null. A path may be one of these words instead */
  const char* alternative;   /* the option that this one replaces and is replaced by, or null */
} rt_option;

/* ---- What a model declares ---- */

enum {
  RT_INIT_CONSTANT = 0, /* every element is `scale` */
  RT_INIT_NORMAL = 1,   /* mean 0, standard deviation `scale` */
  RT_INIT_UNIFORM = 2,  /* between -scale and scale */
  RT_INIT_VALUES = 3,   /* `values` holds every element */
  RT_INIT_COPY = 4      /* the starting value of the earlier parameter `original` */
};

enum {
  RT_PARAMETER_FROZEN = 1 << 0,
  RT_PARAMETER_FLOAT32 = 1 << 1,  /* stays fp32 under any compute type */
  RT_PARAMETER_ZERO_ROW = 1 << 2, /* row `zero_row` starts at zero */
  RT_PARAMETER_PRIVATE = 1 << 3,  /* left out of exports */
  /* Since 1.1. Exports hold this matrix, or each matrix of this stack, transposed, as GPT-2's
   * files do. The model's import extension must transpose it back. */
  RT_PARAMETER_TRANSPOSED = 1 << 4,
  /* Since 1.1. Exports hold this parameter of the shape [1] with no dimension. The model's import
   * extension must add the dimension back. */
  RT_PARAMETER_SCALAR = 1 << 5,
  /* Since 1.1. Exports cut this stack of matrices, [experts, rows, columns], into one matrix for
   * each export name. Each expert has equally many names, which share its rows evenly. */
  RT_PARAMETER_UNSTACKED = 1 << 6,
  /* Since 1.1. Its linear layer never runs in FP8 or FP4. That suits a router. */
  RT_PARAMETER_UNQUANTISED = 1 << 7
};

/* A range of a dimension that a strategy may split. A dimension's segments cover it, in order.
 * "experts" (since 1.1) is a parameter's only segment, of dimension 0 and with a granule of 1. */
typedef struct rt_segment {
  int32_t dimension;
  const char* name; /* "heads", "mlp", "vocab" or "experts" */
  int64_t size;
  int64_t granule; /* splits fall on multiples of this, such as the head size */
} rt_segment;

typedef struct rt_parameter {
  size_t struct_size;
  const char* name; /* unique; as in the published checkpoint where that is possible */
  const int64_t* shape;
  int32_t ndim;
  uint32_t flags;
  int32_t init;
  int32_t original;
  double scale;
  const float* values;
  int64_t zero_row;
  const rt_segment* segments;
  int32_t segment_count;
  int32_t export_name_count; /* 0 exports the parameter under `name` */
  const char* const* export_names;
  /* Its name in the reference's network once loaded, which adapters are exported under. Null for
   * the first export name. */
  const char* loaded_name;
} rt_parameter;

/* Where some parameters start from, in place of model.from. If they are frozen and private,
 * checkpoints refer to the source's files and do not hold them. */
typedef struct rt_source {
  size_t struct_size;
  const char* name; /* unique */
  const char* key;  /* the option by which a user sets the path; "" if there is none */
  const char* path; /* published weights or a checkpoint; null for the initialisers */
  const int32_t* parameters;
  int32_t parameter_count;
} rt_source;

/* A block is one of the repeated layers that users count from 1. Its `linear` calls on a stream may
 * run in FP8 or FP4. */
enum { RT_UNIT_BLOCK = 1 << 0 };

/* Units run in the order they are declared, and pass tensors on by carry key. */
typedef struct rt_unit {
  size_t struct_size;
  const char* name;
  const int32_t* parameters;
  const char* const* reads;
  const char* const* writes;
  int32_t parameter_count;
  int32_t read_count;
  int32_t write_count;
  /* The forward pass over a sample of n tokens costs n * per_token + n * n * per_token_pair. */
  double flops_per_token;
  double flops_per_token_pair;
  uint32_t flags;
} rt_unit;

/* A dimension of a field. With a name it varies by sample, alike in all fields that use the name,
 * and `size` is a typical size. */
typedef struct rt_dimension {
  const char* name;
  int64_t size;
} rt_dimension;

#define RT_IGNORED_LABEL (-100)

enum {
  RT_FIELD_OPTIONAL = 1 << 0,
  RT_FIELD_LABELS = 1 << 1, /* may also hold RT_IGNORED_LABEL */
  RT_FIELD_ALTERNATIVE =
      1 << 2 /* it replaces a field or a random number; synthetic data lacks it */
};

typedef struct rt_field {
  size_t struct_size;
  const char* name;
  rt_dtype dtype; /* RT_INT64 or RT_FLOAT32 */
  uint32_t flags;
  const rt_dimension* dimensions;
  int32_t ndim;
  int64_t limit; /* integers lie in [0, limit); 0 sets no limit */
  /* Returns a sample's length. 0 adds no tokens; if all fields have 0, the first has 1. */
  int64_t elements_per_token;
} rt_field;

enum { RT_TERM_CROSS_ENTROPY = 1 << 0 /* its mean is the log of a perplexity */ };

/* The loss is the sum over terms of weight * (sum of values) / (count), over the global batch. */
typedef struct rt_term {
  size_t struct_size;
  const char* name;
  double weight;
  uint32_t flags;
} rt_term;

/* Properties are text, for datasets. These are the host's, as is the prefix "runtime.". */
#define RT_PROPERTY_TASK "task" /* "sample", "prepare" or "predict", if it is created for one */
#define RT_PROPERTY_EXTRA_TOKENS "extra_tokens" /* of each sample, besides those of its fields */
#define RT_PROPERTY_WEIGHTS_STEM "weights_stem" /* of STEM.safetensors; "model" if unset */
/* Since 1.1. Says where the model mixes rows outside attention. The host then refuses strategies
 * that split a sample's rows, with this text as the reason. */
#define RT_PROPERTY_MIXES_ROWS "runtime.mixes_rows"

/* ---- The forward pass ---- */

typedef struct rt_pass_info {
  size_t struct_size;
  int64_t sample_count; /* may be 0 */
  int32_t training;
  rt_dtype compute_dtype;
  int32_t unit;
} rt_pass_info;

/* One field of every sample of the micro-batch. A sample without it has a shape of zeros. */
typedef struct rt_batch_field {
  size_t struct_size;
  rt_tensor* tensor;     /* owned; all the elements, end to end */
  const void* data;      /* the same elements in main memory */
  const int64_t* shapes; /* [samples, ndim] */
  int32_t ndim;
} rt_batch_field;

/* "Whole" rows are the rows of all the micro-batch's samples, end to end. Activations have only
 * this rank's rows. */
typedef struct rt_stream_info {
  size_t struct_size;
  int64_t whole_rows;
  int64_t longest_sample;
} rt_stream_info;

/* Consecutive rows of one sample. */
typedef struct rt_span {
  int64_t sample;
  int64_t position;
  int64_t count;
} rt_span;

/* Layers. A null `stream` means one row per sample. Every layer accepts zero rows. Models leave
 * the fields marked [strategy] at zero. */

typedef struct rt_embedding {
  size_t struct_size;
  const rt_stream* stream;
  rt_tensor* ids;        /* [whole rows] */
  rt_tensor* table;      /* [vocabulary, width] */
  int64_t padding_index; /* this row gets no gradient from the lookup; -1 for none */
  /* [strategy] The table holds only the ids from `first_id` on; the others give zeros. */
  int32_t partial;
  int64_t first_id;
} rt_embedding;

/* Since 1.1. Lets one matmul compute all outputs, as ranges of one matrix's columns. They are then
 * not dense, and `attention` may overwrite them, so pass each to one layer and to nothing else. */
enum { RT_LINEAR_JOINS_OUTPUTS = 1 << 0 };

typedef struct rt_linear {
  size_t struct_size;
  const rt_stream* stream;
  rt_tensor* input;          /* [rows, in] */
  rt_tensor* const* weights; /* each [out, in], and each gives one output */
  rt_tensor* const* biases;  /* each [out] or null */
  int32_t count;
  uint64_t flags; /* since 1.1 */
} rt_linear;

enum { RT_ROTARY_HALVES = 0 /* i with i + d/2 */, RT_ROTARY_ADJACENT = 1 /* 2i with 2i + 1 */ };

/* Rows attend within their own sample. Head counts follow from the widths. */
typedef struct rt_attention {
  size_t struct_size;
  const rt_stream* stream;
  rt_tensor* query; /* [rows, heads * head_size] */
  rt_tensor* key;   /* [rows, kv_heads * head_size] */
  rt_tensor* value;
  int64_t head_size;
  double scale;
  rt_tensor* cos; /* fp32 [table rows, head_size / 2], or null for no rotation */
  rt_tensor* sin;
  rt_tensor* table_rows; /* [whole rows]: each row's place in the tables; null for its position */
  int32_t pairing;
  int32_t causal;
  int64_t window;  /* with `causal`: the latest keys that a query sees, itself included; 0: all */
  rt_tensor* bias; /* [heads, n, n], by position, added to the scores; or null */

  /* If only some rows have queries: the stream of the keys and values, of which `stream` is a
   * selection. Positions and `table_rows` are then this stream's. Else null. */
  const rt_stream* key_stream;

  /* Since 1.1. A strategy that was built without these cannot run a layer with dropout. */
  double softcap;     /* each scaled score s becomes softcap * tanh(s / softcap); 0 for none */
  double dropout;     /* the probability of dropping an attention weight in training */
  const char* site;   /* with `dropout`, as in rt_random */
  int64_t first_head; /* [strategy] The place of the query's first head among the model's. */
} rt_attention;

/* Returns each row's loss in fp32, 0 where the label is RT_IGNORED_LABEL. */
typedef struct rt_linear_cross_entropy {
  size_t struct_size;
  const rt_stream* stream;
  rt_tensor* input;  /* [rows, width] */
  rt_tensor* weight; /* [vocabulary, width] */
  rt_tensor* bias;   /* [vocabulary] or null */
  rt_tensor* labels; /* [whole rows] */
  /* Returns [rows, 2] instead: the log-sum-exp and the label's logit, or zeros with no label. */
  int32_t in_parts;
  /* [strategy] With `in_parts`: the weight holds only the ids from this one on. The label's logit
   * is then 0 unless it is among them. */
  int64_t first_id;
  /* Since 1.1. Each logit z becomes softcap * tanh(z / softcap); 0 for none. */
  double softcap;
} rt_linear_cross_entropy;

enum { RT_NORM_LAYER = 0, RT_NORM_RMS = 1 };

/* Normalises the last dimension of input + residual, then applies y * (1 + scale) + shift. All
 * tensors but `input` may be null. */
typedef struct rt_norm {
  size_t struct_size;
  const rt_stream* stream;
  rt_tensor* input;
  rt_tensor* residual;
  rt_tensor* weight;
  rt_tensor* bias;
  rt_tensor* scale; /* [samples, width] */
  rt_tensor* shift;
  double eps;
  int32_t kind;
} rt_norm;

/* Returns input + gate * branch. */
typedef struct rt_add_gated {
  size_t struct_size;
  const rt_stream* stream;
  rt_tensor* input; /* [rows, width], like `branch` */
  rt_tensor* gate;  /* [samples, width] */
  rt_tensor* branch;
} rt_add_gated;

enum { RT_GELU = 0, RT_GELU_TANH = 1, RT_SILU = 2, RT_QUICK_GELU = 3 };

typedef struct rt_activation {
  size_t struct_size;
  rt_tensor* input;
  rt_tensor* multiplier; /* for gated activations: f(input) * multiplier; or null */
  int32_t kind;
} rt_activation;

enum { RT_UNIFORM = 0 /* in (0, 1) */, RT_NORMAL = 1 };

/* Returns fp32 [rows, width]. The values depend on the seed, the unit, `site`, the sample's place
 * in the run and the element's place in the sample, and on nothing else. */
typedef struct rt_random {
  size_t struct_size;
  const rt_stream* stream;
  const char* site;
  int64_t width;
  int32_t distribution;
} rt_random;

/* Returns its input outside training. */
typedef struct rt_dropout {
  size_t struct_size;
  const rt_stream* stream;
  const char* site;
  rt_tensor* input; /* [rows, width] */
  double probability;
} rt_dropout;

/* Since 1.1. A mixture of experts. Row i of the result is the sum over j of weights[i, j] times the
 * output of expert choices[i, j] for row i of the input. No row is dropped. */
typedef struct rt_experts {
  size_t struct_size;
  const rt_stream* stream;
  rt_tensor* input;   /* [rows, width] */
  rt_tensor* choices; /* int64 [rows, k], each from 0 to expert_count - 1 */
  rt_tensor* weights; /* [rows, k] */
  int64_t expert_count;
  /* [training thread] The experts themselves. It gets [n, width], sorted by expert, and gives an
   * owned [n, any width]. The rows may come from other ranks, and in several calls. So it uses only
   * `grouped_linear`, `activation`, `norm` and operators that treat each row alone. */
  rt_error* (*compute)(void* context, rt_pass* pass, rt_tensor* rows, rt_tensor** out);
  void* context;
  /* [strategy] Null, or how often each expert is chosen, in main memory. With it, the rows need not
   * be those of `stream`, and a choice of -1 adds nothing. Experts are numbered among those that
   * this rank has. */
  const int64_t* counts;
} rt_experts;

/* Since 1.1. Multiplies each row by the matrix of its own expert. */
typedef struct rt_grouped_linear {
  size_t struct_size;
  rt_tensor* input;  /* [n, in] */
  rt_tensor* weight; /* a parameter of [experts, out, in], with the segment "experts" */
  rt_tensor* bias;   /* a parameter of [experts, out] with that segment, or null */
  /* The result is cut into this many outputs of equal width, as for a gate and an up projection. */
  int32_t output_count;
} rt_grouped_linear;

/* ---- Strategies ---- */

/* The mesh's axes, outermost first. A set of them may have any bits: ~0 is all, later ones too. */
enum {
  RT_AXIS_PIPELINE = 1 << 0,
  RT_AXIS_REPLICATE = 1 << 1, /* ranks along it get different samples */
  RT_AXIS_SHARD = 1 << 2,     /* ranks along it get different samples too */
  RT_AXIS_CONTEXT = 1 << 3,
  RT_AXIS_TENSOR = 1 << 4,
  /* Since 1.1. It adds no ranks, but is cut out of the last four axes, innermost first. It counts
   * only where it stands alone, and not in a set. Its size must divide the ranks of a pipeline
   * stage and the experts of each layer; RT_REMAINING_RANKS takes the largest that does. */
  RT_AXIS_EXPERT = 1 << 5
};

#define RT_REMAINING_RANKS 0 /* as an axis size: whatever the other axes leave */
#define RT_HOST_RANKS (-1)   /* as an axis size: what the other axes leave of one node */

enum { RT_SUM = 0, RT_MAX = 1 };

typedef struct rt_layout_info {
  size_t struct_size;
  int32_t updates_in_backward; /* expect RT_FINISH_UNIT and RT_UNIT_UPDATED */
} rt_layout_info;

typedef struct rt_local_unit {
  size_t struct_size;
  int32_t present; /* it runs on this rank's pipeline stage */
  int32_t has_backward;
  /* Since 1.1. The FLOPs of both passes over some samples of the run's data, on average. They are
   * counted only if there is a pipeline, and are the same on every rank. */
  double flops;
} rt_local_unit;

typedef struct rt_range {
  int64_t start;
  int64_t size;
} rt_range;

/* A parameter as this rank computes with it. */
typedef struct rt_local_parameter {
  size_t struct_size;
  const int64_t* shape;
  int32_t ndim;
  int32_t trainable;
  rt_dtype compute_dtype;
  rt_dtype master_dtype;
  rt_dtype gradient_dtype;
  rt_dtype reduce_dtype;
  int32_t present; /* on this rank's pipeline stage, and no rt_state; only then may it be placed */
  int32_t split;   /* ranks along another axis have other parts of it */
} rt_local_parameter;

/* Where a strategy keeps a parameter. The host holds on to the tensors. */
typedef struct rt_placement {
  size_t struct_size;
  /* Of the local shape. Their storage need only exist while a unit that uses them runs. Backward
   * passes add to `gradient`, which is null for a frozen parameter. */
  rt_tensor* value;
  rt_tensor* gradient;
  /* This rank stores and updates the elements from `offset` on, counted row by row. If the
   * flat tensors are in main memory, the CPU updates them. */
  int64_t offset;
  rt_tensor* master;          /* flat; may be empty */
  rt_tensor* master_gradient; /* flat; holds the step's gradient after RT_FINISH_GRADIENTS */
  rt_tensor* working;         /* flat; the host keeps it equal to `master`; null if not needed */
  uint32_t split_axes;        /* ranks along these store different elements */
  uint32_t summed_axes;       /* the strategy sums gradients over these, the host over the rest */
} rt_placement;

enum {
  RT_BEGIN_STEP = 0, /* gradients start again from zero */
  RT_BEFORE_FORWARD = 1,
  RT_AFTER_FORWARD = 2,
  RT_BEFORE_BACKWARD = 3,
  RT_AFTER_BACKWARD = 4,
  RT_FINISH_GRADIENTS = 5,
  RT_WEIGHTS_UPDATED = 6, /* the trainable masters have changed */
  /* When updating in the backward pass, for the parameters that no earlier unit uses: */
  RT_FINISH_UNIT = 7,    /* their master gradients are needed now */
  RT_UNIT_UPDATED = 8,   /* their gradients can now be freed */
  RT_WEIGHTS_LOADED = 9, /* all masters were initialised or loaded, the frozen ones too */
  /* Since 1.1. During a backward pass of the last micro-batch: the unit has added all that it will
   * to the gradient of `parameter`. It may be left out, as for a parameter that went unused. */
  RT_GRADIENT_READY = 10
};

/* A strategy ignores kinds that it does not know. */
typedef struct rt_event {
  size_t struct_size;
  int32_t kind;
  int32_t unit;             /* -1 for an event of the whole step */
  int32_t next_unit;        /* the unit that runs after this one, either way; -1 for none */
  int32_t backward_follows; /* this forward pass will get a backward pass */
  int32_t last_micro_batch;
  int64_t parameter; /* since 1.1; for RT_GRADIENT_READY */
} rt_event;

typedef struct rt_step_info {
  size_t struct_size;
  int32_t micro_batch_count; /* the same on every rank */
  int32_t training;
  int32_t recomputes; /* since 1.1; some unit runs again before its backward pass */
} rt_step_info;

enum { RT_CARRY_VALUE = 0, RT_CARRY_GRADIENT = 1 };

/* ---- Tasks ---- */

typedef struct rt_task_info {
  size_t struct_size;
  const char* folder; /* for the results; it exists from `begin` on */
  uint64_t key;       /* for `random_words` */
} rt_task_info;

/* The batch keeps the keys and values of each causal `attention`. The rows of a later call in the
 * same unit follow those of the earlier ones, and their positions count on from there. */
enum { RT_BATCH_CACHES_KEYS = 1 << 0 };

/* ---- The host's functions ---- */

typedef struct rt_host {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;

  /* -- Errors and messages -- */

  /* [any thread] Returns an owned error. An unknown code counts as RT_FAILED. */
  rt_error* (*error_create)(int32_t code, const char* message);
  /* [any thread] */
  int32_t (*error_code)(const rt_error* error);
  /* [any thread] */
  const char* (*error_message)(const rt_error* error);
  /* [any thread] Releases an owned error, or does nothing with null. */
  void (*error_destroy)(rt_error* error);
  /* [any thread] One line for the console and the rank's log. */
  void (*log)(int32_t level, const char* message);

  /* -- Options -- */

  /* [any thread] An unset option reads as RT_VALUE_NONE. */
  rt_error* (*option_get)(const rt_options* options, const char* name, rt_value* out);
  /* [any thread] Always fails: with RT_BAD_INPUT, and the option's file, line and key. */
  rt_error* (*option_refuse)(const rt_options* options, const char* name, const char* reason);

  /* -- Randomness in main memory -- */

  /* [any thread] The words from `first` on of the endless sequence that `key` and `site` name. */
  void (*random_words)(uint64_t key, const char* site, uint64_t first, int64_t count,
                       uint32_t* out);

  /* -- Tensors -- */

  /* [any thread] The caller then owns the handle once more. */
  void (*tensor_retain)(rt_tensor* tensor);
  /* [any thread] Releases an owned handle, or does nothing with null. */
  void (*tensor_release)(rt_tensor* tensor);
  /* [any thread] `data` is null unless the tensor is dense and in main memory. `dtype` is 0 for a
   * type that has no name here. */
  void (*tensor_describe)(const rt_tensor* tensor, rt_array* out);
  /* [any thread] An owned copy of `array` on the run's device, uninitialised if `data` is null. */
  rt_error* (*tensor_create)(const rt_array* array, rt_tensor** out);
  /* [training thread] An owned, dense copy in main memory. On a GPU, this waits for the device. */
  rt_error* (*tensor_to_main_memory)(rt_tensor* tensor, rt_tensor** out);
  /* [any thread] The parameter's number, for a handle that `pass_parameter` gave; else -1. */
  int32_t (*tensor_parameter_index)(const rt_tensor* tensor);
  /* [training thread] Returns the raw memory, for a custom kernel. Fails on a tensor whose storage
   * is freed. */
  rt_error* (*tensor_memory)(rt_tensor* tensor, rt_memory* out);
  /* [training thread] Returns the memory as a DLPack tensor. Owned: run its deleter. */
  rt_error* (*tensor_to_dlpack)(rt_tensor* tensor, struct DLManagedTensorVersioned** out);
  /* [training thread] The cudaStream_t to launch kernels on; null on the CPU. */
  void* (*cuda_stream)(void);

  /* -- Storage, for strategies -- */

  /* [training thread] An owned, dense tensor over `base`'s storage from element `offset`, with its
   * own version counter. Fails unless it lies within a dense `base`. */
  rt_error* (*tensor_alias)(rt_tensor* base, int64_t offset, const int64_t* shape, int32_t ndim,
                            rt_tensor** out);
  /* [training thread] Frees or re-allocates (uninitialised) the storage under `base` and all its
   * aliases. Fails unless `base` spans that storage. */
  rt_error* (*tensor_set_allocated)(rt_tensor* base, int32_t allocated);
  /* [training thread] Makes the storage under `base` and its aliases use the memory of `lender`,
   * which must outlive the loan. Freeing the storage ends it. Fails unless that storage is freed,
   * and `lender` is dense and large enough. */
  rt_error* (*tensor_borrow_memory)(rt_tensor* base, rt_tensor* lender);
  /* [training thread] Owned, flat zeros in main memory. `pinned` is for those that a GPU copies to
   * or from. */
  rt_error* (*tensor_create_in_main_memory)(int64_t count, rt_dtype dtype, int32_t pinned,
                                            rt_tensor** out);
  /* [training thread] Between dense tensors of one size and type, one of them pinned. It overlaps
   * compute, and gives an owned work, as a collective does. */
  rt_error* (*tensor_copy)(rt_tensor* target, rt_tensor* source, rt_work** out);

  /* -- Operators -- */

  /* [any thread] By its name in ATen, such as "add.Tensor". Fails on one that this LibTorch lacks,
   * and on one that draws random numbers: use `random` and `dropout`. */
  rt_error* (*operator_find)(const char* name, const rt_operator** out);
  /* [training thread] Omitted arguments take their defaults, and new tensors go to the run's
   * device. Lists among the results are flattened, and their tensors are owned. `result_count`
   * gives the room in `results` and receives the number used. Fails if the operator does, on
   * arguments that do not fit its schema, on a parameter with segments, and if there is too little
   * room. */
  rt_error* (*operator_call)(const rt_operator* op, const rt_value* arguments,
                             int32_t argument_count, rt_value* results, int32_t* result_count);
  /* [training thread] Takes over `function->state`, and gives owned outputs. Fails if the
   * function's `forward` does or leaves an output null, and on a parameter with segments. */
  rt_error* (*function_apply)(const rt_function* function, rt_tensor* const* inputs,
                              rt_tensor** outputs);

  /* -- Archives. Files that cannot be read or are damaged fail with RT_BAD_INPUT. -- */

  /* [any thread] A file, or a folder in Hugging Face's layout. Owned: `archive_close` it. Since
   * 1.1, safetensors files may be at a URL. */
  rt_error* (*archive_open)(const char* path, rt_archive** out);
  /* [any thread] Releases an owned archive, or does nothing with null. */
  void (*archive_close)(rt_archive* archive);
  /* [any thread] The names in bytewise order, and null past the end. `layout`, unless null,
   * receives the type and the shape. */
  const char* (*archive_entry)(const rt_archive* archive, int64_t index, rt_array* layout);
  /* [any thread] An owned tensor in main memory, or null if there is none of that name. */
  rt_error* (*archive_read)(rt_archive* archive, const char* name, rt_tensor** out);
  /* [any thread] Writes one safetensors file. Fails if it cannot be written. */
  rt_error* (*archive_write)(const char* path, const char* const* names, rt_tensor* const* tensors,
                             int64_t count);

  /* -- Declaring a model. Each kind is numbered from 0 in the order added, and a name that its kind
   * already has fails. -- */

  /* [create] Fails on an empty shape, and on segments that do not cover their dimension. */
  rt_error* (*blueprint_add_parameter)(rt_blueprint* blueprint, const rt_parameter* parameter);
  /* [create] Fails on a parameter that already has a source. */
  rt_error* (*blueprint_add_source)(rt_blueprint* blueprint, const rt_source* source);
  /* [create] Fails if it reads a key that no earlier unit writes. */
  rt_error* (*blueprint_add_unit)(rt_blueprint* blueprint, const rt_unit* unit);
  /* [create] Fails on a field with no dimension. */
  rt_error* (*blueprint_add_field)(rt_blueprint* blueprint, const rt_field* field);
  /* [create] */
  rt_error* (*blueprint_add_term)(rt_blueprint* blueprint, const rt_term* term);
  /* [create] A later text replaces an earlier one. */
  rt_error* (*blueprint_add_property)(rt_blueprint* blueprint, const char* name, const char* text);
  /* [create] A file that exports get beside the weights, such as config.json. Fails on a name that
   * is not a plain file name. */
  rt_error* (*blueprint_add_file)(rt_blueprint* blueprint, const char* name, const char* text);
  /* [any thread] Null past the end. */
  const rt_parameter* (*blueprint_parameter)(const rt_blueprint* blueprint, int32_t index);
  /* [any thread] Null past the end. */
  const rt_unit* (*blueprint_unit)(const rt_blueprint* blueprint, int32_t index);
  /* [any thread] Null past the end. */
  const rt_field* (*blueprint_field)(const rt_blueprint* blueprint, int32_t index);
  /* [any thread] Null if there is none. */
  const char* (*blueprint_property)(const rt_blueprint* blueprint, const char* name);

  /* -- Samples. A handle lives for the call that it was passed to. -- */

  /* [any thread] Copies and converts. Fails with RT_BAD_INPUT unless the model has such a field, of
   * that shape and with room for those values. */
  rt_error* (*sample_set)(rt_sample* sample, const char* field, const rt_array* array);
  /* [any thread] How errors refer to the sample. */
  rt_error* (*sample_set_name)(rt_sample* sample, const char* name);
  /* [any thread] */
  rt_error* (*sample_get)(const rt_sample* sample, int32_t field, rt_array* out);

  /* -- The forward pass. [pass] is during the call that got the rt_pass. Parameters, fields and
   * what is read from the carry must not be changed. -- */

  /* [pass] */
  void (*pass_describe)(const rt_pass* pass, rt_pass_info* out);
  /* [pass] Owned. Fails unless the unit lists the parameter. */
  rt_error* (*pass_parameter)(rt_pass* pass, int32_t parameter, rt_tensor** out);
  /* [pass] This rank's share of one of the parameter's segments, for cutting up a fused output.
   * Fails unless the unit lists the parameter. */
  rt_error* (*pass_segment_size)(rt_pass* pass, int32_t parameter, int32_t segment, int64_t* out);
  /* [pass] `out->tensor` is owned. */
  rt_error* (*pass_field)(rt_pass* pass, int32_t field, rt_batch_field* out);
  /* [pass] Owned. Fails unless the unit lists the key among its reads. */
  rt_error* (*pass_read)(rt_pass* pass, const char* key, rt_tensor** out);
  /* [pass] Fails unless the unit lists the key among its writes. */
  rt_error* (*pass_write)(rt_pass* pass, const char* key, rt_tensor* tensor);
  /* [pass] `values` has one float for each of this rank's rows of `stream`. */
  rt_error* (*pass_add_loss)(rt_pass* pass, int32_t term, const rt_stream* stream,
                             rt_tensor* values);

  /* -- Streams. They live as long as the micro-batch. Opening a name again gives the same stream,
   * and fails if the rows asked for differ. -- */

  /* [pass] Sample i has lengths[i] rows. */
  rt_error* (*stream_open)(rt_pass* pass, const char* name, const int64_t* lengths,
                           const rt_stream** out);
  /* [pass] A stream of `count` parts of samples, such as images. Part i has lengths[i] rows and
   * is of samples[i]. In attention and in `rt_span`, each part counts as a sample of its own. Fails
   * unless `samples` ascend. */
  rt_error* (*stream_open_parts)(rt_pass* pass, const char* name, const int64_t* lengths,
                                 const int64_t* samples, int64_t count, const rt_stream** out);
  /* [pass] */
  void (*stream_describe)(const rt_pass* pass, const rt_stream* stream, rt_stream_info* out);
  /* [pass] The stream of those whole rows of `parent` whose byte in `keep` is not 0. Rows stay on
   * the rank that has them, so work on the others, such as rows with no label, is left out. */
  rt_error* (*stream_select)(rt_pass* pass, const char* name, const rt_stream* parent,
                             const uint8_t* keep, const rt_stream** out);
  /* [pass] [the parent's rows, ...] to an owned [the selection's rows, ...]. Fails on a stream that
   * is no selection. */
  rt_error* (*stream_filter)(rt_pass* pass, const rt_stream* selection, rt_tensor* rows,
                             rt_tensor** out);
  /* [pass] The inverse of `stream_filter`; owned. Fails unless each of one parent's rows is in one
   * selection. */
  rt_error* (*stream_join)(rt_pass* pass, const rt_stream* const* selections,
                           rt_tensor* const* rows, int32_t count, rt_tensor** out);
  /* [pass] [rows, ...] to an owned [whole rows, ...]. Ranks that share the samples communicate. */
  rt_error* (*stream_whole)(rt_pass* pass, const rt_stream* stream, rt_tensor* rows,
                            rt_tensor** out);
  /* [pass] [whole rows, ...] to an owned [rows, ...] */
  rt_error* (*stream_take)(rt_pass* pass, const rt_stream* stream, rt_tensor* whole,
                           rt_tensor** out);
  /* [pass] [samples, ...] to an owned [rows, ...] */
  rt_error* (*stream_broadcast)(rt_pass* pass, const rt_stream* stream, rt_tensor* per_sample,
                                rt_tensor** out);
  /* [pass] For strategies: the rows that the rank at `peer` along `axis` has, in order. Fails
   * unless the stream is split along `axis`. */
  rt_error* (*stream_peer_rows)(rt_pass* pass, const rt_stream* stream, uint32_t axis, int32_t peer,
                                const rt_span** spans, int64_t* count);
  /* [pass] For strategies: the stream with the rows of all ranks along `axis`. Fails unless that is
   * its innermost split. */
  rt_error* (*stream_gathered)(rt_pass* pass, const rt_stream* stream, uint32_t axis,
                               const rt_stream** out);

  /* -- Layers. All their results are owned. Strategies may intercept the first four, which then
   * also fail if the strategy does. All four but `attention` take parameters with segments. -- */

  /* [pass] Fails on an id outside the table. */
  rt_error* (*embedding)(rt_pass* pass, const rt_embedding* layer, rt_tensor** out);
  /* [pass] Returns one output for each weight. */
  rt_error* (*linear)(rt_pass* pass, const rt_linear* layer, rt_tensor** outputs);
  /* [pass] Fails unless the widths make whole heads, and on a row outside the rotary tables. */
  rt_error* (*attention)(rt_pass* pass, const rt_attention* layer, rt_tensor** out);
  /* [pass] Fails on a label outside the vocabulary. */
  rt_error* (*linear_cross_entropy)(rt_pass* pass, const rt_linear_cross_entropy* layer,
                                    rt_tensor** out);
  /* [pass] `sum`, unless null, receives input + residual. */
  rt_error* (*norm)(rt_pass* pass, const rt_norm* layer, rt_tensor** out, rt_tensor** sum);
  /* [pass] */
  rt_error* (*add_gated)(rt_pass* pass, const rt_add_gated* layer, rt_tensor** out);
  /* [pass] */
  rt_error* (*activation)(rt_pass* pass, const rt_activation* layer, rt_tensor** out);
  /* [pass] */
  rt_error* (*random)(rt_pass* pass, const rt_random* layer, rt_tensor** out);
  /* [pass] Fails unless the probability is at least 0 and below 1. */
  rt_error* (*dropout)(rt_pass* pass, const rt_dropout* layer, rt_tensor** out);

  /* -- The layout. Its handle outlives the strategies. -- */

  /* [create] Takes one axis of the mesh. The host refuses claims that clash once all are made. */
  rt_error* (*layout_claim)(rt_layout* layout, uint32_t axis, int64_t size);
  /* [training thread] */
  void (*layout_describe)(const rt_layout* layout, rt_layout_info* out);
  /* [partition] Of the parameter's `dimension`, this rank has only these ranges, joined in order.
   * The ranks along `axis` have the others. Fails on a second split, and unless the ranges ascend.
   * Only a strategy that intercepts `experts` may split experts. */
  rt_error* (*layout_split)(rt_layout* layout, int32_t parameter, uint32_t axis, int32_t dimension,
                            const rt_range* ranges, int32_t count);
  /* [partition] The unit runs only at this place along RT_AXIS_PIPELINE. */
  rt_error* (*layout_assign)(rt_layout* layout, int32_t unit, int32_t stage);
  /* [training thread] Fails during `create`. */
  rt_error* (*layout_unit)(rt_layout* layout, int32_t unit, rt_local_unit* out);
  /* [training thread] The ranks that differ from this one only along `axes`. They all ask for their
   * groups in the same order. Work in one group runs in order, so traffic that must not queue
   * behind it names another `channel`; null is the usual one. Fails during `create`. */
  rt_error* (*layout_group)(rt_layout* layout, uint32_t axes, const char* channel, rt_group** out);
  /* [training thread] Final from `setup` on. */
  rt_error* (*layout_parameter)(rt_layout* layout, int32_t parameter, rt_local_parameter* out);
  /* [setup] Fails on a parameter that is already placed, or not present. If ranks along the
   * placement's axes have other experts, it fails unless the strategy uses `parameter_group`. */
  rt_error* (*layout_place)(rt_layout* layout, int32_t parameter, const rt_placement* placement);
  /* [training thread] Replaces zeroing a placed `gradient`: the next backward pass of a unit
   * that uses the parameter overwrites all of it. Fails if it has none. */
  rt_error* (*layout_reset_gradient)(rt_layout* layout, int32_t parameter);

  /* -- Collectives, on dense tensors on the run's device. Each returns at once with an owned work,
   * to which its tensors belong until `work_wait`. -- */

  /* [any thread] */
  int32_t (*group_size)(const rt_group* group);
  /* [any thread] This rank's place in the group. */
  int32_t (*group_rank)(const rt_group* group);
  /* [training thread] Owned, flat zeros on the device, registered with NCCL if the group uses that.
   * All its ranks call. Fails with RT_BAD_INPUT on GPUs that cannot register. */
  rt_error* (*group_allocate)(rt_group* group, int64_t count, rt_dtype dtype, rt_tensor** out);
  /* [training thread] Fails on RT_INT16, RT_UINT16, RT_UINT32 and RT_UINT64, which NCCL lacks. */
  rt_error* (*all_reduce)(rt_group* group, rt_tensor* tensor, int32_t reduction, rt_work** out);
  /* [training thread] `whole` holds the ranks' parts in order. `part` may be this rank's slice of
   * it, or pinned. */
  rt_error* (*all_gather)(rt_group* group, rt_tensor* whole, rt_tensor* part, rt_work** out);
  /* [training thread] Sums, and fails as `all_reduce` does. `part` may be this rank's slice of
   * `whole`. */
  rt_error* (*reduce_scatter)(rt_group* group, rt_tensor* part, rt_tensor* whole, rt_work** out);
  /* [training thread] Transfers between two ranks arrive in order. Fails unless `peer` is the place
   * of another rank of the group. */
  rt_error* (*send)(rt_group* group, rt_tensor* tensor, int32_t peer, rt_work** out);
  /* [training thread] Fails as `send` does. */
  rt_error* (*receive)(rt_group* group, rt_tensor* tensor, int32_t peer, rt_work** out);
  /* [training thread] Fails if the transfer did. It releases the work either way. */
  rt_error* (*work_wait)(rt_work* work);

  /* -- Scheduling a step. `next_unit` is as in rt_event. -- */

  /* [run_step] */
  void (*step_describe)(const rt_step* step, rt_step_info* out);
  /* [run_step] Fails if the unit does, is of another stage, or reads a key that the carry lacks. */
  rt_error* (*step_forward)(rt_step* step, int32_t micro_batch, int32_t unit, int32_t next_unit);
  /* [run_step] Fails if the unit does, or has not had its forward pass. */
  rt_error* (*step_backward)(rt_step* step, int32_t micro_batch, int32_t unit, int32_t next_unit);
  /* [run_step] Takes a value or a gradient out of the carry: owned, or null if there is none.
   * `differentiable` receives whether a value expects a gradient. */
  rt_error* (*step_take)(rt_step* step, int32_t micro_batch, int32_t side, const char* key,
                         int32_t* differentiable, rt_tensor** out);
  /* [run_step] */
  rt_error* (*step_put)(rt_step* step, int32_t micro_batch, int32_t side, const char* key,
                        int32_t differentiable, rt_tensor* tensor);
  /* [run_step] Frees all that is left of the micro-batch. */
  void (*step_finish)(rt_step* step, int32_t micro_batch);

  /* -- Tasks. They run outside training, with no autograd and no strategies. The task's handle
   * lives until its `destroy` returns. -- */

  /* [training thread] */
  void (*task_describe)(const rt_task* task, rt_task_info* out);
  /* [training thread] Loads the weights of these units, which may then run. Fails the second time,
   * and with RT_BAD_INPUT if there are no weights that fit. */
  rt_error* (*task_load)(rt_task* task, const int32_t* units, int32_t count);
  /* [training thread] The number of samples in [data], which is opened on first use. Fails if the
   * dataset does. */
  rt_error* (*task_data_size)(rt_task* task, int64_t* out);
  /* [training thread] Owned: `batch_close` it. For random numbers, the samples have the
   * positions in the run from `first` on. `fill` sets the fields of the sample at a position; if it
   * is null, they have none. Fails if `fill` does. */
  rt_error* (*batch_open)(rt_task* task, int64_t first, int64_t count, uint32_t flags,
                          rt_error* (*fill)(void* context, int64_t place, rt_sample* sample),
                          void* context, rt_batch** out);
  /* [training thread] Returns an owned batch of those samples of [data], without the damaged ones
   * that may be skipped. Fails if the dataset does, and past its end. */
  rt_error* (*batch_read)(rt_task* task, int64_t first, int64_t count, rt_batch** out);
  /* [training thread] Runs the unit's forward pass, or `body` in its place. The carry and the
   * streams last as long as the batch, and `body` need not write to the carry. Fails if that pass
   * does, or if the unit is not loaded. */
  rt_error* (*batch_run)(rt_batch* batch, int32_t unit,
                         rt_error* (*body)(void* context, rt_pass* pass), void* context);
  /* [training thread] Releases an owned batch, or does nothing with null. */
  void (*batch_close)(rt_batch* batch);

  /* -- Extensions -- */

  /* [any thread] Since 1.1. Returns one of the host's extensions below, which lives forever, or
   * null if this host has none of that name. */
  const void* (*extension)(const char* name);
} rt_host;

/* ---- The host's extensions ---- */

/* An extension is a table of optional functions, which `rt_host.extension` finds by its name. The
 * number after the slash is its revision. Within a revision the table only grows; an incompatible
 * change gets a new revision, and the host keeps offering the old one. */

/* Since 1.1. Tells more about an error than its code and message do. */
#define RT_ERRORS_EXTENSION "runtime.errors/1"
typedef struct rt_errors_extension {
  size_t struct_size;
  /* [any thread] Returns the errno that caused the error, or 0 if no system call did. With it, a
   * plugin can retry `archive_open` or `archive_read` after a fault of a network file system. */
  int32_t (*system_code)(const rt_error* error);
} rt_errors_extension;

/* Since 1.1. Loss terms that the host computes itself, and so can compute together with their
 * gradients. */
#define RT_LOSSES_EXTENSION "runtime.losses/1"
typedef struct rt_losses_extension {
  size_t struct_size;
  /* [pass] Does what `linear_cross_entropy` and then `pass_add_loss` do, but computes no logits
   * twice. `row_weights` is null, or points to an fp32 [rows] that scales the losses. Fails on
   * `in_parts`. */
  rt_error* (*add_cross_entropy)(rt_pass* pass, int32_t term, const rt_linear_cross_entropy* layer,
                                 rt_tensor* const* row_weights);
} rt_losses_extension;

/* Since 1.1. More ways to communicate. Tensors and works are as for the collectives of rt_host. */
#define RT_TRANSFERS_EXTENSION "runtime.transfers/1"
typedef struct rt_transfers_extension {
  size_t struct_size;
  /* [training thread] A collective. Both arrays have an element for each rank of the group:
   * inputs[i] goes to rank i, and outputs[i] comes from it, with the same type and size there. Null
   * is an empty tensor. Fails unless this rank's own elements are null. */
  rt_error* (*all_to_all)(rt_group* group, rt_tensor* const* outputs, rt_tensor* const* inputs,
                          rt_work** out);
  /* [training thread] Like `layout_group`, for a group that carries messages and nothing else. A
   * message is a list of tensors whose types and shapes the receiver need not know. Those travel
   * between the CPUs, so no rank waits for its device to learn them. */
  rt_error* (*message_group)(rt_layout* layout, uint32_t axes, const char* channel, rt_group** out);
  /* [training thread] Each tensor goes with a mark, which means nothing to the host. Fails as
   * `send` does, and on a tensor of more than 8 dimensions. */
  rt_error* (*send_message)(rt_group* group, rt_tensor* const* tensors, const int32_t* marks,
                            int32_t count, int32_t peer, rt_work** out);
  /* [training thread] Starts to receive the peer's next message, of `count` tensors. On a GPU, it
   * blocks until the peer has called `send_message`. */
  rt_error* (*receive_message)(rt_group* group, int32_t count, int32_t peer, rt_work** out);
  /* [training thread] In place of `work_wait`, for a work from `receive_message`. Gives owned
   * tensors, and releases the work unless it fails. */
  rt_error* (*wait_for_message)(rt_work* work, rt_tensor** tensors, int32_t* marks);
  /* [training thread] An all-to-all of two tensors of rows, with a count for each rank of the
   * group, this one included. Rank i gets the i-th run of `input`, of input_counts[i] rows, and
   * the i-th run of `output` comes from it. Fails unless the counts add up to the rows. */
  rt_error* (*all_to_all_rows)(rt_group* group, rt_tensor* output, const int64_t* output_counts,
                               rt_tensor* input, const int64_t* input_counts, rt_work** out);
} rt_transfers_extension;

/* Since 1.1. Lets a strategy put off the weight gradients of linear layers, which nothing else in
 * the backward pass depends on, until it would otherwise wait. Meanwhile the host keeps each
 * layer's input and its output's gradient. */
#define RT_DEFERRAL_EXTENSION "runtime.deferral/1"
typedef struct rt_deferral_extension {
  size_t struct_size;
  /* [run_step] Like `step_backward`, but leaves the weight gradients to `step_backward_weights`.
   * Strategies see each half as a backward pass, of which only the second can be the last. */
  rt_error* (*step_backward_inputs)(rt_step* step, int32_t micro_batch, int32_t unit,
                                    int32_t next_unit);
  /* [run_step] Fails unless the first half has run. */
  rt_error* (*step_backward_weights)(rt_step* step, int32_t micro_batch, int32_t unit,
                                     int32_t next_unit);
  /* [pass] This pass's backward pass puts them off until `run_deferred`, or until its end. */
  rt_error* (*pass_defer)(rt_pass* pass);
  /* [training thread] In a function's `backward`: computes those that `pass_defer` has put off. */
  rt_error* (*run_deferred)(void);
} rt_deferral_extension;

/* Since 1.1. Lets a strategy run the matmuls of a linear layer itself, on some rows at a time, with
 * its communication in between. They write into dense tensors that the caller supplies, and ignore
 * `layer->stream`. */
#define RT_MATMULS_EXTENSION "runtime.matmuls/1"
typedef struct rt_linear_info {
  size_t struct_size;
  /* It is 0 if the layer is in FP8 or FP4, an outer strategy intercepts it, a weight or a bias is
   * no parameter, or run.fused_kernels is off. */
  int32_t can_replace;
  int32_t input_trains;
  int32_t weights_train;
} rt_linear_info;
typedef struct rt_matmuls_extension {
  size_t struct_size;
  /* [linear] */
  rt_error* (*describe)(rt_pass* pass, const rt_linear* layer, rt_linear_info* out);
  /* [linear] Like `function_apply`, for a function from the layer's input to its outputs. It has a
   * backward pass if the input or a parameter trains. Selective recomputation keeps its outputs,
   * and then calls `backward` without `forward`. Fails unless `can_replace`. */
  rt_error* (*replace)(rt_pass* pass, const rt_linear* layer, const rt_function* function,
                       rt_tensor** outputs);
  /* [training thread] Computes each output from `layer->input`. */
  rt_error* (*forward)(const rt_linear* layer, rt_tensor* const* outputs);
  /* [training thread] Ignores `layer->input`. */
  rt_error* (*input_gradient)(const rt_linear* layer, rt_tensor* const* output_gradients,
                              rt_tensor* input_gradient);
  /* [training thread] Adds to the gradients of the trainable weights and biases, or of the biases
   * alone if `layer->input` is null. It may be deferred, so do not change its tensors later. */
  rt_error* (*parameter_gradients)(const rt_linear* layer, rt_tensor* const* output_gradients);
} rt_matmuls_extension;

/* Since 1.1. Keeps what a plugin derives from a stream, so that all layers of a micro-batch can use
 * it. `key` is any address of the plugin's own. */
#define RT_ATTACHMENTS_EXTENSION "runtime.attachments/1"
typedef struct rt_attachments_extension {
  size_t struct_size;
  /* [pass] Null if nothing is attached under that key. */
  void* (*find)(rt_pass* pass, const rt_stream* stream, const void* key);
  /* [pass] Takes over `data` unless it fails, and calls `destroy` when the stream ends. Fails on a
   * key that is in use. */
  rt_error* (*attach)(rt_pass* pass, const rt_stream* stream, const void* key, void* data,
                      void (*destroy)(void* data));
} rt_attachments_extension;

/* Since 1.1. For a file that a model derives with tools that only one node may have, such as a
 * traced graph. Checkpoints keep it, and exports do not. */
#define RT_DERIVED_EXTENSION "runtime.derived/1"
typedef struct rt_derived_extension {
  size_t struct_size;
  /* [create] All ranks call, and get rank 0's text, which lives as long as the blueprint. `key`
   * identifies all that the text depends on. If the run's checkpoint holds a file of that name and
   * key, that is the text. Otherwise rank 0 calls `make`, whose result must live until this
   * function returns. Fails if `make` does, and on a name that is not a plain file name. */
  rt_error* (*file)(rt_blueprint* blueprint, const char* name, const char* key,
                    rt_error* (*make)(void* context, const char** text), void* context,
                    const char** out);
  /* [create] Asks the training data for a property, such as the names of its classes; see
   * rt_properties_extension. The answers of a mixture's datasets follow each other. The result is
   * kept like a derived file. It is "" if no dataset knows, and under `runtime plan`. */
  rt_error* (*data_property)(rt_blueprint* blueprint, const char* name, const char** out);
} rt_derived_extension;

/* Since 1.1. Mixtures of experts. All tensors that these functions give are owned. */
#define RT_EXPERTS_EXTENSION "runtime.experts/1"
typedef struct rt_experts_extension {
  size_t struct_size;
  /* [pass] A layer that strategies may intercept. Fails if they do, or if `compute` does. */
  rt_error* (*experts)(rt_pass* pass, const rt_experts* layer, rt_tensor** out);
  /* [pass] Fails outside a `compute`. */
  rt_error* (*grouped_linear)(rt_pass* pass, const rt_grouped_linear* layer, rt_tensor** outputs);
  /* [pass] Gives what `make` gives, which may be null, and is made without autograd. When the unit
   * is recomputed, it gives the same tensor again and does not call `make`. So rounding cannot
   * change a discrete choice, such as a router's. Fails if `make` does. */
  rt_error* (*keep)(rt_pass* pass, rt_error* (*make)(void* context, rt_tensor** out), void* context,
                    rt_tensor** out);

  /* The rest is for strategies. */

  /* [training thread] Like `layout_group`, for those ranks along `axes` that compute with the same
   * part of the parameter as this one. Call it from `setup` on. The axes of the parameter's
   * rt_placement then mean these ranks. */
  rt_error* (*parameter_group)(rt_layout* layout, int32_t parameter, uint32_t axes,
                               const char* channel, rt_group** out);
  /* [training thread] Like `tensor_to_main_memory`, for the counts that size an all-to-all. Under
   * `runtime plan` they have no values, so it gives null: assume an even load. */
  rt_error* (*read_counts)(rt_tensor* counts, rt_tensor** out);
  /* [pass] Gives [count, width], whose row places[i, j] is row i of `input`. `places` is int64
   * [rows, k], and has each number below `count` once. Its larger numbers are skipped. */
  rt_error* (*dispatch)(rt_pass* pass, rt_tensor* input, rt_tensor* places, int64_t count,
                        rt_tensor** out);
  /* [pass] The adjoint of `dispatch`: row i is the sum over j of row places[i, j] of `input`. */
  rt_error* (*combine)(rt_pass* pass, rt_tensor* input, rt_tensor* places, rt_tensor** out);
} rt_experts_extension;

/* Since 1.1. Sums over the global batch, such as the tokens that each expert got, and what a model
 * derives from them. A sum starts at zero in each step, and is kept in fp64. */
#define RT_SUMS_EXTENSION "runtime.sums/1"
typedef struct rt_sum {
  size_t struct_size;
  const char* name;
  int64_t size;
} rt_sum;
/* These tell checkpoint.best_metric which way a metric improves. */
enum { RT_METRIC_HIGHER_IS_BETTER = 1 << 0, RT_METRIC_LOWER_IS_BETTER = 1 << 1 };
/* A number that each step and each validation reports, and that is no loss. */
typedef struct rt_metric {
  size_t struct_size;
  const char* name;
  /* [training thread] sums[i] has the elements of sum i. */
  rt_error* (*compute)(void* context, const double* const* sums, double* out);
  void* context;
  uint32_t flags;
} rt_metric;
/* A metric that no sum can give, such as a rank correlation. Only validation reports it. */
typedef struct rt_row_metric {
  size_t struct_size;
  const char* name;
  int64_t width;
  /* [training thread] `rows` is [count, width]: all that `add_rows` got, on all ranks. They are
   * sorted, so their order says nothing of the samples. */
  rt_error* (*compute)(void* context, const double* rows, int64_t count, double* out);
  void* context;
  uint32_t flags;
} rt_row_metric;
/* Makes a parameter state: it has no gradient, and a sum updates it after each training step that
 * is not skipped. It is loaded, frozen, saved and exported as any other parameter. */
typedef struct rt_state {
  size_t struct_size;
  int32_t parameter; /* with RT_PARAMETER_FLOAT32, and without segments */
  int32_t sum;
  /* [training thread] Gives the owned new value, and changes neither argument. `sum` is flat. */
  rt_error* (*update)(void* context, rt_tensor* value, rt_tensor* sum, rt_tensor** out);
  void* context;
} rt_state;
typedef struct rt_sums_extension {
  size_t struct_size;
  /* [create] These three declare, as the functions of rt_host do. */
  rt_error* (*add_sum)(rt_blueprint* blueprint, const rt_sum* sum);
  /* [create] */
  rt_error* (*add_metric)(rt_blueprint* blueprint, const rt_metric* metric);
  /* [create] */
  rt_error* (*add_state)(rt_blueprint* blueprint, const rt_state* state);
  /* [pass] `values` is [size], the total over this rank's rows of `stream`. Each row counts once,
   * however the stream is split and whether or not the unit is recomputed. */
  rt_error* (*add_to_sum)(rt_pass* pass, int32_t sum, const rt_stream* stream, rt_tensor* values);
  /* [create] Row metrics are numbered apart from the other metrics. */
  rt_error* (*add_row_metric)(rt_blueprint* blueprint, const rt_row_metric* metric);
  /* [pass] `values` is [rows, width], for this rank's rows of `stream`. Training drops them. */
  rt_error* (*add_rows)(rt_pass* pass, int32_t metric, const rt_stream* stream, rt_tensor* values);
} rt_sums_extension;

/* Since 1.1. Reads objects at s3:// and hf://datasets/ URLs, with retries and through the host's
 * cache. A process keeps to the first version of an object that it sees. A request that the server
 * refuses fails with RT_BAD_INPUT, and every other fault with RT_FAILED. */
#define RT_REMOTE_EXTENSION "runtime.remote/1"
enum { RT_OBJECT_MISSING = 0, RT_OBJECT_FILE = 1, RT_OBJECT_FOLDER = 2 };
typedef struct rt_object_info {
  size_t struct_size;
  int64_t size;
  uint64_t version; /* changes with the contents */
  int32_t kind;
} rt_object_info;
typedef struct rt_remote_extension {
  size_t struct_size;
  /* [any thread] */
  rt_error* (*describe)(const char* url, rt_object_info* out);
  /* [any thread] Visits the names in a folder, or none if there is no such folder. Fails if `visit`
   * does. */
  rt_error* (*list)(const char* url, rt_error* (*visit)(void* context, const char* name),
                    void* context);
  /* [any thread] Fails on a range outside the file, and if the file has changed or is gone. */
  rt_error* (*read)(const char* url, int64_t offset, int64_t count, void* out);
} rt_remote_extension;

/* Since 1.1. For long work before the first step, such as building an index. */
#define RT_PROGRESS_EXTENSION "runtime.progress/1"
typedef struct rt_progress_extension {
  size_t struct_size;
  /* [any thread] Shows a progress bar for `activity`, such as "indexing a.fasta". While `done`
   * grows, the other ranks wait without a timeout, and say why. It ends when `done` is `total`. */
  void (*report)(const char* activity, int64_t done_bytes, int64_t total_bytes);
  /* [any thread] Lets the calling thread, which the plugin must have started, run on the cores of
   * all the node's ranks. Returns their number. */
  int32_t (*use_all_cores)(void);
} rt_progress_extension;

/* ---- The plugin's functions ---- */

/* Each returns null, or an error from `error_create` that the host then owns and ends the run with.
 * It lets no exception escape. The host owns the tensors that it is given as results, and lends all
 * arguments. `self` is the plugin's own, from `create` until `destroy`. */

typedef struct rt_model_api {
  size_t struct_size;
  /* [training thread] Declares the model, and allocates no tensor. `options` includes the host's
   * `from`. */
  rt_error* (*create)(const rt_options* options, rt_blueprint* blueprint, void** self);
  /* [any thread] One sample's rows through the main blocks, and its count for each term; >= 0. */
  rt_error* (*count)(void* self, const rt_sample* sample, int64_t* tokens, int64_t* term_counts);
  /* [training thread] Keeps nothing between calls, and calls the same layers whatever the data. */
  rt_error* (*forward)(void* self, int32_t unit, rt_pass* pass);
} rt_model_api;

typedef struct rt_dataset_api {
  size_t struct_size;
  /* [training thread] */
  rt_error* (*create)(const rt_options* options, const rt_blueprint* model, void** self);
  /* [training thread] The number of samples. */
  rt_error* (*size)(void* self, int64_t* out);
  /* [training thread] The end of the range of samples that is cheap to read along with `index`.
   * If this is null, all are. */
  rt_error* (*block_end)(void* self, int64_t index, int64_t* out);
  /* [any thread] The sample's tokens, without reading it. It sizes batches and balances ranks. */
  rt_error* (*length)(void* self, int64_t index, int64_t* out);
  /* [any thread] Any randomness comes from `random_words` with `key`. */
  rt_error* (*read)(void* self, int64_t index, uint64_t key, rt_sample* out);
  /* [training thread] For `runtime plan`, in place of `create`: a sample of the largest shape that
   * `options` allow, made without opening the data. Required options may be unset. If this is null
   * or sets no field, the host makes one from the model's fields. */
  rt_error* (*stand_in)(const rt_options* options, const rt_blueprint* model, rt_sample* out);
} rt_dataset_api;

/* All but `create` may be null. */
typedef struct rt_strategy_api {
  size_t struct_size;
  /* [training thread] Claims axes. */
  rt_error* (*create)(const rt_options* options, const rt_blueprint* model, rt_layout* layout,
                      void** self);
  /* [training thread] Once the mesh is complete: splits parameters, and assigns units to stages. */
  rt_error* (*partition)(void* self, rt_layout* layout);
  /* [training thread] After every `partition`, outermost strategy first: places parameters. */
  rt_error* (*setup)(void* self, rt_layout* layout);
  /* [training thread] Without autograd. */
  rt_error* (*on_event)(void* self, const rt_event* event);
  /* [training thread] For a strategy on the context or the tensor axis: gives each row of `spans`,
   * which are the rows that outer axes left to this rank, a place along the axis. */
  rt_error* (*split_rows)(void* self, const rt_span* spans, int64_t count, int32_t* owners);
  /* [training thread] A model's call of a layer reaches the innermost strategy first. A strategy's
   * own call goes on to the next strategy, and at last to the host's kernel. Where its struct is
   * shorter than the one that it got, the host passes on whatever else the result depends on. */
  rt_error* (*embedding)(void* self, rt_pass* pass, const rt_embedding* layer, rt_tensor** out);
  /* [training thread] */
  rt_error* (*linear)(void* self, rt_pass* pass, const rt_linear* layer, rt_tensor** outputs);
  /* [training thread] Rotation is already applied. The host's kernel needs the whole rows of `key`
   * and `value`. */
  rt_error* (*attention)(void* self, rt_pass* pass, const rt_attention* layer, rt_tensor** out);
  /* [training thread] */
  rt_error* (*linear_cross_entropy)(void* self, rt_pass* pass, const rt_linear_cross_entropy* layer,
                                    rt_tensor** out);
  /* [training thread] Replaces the host's order of units and micro-batches. */
  rt_error* (*run_step)(void* self, rt_step* step);
  /* [training thread] Since 1.1. Intercepts a layer, as `embedding` does. */
  rt_error* (*experts)(void* self, rt_pass* pass, const rt_experts* layer, rt_tensor** out);
} rt_strategy_api;

/* Since 1.1. One key of the run's config. */
typedef struct rt_setting {
  const char* key;  /* such as "optimizer.lr" */
  const char* text; /* a string's own text, and any other value as TOML */
  double number;    /* of a boolean, an integer or a float */
  int32_t kind;     /* RT_VALUE_BOOL, _INT, _FLOAT or _STRING, and _LIST for a list or a table */
} rt_setting;

/* Since 1.1. It lives as long as the logger. */
typedef struct rt_run_info {
  size_t struct_size;
  const char* folder; /* run.dir */
  const char* id;     /* 16 hexadecimal digits, which stay the same when the run resumes */
  const char* task;   /* null in training, or "sample" */
  /* The step of the checkpoint that was loaded, or -1. Training repeats any later steps. */
  int64_t step;
  const rt_setting* settings;
  int64_t setting_count;
} rt_run_info;

typedef struct rt_named_value {
  const char* name;
  double value; /* may be NaN or infinite */
} rt_named_value;

/* Since 1.1. Only rank 0 has loggers. Each has its own thread, on which all of these and `destroy`
 * run, so they may block. Their errors are only warnings. All but `create` may be null. */
typedef struct rt_logger_api {
  size_t struct_size;
  /* [logger's thread] */
  rt_error* (*create)(const rt_options* options, const rt_run_info* run, void** self);
  /* [logger's thread] One line of metrics.jsonl. A validation is a second call for its step. */
  rt_error* (*metrics)(void* self, int64_t step, const rt_named_value* values, int64_t count);
  /* [logger's thread] PNG files, drawn with the weights of `step`. They replace earlier ones of the
   * same step and `group`, which is "samples" or "samples-ema". */
  rt_error* (*images)(void* self, int64_t step, const char* group, const char* const* paths,
                      int64_t count);
  /* [logger's thread] Like `images`, for .txt files in UTF-8, such as a model's answers. */
  rt_error* (*texts)(void* self, int64_t step, const char* group, const char* const* paths,
                     int64_t count);
  /* [logger's thread] A checkpoint is about to appear, so no earlier step will be reported again.
   */
  rt_error* (*flush)(void* self);
  /* [logger's thread] The last call, unless the process is killed or the job fails abruptly. */
  rt_error* (*finish)(void* self, int32_t exit_status);
} rt_logger_api;

/* For a model whose stored tensors do not simply carry its parameters' names and shapes. */
#define RT_IMPORT_EXTENSION "runtime.import/1"
typedef struct rt_import_extension {
  size_t struct_size;
  /* [training thread] The parameter's whole value, in main memory; null if it is not stored. */
  rt_error* (*read)(void* self, rt_archive* archive, int32_t parameter, rt_tensor** out);
  /* [training thread] Whether a stored tensor may go unread without being reported. May be null. */
  rt_error* (*ignores)(void* self, const char* name, int32_t* out);
  /* [training thread] Since 1.1. If `read` gave null for a parameter with RT_PARAMETER_UNSTACKED:
   * the matrix for its export name number `part`, or null. Each rank then copies only the matrices
   * that it stores. If this is null, the host reads the export names. */
  rt_error* (*read_part)(void* self, rt_archive* archive, int32_t parameter, int32_t part,
                         rt_tensor** out);
} rt_import_extension;

/* Since 1.1. For a model with units that do not see each token of a sample once, such as an image
 * encoder's. Without it, the FLOPs that are reported take every unit to do so. */
#define RT_WORK_EXTENSION "runtime.work/1"
typedef struct rt_unit_work {
  double rows;  /* each costs the unit's flops_per_token */
  double pairs; /* each costs its flops_per_token_pair */
} rt_unit_work;
typedef struct rt_work_extension {
  size_t struct_size;
  /* [any thread] After `count` of the same sample. `units` has an element for each unit, set to n
   * and n * n for a sample of n tokens. Changes those that differ, to numbers >= 0. */
  rt_error* (*count)(void* self, const rt_sample* sample, rt_unit_work* units);
} rt_work_extension;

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

/* Since 1.1. For a dataset that can tell a model what it needs to know before it is declared. */
#define RT_PROPERTIES_EXTENSION "runtime.properties/1"
typedef struct rt_properties_extension {
  size_t struct_size;
  /* [training thread] Before any `create`. Calls `give` with whole lines of text, or not at all if
   * it has no property of that name. Fails if `give` does. */
  rt_error* (*get)(const rt_options* options, const char* name,
                   rt_error* (*give)(void* context, const char* text), void* context);
} rt_properties_extension;

/* Since 1.1. For a dataset that can start without reading everything. Its data consists of
 * *shards*, each of which is read from front to back, one *chunk* of samples at a time. The host
 * reads several shards at once, and shuffles the samples of their chunks together. */
#define RT_STREAMING_EXTENSION "runtime.streaming/1"
enum {
  /* What to do unless the plugin's own options say otherwise. With neither, the plugin chooses. */
  RT_PREFER_STREAMING = 1 << 0,
  RT_PREFER_INDEX = 1 << 1,
  RT_NEEDS_SHARD_SIZES = 1 << 2 /* the host will call `shard_size` */
};
typedef struct rt_shards_info {
  size_t struct_size;
  int64_t shard_count;
  int64_t shuffled_count; /* how many shards to read at once */
  /* Covers the data and whatever decides a shard's samples, as far as that is quick. It follows the
   * rules of rt_contents_extension. */
  uint64_t hash;
} rt_shards_info;
#define RT_END_OF_SHARD (-1)
typedef struct rt_chunk {
  size_t struct_size;
  void* state;
  int64_t size; /* the number of samples; may be 0 */
  int64_t next; /* the next chunk's start, which is larger than this one's, or RT_END_OF_SHARD */
} rt_chunk;
typedef struct rt_streaming_extension {
  size_t struct_size;
  /* [training thread] In place of the dataset's `create`. If it leaves `shard_count` 0, the host
   * reads samples by index, through rt_dataset_api. */
  rt_error* (*create)(const rt_options* options, const rt_blueprint* model, uint32_t flags,
                      void** self, rt_shards_info* info);
  /* [training thread] As in rt_contents_extension. May be null. */
  rt_error* (*file)(void* self, int64_t index, const char** out);
  /* [any thread] The shard's number of samples. May be null. */
  rt_error* (*shard_size)(void* self, int64_t shard, int64_t* out);
  /* [any thread] `start` is 0, or a chunk's `next`. Checkpoints store it. */
  rt_error* (*open_reader)(void* self, int64_t shard, int64_t start, void** reader);
  /* [any thread] One call at a time for each reader. A chunk may outlive its reader, and must
   * depend only on the shard and its start. */
  rt_error* (*next_chunk)(void* reader, rt_chunk* out);
  /* [any thread] */
  void (*close_reader)(void* reader);
  /* [any thread] These two get a chunk's `state`, and are otherwise those of rt_dataset_api. */
  rt_error* (*length)(void* chunk, int64_t index, int64_t* out);
  /* [any thread] */
  rt_error* (*read)(void* chunk, int64_t index, uint64_t key, rt_sample* out);
  /* [any thread] */
  void (*close_chunk)(void* chunk);
} rt_streaming_extension;

/* What a model does for `runtime sample`, `prepare` and `predict`. The work comes in pieces, each
 * of which runs on some rank, and they meet only in the files of the task's folder. */
#define RT_SAMPLE_EXTENSION "runtime.sample/1"
#define RT_PREPARE_EXTENSION "runtime.prepare/1"
#define RT_PREDICT_EXTENSION "runtime.predict/1" /* since 1.1 */
typedef struct rt_task_extension {
  size_t struct_size;
  const rt_option* const* options; /* of the task's section; ends with null; may be null */
  /* [training thread] On every rank. It writes no file. */
  rt_error* (*create)(void* model, const rt_options* options, rt_task* task, void** self,
                      int64_t* piece_count);
  /* [training thread] On one rank, before any piece. May be null. */
  rt_error* (*begin)(void* self);
  /* [training thread] */
  rt_error* (*run)(void* self, int64_t piece);
  /* [training thread] On one rank, after all pieces. May be null. */
  rt_error* (*finish)(void* self);
  /* [training thread] May be null. */
  void (*destroy)(void* self);
} rt_task_extension;

typedef struct rt_plugin {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  const char* name;
  const char* summary;
  const rt_option* const* options; /* ends with null; may be null */
  /* Exactly one of these three and `logger` is set. */
  const rt_model_api* model;
  const rt_dataset_api* dataset;
  const rt_strategy_api* strategy;
  /* [training thread] Once for each `create` that succeeded. May be null. */
  void (*destroy)(void* self);
  /* [any thread] One of the structs above, which lives forever, or null. May itself be null. */
  const void* (*extension)(const char* name);
  const rt_logger_api* logger; /* since 1.1 */
} rt_plugin;

/* The one exported symbol. It keeps `host`, and gives a descriptor that lives forever, or null.
 * It may call only `log`, and only if `abi_major` is its own. Plugins are never unloaded. */
__attribute__((visibility("default"))) const rt_plugin* runtime_plugin(const rt_host* host);

#ifdef __cplusplus
}
#endif

#endif /* RUNTIME_ABI_H */
