/* The model default, which precast compiled for c99. */
#ifndef PRECAST_MODEL_default_H
#define PRECAST_MODEL_default_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__) && defined(__ELF__)
#define DEFAULT_SECTION(name) __attribute__((section(name)))
#else
#define DEFAULT_SECTION(name)
#endif
#ifdef __GNUC__
#define DEFAULT_ALIGNED __attribute__((aligned(16)))
#else
#define DEFAULT_ALIGNED
#endif

/* All the RAM but the stack. The caller provides each pool, aligned to 16 bytes:
       DEFAULT_ALIGNED DEFAULT_POOL0_SECTION static uint8_t pool0[DEFAULT_POOL0_BYTES]; */
#define DEFAULT_POOL_COUNT 1
#define DEFAULT_POOL0_BYTES 120
#ifndef DEFAULT_POOL0_SECTION
#define DEFAULT_POOL0_SECTION
#endif

/* The weights. Define a pool's _SECTION when building, to put it in another. */
#define DEFAULT_CONSTANT_POOL_COUNT 1
#define DEFAULT_CONSTANT_POOL0_BYTES 1128
#ifndef DEFAULT_CONSTANT_POOL0_SECTION
#define DEFAULT_CONSTANT_POOL0_SECTION
#endif
extern const uint64_t default_constants0[];

#define DEFAULT_INPUT_COUNT 1
#define DEFAULT_INPUT0_BYTES 32 /* i8[1, 4, 4, 2], scale 0.03125, zero point -3 */
#define DEFAULT_OUTPUT_COUNT 1
#define DEFAULT_OUTPUT0_BYTES 2 /* i8[1, 2], scale 0.00390625, zero point -128 */

/* What a run returns if an index, or a size, that it reads from a tensor does not suit the model. */
#define DEFAULT_BAD_INDEX 1
#define DEFAULT_BAD_SIZE 2

/* Gives recurrent state its first value. Call it before the first run. */
void default_reset(void *const pools[]);

/* Where a tensor lies in the pools, or null if there is no such tensor. Outputs may share memory
   with inputs, so read them before writing the next inputs. */
void *default_input(void *const pools[], int index);
void *default_output(void *const pools[], int index);

/* Computes the outputs, and returns 0 on success. It may overwrite the inputs. */
int default_run(void *const pools[]);

#ifdef __cplusplus
}
#endif

#endif
