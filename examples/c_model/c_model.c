/* A causal transformer in plain C, that needs only abi.h. Positions come from the causal mask. */
#include <runtime/abi.h>

#include <stdio.h>
#include <stdlib.h>

static const rt_host* host;

enum { HEAD_SIZE = 16 };

/* The host numbers fields, terms and parameters from 0, in the order that they are added. */
enum { IDS, LABELS };
enum { TOKEN_LOSS };
enum { TABLE, FIRST_BLOCK };
enum { ATTENTION_NORM, QUERY, KEY, VALUE, OUTPUT, MLP_NORM, UP, DOWN, BLOCK_PARAMETERS };
enum { HEAD_NORM, HEAD_WEIGHT };

typedef struct Model {
  int64_t vocabulary, width;
  int32_t layers;
} Model;

/* ---- Declarations ---- */

/* After an error, each function that takes this struct does nothing. */
typedef struct Builder {
  rt_blueprint* blueprint;
  const Model* model;
  rt_error* error;
  char unit[32];
  int32_t parameters[BLOCK_PARAMETERS]; /* those of the current unit */
  int32_t parameter_count, next_parameter;
} Builder;

static void add_field(Builder* d, const char* name, uint32_t flags) {
  static const rt_dimension length = {"length", 32};
  const rt_field field = {.struct_size = sizeof field,
                          .name = name,
                          .dtype = RT_INT64,
                          .flags = flags,
                          .dimensions = &length,
                          .ndim = 1,
                          .limit = d->model->vocabulary};
  if (!d->error) d->error = host->blueprint_add_field(d->blueprint, &field);
}

static void add_parameter(Builder* d, const char* name, rt_parameter parameter) {
  char full_name[64];
  snprintf(full_name, sizeof full_name, "%s.%s", d->unit, name);
  parameter.struct_size = sizeof parameter;
  parameter.name = full_name;
  if (!d->error) d->error = host->blueprint_add_parameter(d->blueprint, &parameter);
  d->parameters[d->parameter_count++] = d->next_parameter++;
}

static void add_norm(Builder* d, const char* name) {
  add_parameter(
      d, name,
      (rt_parameter){.shape = &d->model->width, .ndim = 1, .init = RT_INIT_CONSTANT, .scale = 1});
}

/* A strategy may split the matrix along `split.dimension`. The other dimension is the width. */
static void add_matrix(Builder* d, const char* name, rt_segment split) {
  int64_t shape[] = {d->model->width, d->model->width};
  shape[split.dimension] = split.size;
  add_parameter(d, name,
                (rt_parameter){.shape = shape,
                               .ndim = 2,
                               .init = RT_INIT_NORMAL,
                               .scale = 0.05,
                               .segments = &split,
                               .segment_count = 1});
}

/* The unit uses the parameters added since the last one. Its one carry key is "x". */
static void add_unit(Builder* d, rt_unit unit) {
  static const char* const keys[] = {"x"};
  unit.struct_size = sizeof unit;
  unit.name = d->unit;
  unit.parameters = d->parameters;
  unit.parameter_count = d->parameter_count;
  unit.reads = unit.writes = keys;
  if (!d->error) d->error = host->blueprint_add_unit(d->blueprint, &unit);
  d->parameter_count = 0;
}

static void add_block(Builder* d, int32_t layer) {
  const int64_t width = d->model->width;
  snprintf(d->unit, sizeof d->unit, "blocks.%d", layer);
  add_norm(d, "attention_norm");
  add_matrix(d, "query", (rt_segment){0, "heads", width, HEAD_SIZE});
  add_matrix(d, "key", (rt_segment){0, "heads", width, HEAD_SIZE});
  add_matrix(d, "value", (rt_segment){0, "heads", width, HEAD_SIZE});
  add_matrix(d, "output", (rt_segment){1, "heads", width, HEAD_SIZE});
  add_norm(d, "mlp_norm");
  add_matrix(d, "up", (rt_segment){0, "mlp", 4 * width, 1});
  add_matrix(d, "down", (rt_segment){1, "mlp", 4 * width, 1});
  add_unit(d, (rt_unit){.read_count = 1,
                        .write_count = 1,
                        .flops_per_token = 24.0 * (double)(width * width),
                        .flops_per_token_pair = 2.0 * (double)width,
                        .flags = RT_UNIT_BLOCK});
}

static rt_error* declare(const Model* model, rt_blueprint* blueprint) {
  const rt_term term = {sizeof term, "tokens", 1, RT_TERM_CROSS_ENTROPY};
  const rt_segment vocabulary = {0, "vocab", model->vocabulary, 1};
  Builder d = {.blueprint = blueprint, .model = model, .unit = "embedding"};
  d.error = host->blueprint_add_term(blueprint, &term);
  add_field(&d, "input_ids", 0);
  add_field(&d, "labels", RT_FIELD_LABELS);

  add_matrix(&d, "table", vocabulary);
  add_unit(&d, (rt_unit){.write_count = 1});
  for (int32_t layer = 0; layer < model->layers; ++layer) add_block(&d, layer);
  snprintf(d.unit, sizeof d.unit, "head");
  add_norm(&d, "norm");
  add_matrix(&d, "weight", vocabulary);
  add_unit(&d, (rt_unit){.read_count = 1});
  return d.error;
}

static rt_error* create(const rt_options* options, rt_blueprint* blueprint, void** self) {
  rt_value vocabulary, heads, layers;
  rt_error* error = host->option_get(options, "vocab_size", &vocabulary);
  if (!error) error = host->option_get(options, "heads", &heads);
  if (!error) error = host->option_get(options, "layers", &layers);
  if (error) return error;

  const Model model = {vocabulary.integer, heads.integer * HEAD_SIZE, (int32_t)layers.integer};
  error = declare(&model, blueprint);
  if (error) return error;
  Model* kept = malloc(sizeof *kept);
  if (!kept) return host->error_create(RT_FAILED, "out of memory");
  *kept = model;
  *self = kept;
  return NULL;
}

static rt_error* count(void* self, const rt_sample* sample, int64_t* tokens, int64_t* term_counts) {
  (void)self;
  rt_array labels;
  rt_error* error = host->sample_get(sample, LABELS, &labels);
  if (error) return error;
  *tokens = labels.shape[0];
  term_counts[TOKEN_LOSS] = 0;
  for (int64_t i = 0; i < *tokens; ++i) {
    term_counts[TOKEN_LOSS] += ((const int64_t*)labels.data)[i] != RT_IGNORED_LABEL;
  }
  return NULL;
}

/* ---- The forward pass ---- */

enum { MAX_TENSORS = 32 };

/* The state of one unit's pass. It owns every tensor that the host returns, and `forward` releases
 * them. After an error, each function that takes this struct does nothing, and returns null. */
typedef struct PassState {
  rt_pass* pass;
  const rt_stream* rows;
  rt_error* error;
  rt_tensor* owned[MAX_TENSORS];
  int32_t owned_count;
} PassState;

static rt_tensor* own(PassState* r, rt_tensor* tensor) {
  if (!tensor) return NULL;
  if (r->owned_count < MAX_TENSORS) return r->owned[r->owned_count++] = tensor;
  host->tensor_release(tensor);
  if (!r->error) r->error = host->error_create(RT_FAILED, "raise MAX_TENSORS");
  return NULL;
}

static rt_tensor* parameter(PassState* r, int32_t index) {
  rt_tensor* out = NULL;
  if (!r->error) r->error = host->pass_parameter(r->pass, index, &out);
  return own(r, out);
}

static rt_batch_field field(PassState* r, int32_t index) {
  rt_batch_field out = {.struct_size = sizeof out};
  if (!r->error) r->error = host->pass_field(r->pass, index, &out);
  own(r, out.tensor);
  return out;
}

static rt_tensor* read_x(PassState* r) {
  rt_tensor* out = NULL;
  if (!r->error) r->error = host->pass_read(r->pass, "x", &out);
  return own(r, out);
}

static void write_x(PassState* r, rt_tensor* x) {
  if (!r->error) r->error = host->pass_write(r->pass, "x", x);
}

/* Any ATen operator can be called like this. */
static rt_tensor* add(PassState* r, rt_tensor* a, rt_tensor* b) {
  const rt_value arguments[] = {{.kind = RT_VALUE_TENSOR, .tensor = a},
                                {.kind = RT_VALUE_TENSOR, .tensor = b}};
  rt_value result = {.tensor = NULL};
  int32_t result_count = 1;
  const rt_operator* op = NULL;
  if (!r->error) r->error = host->operator_find("add.Tensor", &op);
  if (!r->error) r->error = host->operator_call(op, arguments, 2, &result, &result_count);
  return own(r, result.tensor);
}

static rt_tensor* norm(PassState* r, rt_tensor* input, int32_t weight) {
  const rt_norm layer = {.struct_size = sizeof layer,
                         .stream = r->rows,
                         .input = input,
                         .weight = parameter(r, weight),
                         .eps = 1e-5,
                         .kind = RT_NORM_RMS};
  rt_tensor* out = NULL;
  if (!r->error) r->error = host->norm(r->pass, &layer, &out, NULL);
  return own(r, out);
}

/* Projects one input with up to three consecutive parameters. */
static void linear(PassState* r, rt_tensor* input, int32_t first, int32_t count, rt_tensor** out) {
  rt_tensor *weights[3] = {NULL}, *biases[3] = {NULL}, *outputs[3] = {NULL};
  for (int32_t i = 0; i < count; ++i) weights[i] = parameter(r, first + i);
  const rt_linear layer = {.struct_size = sizeof layer,
                           .stream = r->rows,
                           .input = input,
                           .weights = weights,
                           .biases = biases,
                           .count = count};
  if (!r->error) r->error = host->linear(r->pass, &layer, outputs);
  for (int32_t i = 0; i < count; ++i) out[i] = own(r, outputs[i]);
}

static rt_tensor* attention_branch(PassState* r, rt_tensor* x, int32_t block) {
  rt_tensor *projected[3], *mixed = NULL, *out;
  linear(r, norm(r, x, block + ATTENTION_NORM), block + QUERY, 3, projected);
  const rt_attention layer = {.struct_size = sizeof layer,
                              .stream = r->rows,
                              .query = projected[0],
                              .key = projected[1],
                              .value = projected[2],
                              .head_size = HEAD_SIZE,
                              .scale = 0.25, /* 1 / sqrt(HEAD_SIZE) */
                              .causal = 1};
  if (!r->error) r->error = host->attention(r->pass, &layer, &mixed);
  linear(r, own(r, mixed), block + OUTPUT, 1, &out);
  return out;
}

static rt_tensor* mlp_branch(PassState* r, rt_tensor* x, int32_t block) {
  rt_tensor *hidden, *activated = NULL, *out;
  linear(r, norm(r, x, block + MLP_NORM), block + UP, 1, &hidden);
  const rt_activation layer = {.struct_size = sizeof layer, .input = hidden, .kind = RT_GELU};
  if (!r->error) r->error = host->activation(r->pass, &layer, &activated);
  linear(r, own(r, activated), block + DOWN, 1, &out);
  return out;
}

static void run_embedding(PassState* r, rt_tensor* ids) {
  const rt_embedding layer = {.struct_size = sizeof layer,
                              .stream = r->rows,
                              .ids = ids,
                              .table = parameter(r, TABLE),
                              .padding_index = -1};
  rt_tensor* x = NULL;
  if (!r->error) r->error = host->embedding(r->pass, &layer, &x);
  write_x(r, own(r, x));
}

static void run_block(PassState* r, int32_t block) {
  rt_tensor* x = read_x(r);
  x = add(r, x, attention_branch(r, x, block));
  write_x(r, add(r, x, mlp_branch(r, x, block)));
}

static void run_head(PassState* r, int32_t head) {
  rt_linear_cross_entropy layer = {.struct_size = sizeof layer, .stream = r->rows};
  layer.input = norm(r, read_x(r), head + HEAD_NORM);
  layer.weight = parameter(r, head + HEAD_WEIGHT);
  layer.labels = field(r, LABELS).tensor;
  rt_tensor* losses = NULL;
  if (!r->error) r->error = host->linear_cross_entropy(r->pass, &layer, &losses);
  own(r, losses);
  if (!r->error) r->error = host->pass_add_loss(r->pass, TOKEN_LOSS, r->rows, losses);
}

static rt_error* forward(void* self, int32_t unit, rt_pass* pass) {
  const Model* model = self;
  PassState r = {.pass = pass};
  /* The field has one dimension, so its shapes are the samples' lengths. */
  const rt_batch_field ids = field(&r, IDS);
  if (!r.error) r.error = host->stream_open(pass, "tokens", ids.shapes, &r.rows);

  const int32_t first_parameter = FIRST_BLOCK + (unit - 1) * BLOCK_PARAMETERS;
  if (unit == 0) {
    run_embedding(&r, ids.tensor);
  } else if (unit <= model->layers) {
    run_block(&r, first_parameter);
  } else {
    run_head(&r, first_parameter);
  }
  while (r.owned_count > 0) host->tensor_release(r.owned[--r.owned_count]);
  return r.error;
}

/* ---- The descriptor ---- */

#define COUNT_OPTION(key, text, initial)                              \
  &(const rt_option){.struct_size = sizeof(rt_option),                \
                     .name = (key),                                   \
                     .help = (text),                                  \
                     .type = RT_OPTION_INT,                           \
                     .flags = RT_OPTION_AT_LEAST | RT_OPTION_AT_MOST, \
                     .minimum = 1,                                    \
                     .maximum = 1 << 20,                              \
                     .default_value = (initial)}

static const rt_option* const option_list[] = {
    COUNT_OPTION("vocab_size", "The number of token ids", "33"),
    COUNT_OPTION("heads", "Attention heads, each 16 wide", "4"),
    COUNT_OPTION("layers", "The number of transformer blocks", "2"), NULL};

const rt_plugin* runtime_plugin(const rt_host* table) {
  static const rt_model_api api = {
      .struct_size = sizeof api, .create = create, .count = count, .forward = forward};
  static const rt_plugin plugin = {.struct_size = sizeof plugin,
                                   .abi_major = RT_ABI_MAJOR,
                                   .abi_minor = RT_ABI_MINOR,
                                   .name = "c_model",
                                   .summary = "A causal transformer in plain C",
                                   .options = option_list,
                                   .model = &api,
                                   .destroy = free};
  host = table;
  return &plugin;
}
