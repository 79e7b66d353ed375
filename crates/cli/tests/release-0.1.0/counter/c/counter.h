/* The model counter, which precast compiled for c99. */
#ifndef PRECAST_MODEL_counter_H
#define PRECAST_MODEL_counter_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__) && defined(__ELF__)
#define COUNTER_SECTION(name) __attribute__((section(name)))
#else
#define COUNTER_SECTION(name)
#endif
#ifdef __GNUC__
#define COUNTER_ALIGNED __attribute__((aligned(16)))
#else
#define COUNTER_ALIGNED
#endif

/* All the RAM but the stack. The caller provides each pool, aligned to 16 bytes:
       COUNTER_ALIGNED COUNTER_POOL0_SECTION static uint8_t pool0[COUNTER_POOL0_BYTES]; */
#define COUNTER_POOL_COUNT 1
#define COUNTER_POOL0_BYTES 132
#ifndef COUNTER_POOL0_SECTION
#define COUNTER_POOL0_SECTION COUNTER_SECTION(".bss.counter.sram")
#endif

/* The weights. Define a pool's _SECTION when building, to put it in another. */
#define COUNTER_CONSTANT_POOL_COUNT 1
#define COUNTER_CONSTANT_POOL0_BYTES 16
#ifndef COUNTER_CONSTANT_POOL0_SECTION
#define COUNTER_CONSTANT_POOL0_SECTION
#endif
extern const uint64_t counter_constants0[];

#define COUNTER_INPUT_COUNT 3
#define COUNTER_INPUT0_BYTES 12 /* f32[3] */
#define COUNTER_INPUT1_BYTES 1 /* bool[1] */
#define COUNTER_INPUT2_BYTES 4 /* i32[1] */
#define COUNTER_OUTPUT_COUNT 4
#define COUNTER_OUTPUT0_BYTES 12 /* f32[3] */
#define COUNTER_OUTPUT1_BYTES 4 /* i32[1] */
#define COUNTER_OUTPUT2_BYTES 12 /* f32[3] */
#define COUNTER_OUTPUT3_BYTES 12 /* f32[3] */

/* What a run returns if an index, or a size, that it reads from a tensor does not suit the model. */
#define COUNTER_BAD_INDEX 1
#define COUNTER_BAD_SIZE 2

/* Gives recurrent state its first value. Call it before the first run. */
void counter_reset(void *const pools[]);

/* Where a tensor lies in the pools, or null if there is no such tensor. Outputs may share memory
   with inputs, so read them before writing the next inputs. */
void *counter_input(void *const pools[], int index);
void *counter_output(void *const pools[], int index);

/* Computes the outputs, and returns 0 on success. It may overwrite the inputs. */
int counter_run(void *const pools[]);

#ifdef __cplusplus
}
#endif

#endif
