/* The model @name@, which precast compiled for @target@. */
#ifndef PRECAST_MODEL_@name@_H
#define PRECAST_MODEL_@name@_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__) && defined(__ELF__)
#define @NAME@_SECTION(name) __attribute__((section(name)))
#else
#define @NAME@_SECTION(name)
#endif
#ifdef __GNUC__
#define @NAME@_ALIGNED __attribute__((aligned(16)))
#else
#define @NAME@_ALIGNED
#endif

/* All the RAM but the stack. The caller provides each pool, aligned to 16 bytes:
       @NAME@_ALIGNED @NAME@_POOL0_SECTION static uint8_t pool0[@NAME@_POOL0_BYTES]; */
#define @NAME@_POOL_COUNT @pool_count@
@pools@
/* The weights. Define a pool's _SECTION when building, to put it in another. */
#define @NAME@_CONSTANT_POOL_COUNT @constant_pool_count@
@constant_pools@
#define @NAME@_INPUT_COUNT @input_count@
@inputs@#define @NAME@_OUTPUT_COUNT @output_count@
@outputs@
/* What a run returns if an index, or a size, that it reads from a tensor does not suit the model. */
#define @NAME@_BAD_INDEX @bad_index@
#define @NAME@_BAD_SIZE @bad_size@

/* Gives recurrent state its first value. Call it before the first run. */
void @name@_reset(void *const pools[]);
@set_seed@
/* Where a tensor lies in the pools, or null if there is no such tensor. Outputs may share memory
   with inputs, so read them before writing the next inputs. */
void *@name@_input(void *const pools[], int index);
void *@name@_output(void *const pools[], int index);

/* Computes the outputs, and returns 0 on success. It may overwrite the inputs. */
int @name@_run(void *const pools[]);

#ifdef __cplusplus
}
#endif

#endif
