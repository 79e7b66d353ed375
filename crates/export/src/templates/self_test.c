/* Runs @name@ on made-up inputs, and compares the outputs with those of precast's reference interpreter. */
#include <stddef.h>

#include "../@name@.h"

void *memcpy(void *, const void *, size_t);

/* Returns 0 if all is well, -1 if the run fails, and else 1 more than the number of a wrong output. */
int @name@_self_test(void);

@memory@
@data@
#define EACH_PAIR(index, count, type, statement)                                                  \
    for (long n = 0; n < count; n++) {                                                            \
        type found, known;                                                                        \
        memcpy(&found, (uint8_t *)@name@_output(pools, index) + n * sizeof found, sizeof found);  \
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

int @name@_self_test(void) {
    void *const pools[] = {@pools@};
    @name@_reset(pools);
@set_seed@@inputs@    if (@name@_run(pools) != 0) return -1;
@checks@    return 0;
}
