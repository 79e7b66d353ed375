/* Sets the seed of an export called `noise` in each of the three ways. It gives the line that fails. */
#include <stdlib.h>
#include <string.h>

#include "noise/noise_metadata.h"
#include "noise/tvmgen_noise.h"

#define CHECK(condition) \
    if (!(condition)) return __LINE__

NOISE_ALIGNED static uint8_t pool[NOISE_POOL0_BYTES];
static void *const pools[] = {pool};

static float draw(void) {
    const float zeros[3] = {0};
    float y = -1;
    memcpy(noise_input(pools, 0), zeros, sizeof zeros);
    if (noise_run(pools) == 0) memcpy(&y, noise_output(pools, 0), sizeof y);
    return y;
}

int main(int count, char **expected) {
    memset(pool, 0xa5, sizeof pool);
    noise_reset(pools);
    const float unseeded = draw();
    noise_set_seed(pools, 0);
    CHECK(draw() == unseeded);

    noise_set_seed(pools, 7);
    noise_reset(pools);
    const float first = draw();
    noise_reset(pools);
    const float second = draw();
    CHECK(first != unseeded && second != first && draw() != second);
    CHECK(count == 2 && first == (float)atof(expected[1]));

    struct precast_micro_executor executor;
    const size_t bytes[] = {sizeof pool};
    void *const *own = NULL;
    CHECK(!precast_micro_init(&executor, noise_metadata(), 1, pools, bytes) && !precast_micro_pools(&executor, &own));
    noise_set_seed(own, 7);
    CHECK(!precast_micro_run(&executor) && draw() == second);

    float x[3] = {0}, y[3];
    struct tvmgen_noise_inputs inputs = {x};
    struct tvmgen_noise_outputs outputs = {y};
    tvmgen_noise_set_seed(7);
    CHECK(!tvmgen_noise_run(&inputs, &outputs) && y[0] == first);
    CHECK(!tvmgen_noise_run(&inputs, &outputs) && y[0] == second);
    return 0;
}
