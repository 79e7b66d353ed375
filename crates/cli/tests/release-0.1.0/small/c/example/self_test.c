/* Runs default on made-up inputs, and compares the outputs with those of precast's reference interpreter. */
#include <stddef.h>

#include "../default.h"

void *memcpy(void *, const void *, size_t);

/* Returns 0 if all is well, -1 if the run fails, and else 1 more than the number of a wrong output. */
int default_self_test(void);

DEFAULT_ALIGNED DEFAULT_POOL0_SECTION static uint64_t pool0[(DEFAULT_POOL0_BYTES + 7) / 8];

static const uint64_t input0[] = {
    0x7a2eda382992981a, 0x5b86646097f87a81, 0x20ed1b44c5279e58, 0x6a1d41fefc9733cb,
};
static const uint64_t output0[] = {
    0xbf5,
};

#define EACH_PAIR(index, count, type, statement)                                                  \
    for (long n = 0; n < count; n++) {                                                            \
        type found, known;                                                                        \
        memcpy(&found, (uint8_t *)default_output(pools, index) + n * sizeof found, sizeof found);  \
        memcpy(&known, (const uint8_t *)output##index + n * sizeof known, sizeof known);          \
        statement                                                                                 \
    }

/* Integers that come from floats may be a step away. */
#define CHECK_INTEGERS(index, count, type, steps) \
    EACH_PAIR(index, count, type,                 \
              if ((found > known ? (uint64_t)found - known : (uint64_t)known - found) > steps) return index + 1;)

/* Sums of floats may be taken in another order. */
#define CHECK_FLOATS(index, count, type)                                                          \
    {                                                                                             \
        type error = 0, size = 1e-6f;                                                             \
        EACH_PAIR(index, count, type,                                                             \
                  if (found != known && (found == found || known == known))                       \
                      error += (found - known) * (found - known);                                 \
                  if (known - known == 0) size += known * known;)                                 \
        if (!(error <= 1e-6f * size)) return index + 1;                                           \
    }

int default_self_test(void) {
    void *const pools[] = {pool0};
    default_reset(pools);
    memcpy(default_input(pools, 0), input0, DEFAULT_INPUT0_BYTES);
    if (default_run(pools) != 0) return -1;
    CHECK_INTEGERS(0, 2, int8_t, 0)
    return 0;
}
