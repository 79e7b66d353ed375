/* Runs counter on made-up inputs, and compares the outputs with those of precast's reference interpreter. */
#include <stddef.h>

#include "../counter.h"

void *memcpy(void *, const void *, size_t);

/* Returns 0 if all is well, -1 if the run fails, and else 1 more than the number of a wrong output. */
int counter_self_test(void);

COUNTER_ALIGNED COUNTER_POOL0_SECTION static uint64_t pool0[(COUNTER_POOL0_BYTES + 7) / 8];

static const uint64_t input0[] = {
    0xbf7d77493e522e6c, 0xbf4f7bbd,
};
static const uint64_t input1[] = {
    0x0,
};
static const uint64_t input2[] = {
    0x1,
};
static const uint64_t output0[] = {
    0xc039f171c00b02d9, 0x4021edc8,
};
static const uint64_t output1[] = {
    0x1,
};
static const uint64_t output2[] = {
    0xbf7d77493e522e6c, 0xbf4f7bbd,
};
static const uint64_t output3[] = {
    0xbff3e2e2bf9605b2, 0x4061edc8,
};

#define EACH_PAIR(index, count, type, statement)                                                  \
    for (long n = 0; n < count; n++) {                                                            \
        type found, known;                                                                        \
        memcpy(&found, (uint8_t *)counter_output(pools, index) + n * sizeof found, sizeof found);  \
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

int counter_self_test(void) {
    void *const pools[] = {pool0};
    counter_reset(pools);
    memcpy(counter_input(pools, 0), input0, COUNTER_INPUT0_BYTES);
    memcpy(counter_input(pools, 1), input1, COUNTER_INPUT1_BYTES);
    memcpy(counter_input(pools, 2), input2, COUNTER_INPUT2_BYTES);
    if (counter_run(pools) != 0) return -1;
    CHECK_FLOATS(0, 3, float)
    CHECK_INTEGERS(1, 1, int32_t, 1)
    CHECK_FLOATS(2, 3, float)
    CHECK_FLOATS(3, 3, float)
    return 0;
}
