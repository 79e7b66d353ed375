/* precast: runs models that were compiled ahead of time. This is its whole C API, for C99 and C++.
 *
 * A function that can fail returns a status, leaves its results null, and sets precast_last_error().
 * A null pointer where one is needed is such a failure. Every `free` function takes null.
 * Handles may be freed in any order. Devices, models, buffers and events may be used by many threads
 * at once; a session or a stream by one at a time. A thread that runs a model needs 256 KiB of stack
 * (320 KiB on Windows). On Windows, paths are UTF-8.
 */
#ifndef PRECAST_H
#define PRECAST_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

/* Later releases may add others. */
typedef int32_t precast_status;
enum {
    PRECAST_OK = 0,
    PRECAST_ERROR_IO = 1,        /* A file could not be read or written. */
    PRECAST_ERROR_MODEL = 2,     /* The model is malformed, or cannot be compiled as it is. */
    PRECAST_ERROR_TOOLCHAIN = 3, /* There is no C compiler, or this library only runs artifacts. */
    PRECAST_ERROR_ARTIFACT = 4,  /* The artifact is damaged, too new, untrusted, or not for this device. */
    PRECAST_ERROR_DEVICE = 5,    /* The device is missing, has too little memory, or failed. */
    PRECAST_ERROR_INPUT = 6,     /* An argument does not suit the function or the model. */
    PRECAST_ERROR_INTERNAL = 7,  /* A fault in precast itself. */
    PRECAST_ERROR_TIMEOUT = 8,   /* An event has not happened yet, or a run has not ended. */
    PRECAST_ERROR_CANCELLED = 9  /* The run was cancelled. */
};

/* What went wrong in this thread's last failure, and what to do. It lasts until the next one. */
const char *precast_last_error(void);

/* The library's release, as in "0.1.0". */
const char *precast_version(void);

/* ---- Tensors ----
 *
 * These are DLPack's structures. Include dlpack.h first, and they are its very types.
 */

#ifdef DLPACK_DLPACK_H_
typedef DLDataType precast_dtype;
typedef DLTensor precast_tensor;
#else
typedef struct {
    uint8_t code; /* PRECAST_INT and so on, or DLPack's code for an 8-bit float. */
    uint8_t bits;
    uint16_t lanes; /* 1 */
} precast_dtype;

typedef struct {
    void *data;
    struct {
        int32_t device_type; /* PRECAST_ON_HOST and so on */
        int32_t device_id;   /* The N of "cuda:N", and otherwise 0. */
    } device;
    int32_t ndim;
    precast_dtype dtype;
    int64_t *shape;
    int64_t *strides; /* In elements. Null means dense and row-major. */
    uint64_t byte_offset;
} precast_tensor;
#endif

enum { PRECAST_INT = 0, PRECAST_UINT = 1, PRECAST_FLOAT = 2, PRECAST_BFLOAT = 4, PRECAST_BOOL = 6 };

/* Two codes that DLPack lacks, for tensors on the host. Their `bits` are those of an element.
 * A tensor of strings has a precast_string for each. A sequence has one axis, and for each of its
 * tensors a `const precast_tensor *`. */
enum { PRECAST_STRING = 128, PRECAST_SEQUENCE = 129 };

typedef struct {
    const char *data; /* UTF-8. In a result, a zero follows it. */
    size_t size;      /* In bytes. */
} precast_string;

enum {
    PRECAST_ON_HOST = 1,   /* kDLCPU: `data` is an address. kDLCUDAHost and kDLROCMHost are taken as this. */
    PRECAST_ON_CUDA = 2,   /* kDLCUDA: `data` is an address on the card, and the tensor is dense. */
    PRECAST_IN_BUFFER = 12 /* kDLExtDev: `data` is a precast_buffer. */
};

/* A dense tensor that is the caller's to keep, write, hand to another library or free. */
#if defined DLPACK_DLPACK_H_ && defined DLPACK_MAJOR_VERSION
typedef struct DLManagedTensorVersioned precast_result;
#else
typedef struct precast_result {
    struct {
        uint32_t major;
        uint32_t minor;
    } version;
    void *manager_ctx;
    void (*deleter)(struct precast_result *self);
    uint64_t flags;
    precast_tensor dl_tensor;
} precast_result;
#endif

/* Calls its deleter. */
void precast_result_free(precast_result *result);

/* ---- Devices ---- */

typedef struct precast_device precast_device;

/* Later releases may add fields at the end. */
typedef struct {
    const char *name;
    const char *description; /* What it is, or else why it is missing. */
    const char *target;      /* The most demanding one that it runs, or null if it is missing. */
    size_t compute_units;
} precast_device_info;

/* Calls `visit` for each device of this machine, with an `info` that lasts for that call. */
precast_status precast_devices(void (*visit)(const precast_device_info *info, void *context), void *context);

/* Opens "cpu", "opencl:0", "remote://board:7878/cpu" or the like. With 0 threads it has its default.
 * `keys` is the folder of keys for a remote device, and otherwise null. */
precast_status precast_device_open(const char *name, size_t threads, const char *keys, precast_device **device);
const precast_device_info *precast_device_describe(const precast_device *device);
void precast_device_free(precast_device *device);

/* ---- Models ---- */

typedef struct precast_model precast_model;

/* An input or output, as the model declares it. Later releases may add fields at the end. */
typedef struct {
    const char *name;
    precast_dtype dtype; /* A type narrower than a byte takes a whole one, and shows as an 8-bit integer. */
    int32_t ndim;        /* -1 where each run decides the rank. */
    const int64_t *shape;          /* -1 where each run decides the size. */
    const char *const *size_names; /* The model's name for each such size, and null for the others. */
    const char *alias;             /* Its other name, where a TFLite signature gives it one, or null. */
    int32_t is_sequence;           /* If it is 1, the type and the shape are those of the elements. */
    int32_t is_optional;           /* If it is 1, a null input or result says that it is absent. */
} precast_port;

/* Compiles an ONNX or TFLite model into the artifact at `out`. `target` is as for `--target`, and
 * null for this machine. */
precast_status precast_compile(const char *path, const char *out, const char *target);

/* Loads a model through the compile cache, or an artifact whose name ends in ".precast" and which no
 * other user but root could have written. A null device is the CPU. An artifact is native code: load
 * only those that you would run as a program. Later writes to the file do not affect what was loaded. */
precast_status precast_model_load(const char *path, const precast_device *device, precast_model **model);

/* Loads a model, and never an artifact, from memory. That must stay as it is until the model and its
 * sessions have been freed. */
precast_status precast_model_load_bytes(const void *bytes, size_t size, const precast_device *device,
                                        precast_model **model);

/* Loads an artifact that you trust, whatever it is called and whoever could have written it. */
precast_status precast_model_load_artifact(const char *path, const precast_device *device, precast_model **model);

/* The same from memory, which must stay as it is until the model and its sessions have been freed.
 * Weights are used in place if `bytes` is aligned to 64, so processes that map one file share them. */
precast_status precast_model_load_artifact_bytes(const void *bytes, size_t size, const precast_device *device,
                                                 precast_model **model);
void precast_model_free(precast_model *model);

/* What these return lasts as long as the model, and is null where there is no such thing. */
size_t precast_model_input_count(const precast_model *model);
size_t precast_model_output_count(const precast_model *model);
/* How many inputs have an initialiser, which a run may replace. They follow the others, from the index
 * precast_model_input_count() on. An artifact has none. */
size_t precast_model_initialiser_count(const precast_model *model);
const precast_port *precast_model_input(const precast_model *model, size_t index);
const precast_port *precast_model_output(const precast_model *model, size_t index);
const char *precast_model_metadata(const precast_model *model, const char *key);

/* Starts the sequence of random numbers that `seed` gives. Each run from now on, in any session, draws
 * the next of them. Without a seed, every run takes one from the operating system. */
precast_status precast_model_set_seed(precast_model *model, uint64_t seed);

/* Runs the model from its initial state. Both arrays are in the model's order, and as long as its
 * lists. An input on the host may have any strides, and a dense one is not copied for the CPU.
 *
 * `inputs` may go on with the initialisers, of which those that are null keep their values. A run that
 * gives one, or whose inputs decide a rank or an axis, first compiles the model for that, through the cache. */
precast_status precast_model_run(const precast_model *model, const precast_tensor *const inputs[],
                                 size_t input_count, precast_result *outputs[], size_t output_count);

/* ---- Models that are linked into the program ---- */

/* The NAME_library in a folder that `precast compile --static-library` has written. */
typedef struct precast_static_library precast_static_library;

/* Loads such a model on the CPU. It needs no file and no executable memory, and its weights are used in place. */
precast_status precast_model_load_static(const precast_static_library *library, const precast_device *device,
                                         precast_model **model);

/* The same for a library that was built with NAME_WITHOUT_DATA, given the bytes of its NAME.c.precast. They
 * are trusted and used as those of precast_model_load_artifact_bytes are. */
precast_status precast_model_load_static_bytes(const precast_static_library *library, const void *bytes, size_t size,
                                               const precast_device *device, precast_model **model);

/* ---- Sharing a card's memory ---- */

/* Names the CUstream or cudaStream_t on which this thread uses its PRECAST_ON_CUDA tensors. Until it does,
 * that is null, the legacy default stream. A run that is given such a tensor starts after the work that
 * the stream then has. It has ended when it returns, so any stream can use what it wrote. */
void precast_set_cuda_stream(void *stream);

/* As precast_model_run, for a model on "cuda:N", with the outputs left there as PRECAST_ON_CUDA tensors.
 * One may be freed while work that reads it is still queued on the thread's stream. */
precast_status precast_model_run_on_cuda(const precast_model *model, const precast_tensor *const inputs[],
                                         size_t input_count, precast_result *outputs[], size_t output_count);

/* ---- Options for compiling ----
 *
 * In a library that only runs artifacts, these fail with PRECAST_ERROR_TOOLCHAIN.
 */

typedef struct precast_options precast_options;

/* The defaults. A call that fails to change options leaves them as they were. */
precast_status precast_options_new(precast_options **options);
void precast_options_free(precast_options *options);

/* Sets an option as the command's flag of that name does: "target", "output", "feed", "functions" or
 * "keep_float", which add one each time; "signature", "precision", "calibrate", "tune", "cc", "linker",
 * "vtcm" or "emit"; or "direct" or "debug", to "true" or "false". A file of "functions", for custom
 * operators, and the samples of "calibrate" are read at once. */
precast_status precast_options_set(precast_options *options, const char *name, const char *value);

/* These fix a size that the model names, an input's shape, and an input's value. The value is on the
 * host and is copied, and the model then has no such input. */
precast_status precast_options_dim(precast_options *options, const char *name, size_t size);
precast_status precast_options_shape(precast_options *options, const char *input, const int64_t shape[],
                                     size_t ndim);
precast_status precast_options_constant(precast_options *options, const char *input, const precast_tensor *value);

/* As the functions without `_with`, for a model and never an artifact. */
precast_status precast_compile_with(const char *path, const char *out, const precast_options *options);
precast_status precast_model_load_with(const char *path, const precast_device *device,
                                       const precast_options *options, precast_model **model);
precast_status precast_model_load_bytes_with(const void *bytes, size_t size, const precast_device *device,
                                             const precast_options *options, precast_model **model);

/* Compiles a model into a folder, as `precast compile --static-library FOLDER --name NAME` does. */
precast_status precast_compile_static_library(const char *path, const char *folder, const char *name,
                                              const precast_options *options);

/* ---- Sessions: memory and state that are kept from run to run ---- */

typedef struct precast_session precast_session;

precast_status precast_session_new(const precast_model *model, precast_session **session);
void precast_session_free(precast_session *session);

/* As precast_model_run. An input that is fed back may be null, and an output that is fed back is. */
precast_status precast_session_run(precast_session *session, const precast_tensor *const inputs[],
                                   size_t input_count, precast_result *outputs[], size_t output_count);

/* Runs into the caller's memory. Each destination is a dense tensor of the output's type and at least
 * its size, apart from the inputs and the other destinations; or null to drop that output. */
precast_status precast_session_run_into(precast_session *session, const precast_tensor *const inputs[],
                                        size_t input_count, const precast_tensor *const destinations[],
                                        size_t destination_count);

/* The rank that an output had in the last run. */
precast_status precast_session_output_ndim(const precast_session *session, size_t index, size_t *ndim);

/* Fills `shape`, which has room for `ndim` sizes, with those of an output in the last run. */
precast_status precast_session_output_shape(const precast_session *session, size_t index, int64_t shape[],
                                            size_t ndim);

/* From now on keeps each of `outputs` in the session as the next run's value of the same one of
 * `inputs`. With a capacity other than 0, a key/value cache grows in place up to that length. */
precast_status precast_session_feed_back(precast_session *session, const char *const outputs[],
                                         const char *const inputs[], size_t count, size_t capacity);

/* Takes each cache that is fed back and grows back to `length`, with no copy. Other values stay as they are.
 * It fails, and changes nothing, if the session holds no such cache, or one that is shorter. */
precast_status precast_session_truncate(precast_session *session, size_t length);

/* A copy of what the session holds of an output that is fed back. */
precast_status precast_session_held(precast_session *session, const char *output, precast_result **value);

/* Restores the model's initial state, and forgets the values that were fed back. */
precast_status precast_session_reset(precast_session *session);

/* ---- Runs that go on while the caller does something else ---- */

typedef struct precast_run precast_run;

/* Copies the inputs, starts what precast_session_run does on another thread, and returns. Until the run
 * has ended, any other use of the session waits for it. */
precast_status precast_session_submit(precast_session *session, const precast_tensor *const inputs[],
                                      size_t input_count, precast_run **run);

/* Waits for the run, for ever if `timeout_ns` is negative, and gives its outputs or its failure, once.
 * After PRECAST_ERROR_TIMEOUT it goes on, so a time-out of 0 polls. One thread at a time may wait. */
precast_status precast_run_wait(precast_run *run, int64_t timeout_ns, precast_result *outputs[],
                                size_t output_count);

/* Asks the run to stop between two kernels, from any thread. Unless it ends first, it fails with
 * PRECAST_ERROR_CANCELLED. The session keeps the values that were fed back before, but is reset if the
 * model has state other than caches that are updated in place. */
precast_status precast_run_cancel(precast_run *run);

/* Cancels the run, and waits for it to stop. */
void precast_run_free(precast_run *run);

/* ---- Buffers, streams and events ----
 *
 * A stream does its work in order while the caller goes on, so host memory must be left alone until
 * the work that names it is over. A run does not wait for any stream: wait before it uses a buffer.
 */

typedef struct precast_buffer precast_buffer;
typedef struct precast_stream precast_stream;
typedef struct precast_event precast_event;

/* Memory on the device, filled with zeros. */
precast_status precast_buffer_new(const precast_device *device, size_t size, precast_buffer **buffer);
size_t precast_buffer_size(const precast_buffer *buffer);
void precast_buffer_free(precast_buffer *buffer);

precast_status precast_stream_new(const precast_device *device, precast_stream **stream);
/* Waits for its work first. */
void precast_stream_free(precast_stream *stream);

/* These check their arguments and enqueue the work, on buffers of the stream's device. */
precast_status precast_stream_write(precast_stream *stream, const void *from, precast_buffer *to, size_t offset,
                                    size_t size);
precast_status precast_stream_read(precast_stream *stream, const precast_buffer *from, size_t offset, void *to,
                                   size_t size);
precast_status precast_stream_copy(precast_stream *stream, const precast_buffer *from, size_t from_offset,
                                   precast_buffer *to, size_t to_offset, size_t size);
precast_status precast_stream_fill(precast_stream *stream, precast_buffer *to, size_t offset, size_t size,
                                   uint8_t value);

/* Waits for the work so far, and returns its first failure. */
precast_status precast_stream_wait(precast_stream *stream);

/* An event that happens when the work so far is over, and carries its failure. */
precast_status precast_stream_signal(precast_stream *stream, precast_event **event);

/* Holds back later work until an event, of any device, has happened. */
precast_status precast_stream_wait_for(precast_stream *stream, const precast_event *event);

/* Waits for an event: for ever if `timeout_ns` is negative. */
precast_status precast_event_wait(const precast_event *event, int64_t timeout_ns);
void precast_event_free(precast_event *event);

#ifdef __cplusplus
}
#endif

#endif
