/* Runs an exported model on each set of inputs in the file `in`. After the outputs of each run, the
   file `out` gets three words: its status, the ticks that it took, and the bytes of stack. */
#include "board.h"
#include "model_metadata.h"

#define PAINT 0xc5a35c3au
#define PAINTED_WORDS 2048

MODEL_ALIGNED MODEL_POOL0_SECTION static uint8_t pool0[MODEL_POOL0_BYTES];
#if MODEL_POOL_COUNT > 1
MODEL_ALIGNED MODEL_POOL1_SECTION static uint8_t pool1[MODEL_POOL1_BYTES];
#else
static uint8_t pool1[1];
#endif

static void measure(void *const pools[], uint32_t words[3]) {
    volatile uint32_t *top = board_stack();
    int depth = top ? PAINTED_WORDS : 0;
    for (int n = 1; n <= depth; n++) top[-n] = PAINT;
    uint32_t start = board_ticks();
    words[0] = (uint32_t)model_run(pools);
    words[1] = board_ticks() - start;
    while (depth > 0 && top[-depth] == PAINT) depth--;
    words[2] = 4 * (uint32_t)depth;
}

int main(void) {
    void *const pools[] = {pool0, pool1};
    const size_t bytes[] = {sizeof pool0, sizeof pool1};
    const struct precast_micro_tensor *tensor;
    struct precast_micro_executor executor;
    void *data;
    /* Nothing may rely on memory that starts as zeros. */
    for (size_t n = 0; n < sizeof pool0; n++) pool0[n] = (uint8_t)(n * 151 + 7);
    if (precast_micro_init(&executor, model_metadata(), MODEL_POOL_COUNT, pools, bytes)) return 1;

    uint32_t runs, words[3];
    for (board_read(&runs, sizeof runs); runs > 0; runs--) {
        for (int n = 0; !precast_micro_find(&executor, PRECAST_MICRO_INPUT, n, &tensor, &data); n++) {
            board_read(data, tensor->bytes);
        }
        measure(pools, words);
        for (int n = 0; !precast_micro_find(&executor, PRECAST_MICRO_OUTPUT, n, &tensor, &data); n++) {
            board_write(data, tensor->bytes);
        }
        board_write(words, sizeof words);
    }
    return 0;
}
