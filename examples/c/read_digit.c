/* Reads a handwritten digit with examples/digits/model.onnx, or with an artifact made from it.
 * Usage: read_digit MODEL [DEVICE [KEYS]] */

#include <stdio.h>

#include <precast.h>

/* How much ink each pixel has, from 0 to 16. */
static const int INK[8][8] = {
    {0, 0, 2, 13, 16, 8, 0, 0},  {0, 0, 13, 7, 7, 13, 0, 0},  {0, 1, 7, 0, 7, 13, 2, 0},
    {0, 0, 1, 10, 16, 16, 13, 0}, {0, 0, 6, 13, 16, 2, 0, 0}, {0, 0, 1, 5, 11, 0, 0, 0},
    {0, 0, 0, 12, 4, 0, 0, 0},   {0, 0, 2, 14, 0, 0, 0, 0},
};

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: %s MODEL [DEVICE [KEYS]]\n", argv[0]);
        return 2;
    }
    float pixels[64];
    for (int n = 0; n < 64; n++) pixels[n] = INK[n / 8][n % 8] / 16.0f;
    int64_t shape[] = {1, 1, 8, 8};
    const precast_tensor image = {
        .data = pixels, .device = {PRECAST_ON_HOST, 0}, .ndim = 4, .dtype = {PRECAST_FLOAT, 32, 1}, .shape = shape,
    };
    const precast_tensor *inputs[] = {&image};

    precast_device *device = NULL;
    precast_model *model = NULL;
    precast_result *outputs[2] = {NULL, NULL};
    precast_status status = precast_device_open(argc > 2 ? argv[2] : "cpu", 0, argc > 3 ? argv[3] : NULL, &device);
    if (status == PRECAST_OK) status = precast_model_load(argv[1], device, &model);
    if (status == PRECAST_OK) status = precast_model_run(model, inputs, 1, outputs, 2);
    if (status == PRECAST_OK) {
        const int64_t *digit = outputs[0]->dl_tensor.data;
        const float *probabilities = outputs[1]->dl_tensor.data;
        printf("it is a %d, with probability %.2f\n", (int)*digit, probabilities[*digit]);
    } else {
        fprintf(stderr, "error: %s\n", precast_last_error());
    }

    precast_result_free(outputs[0]);
    precast_result_free(outputs[1]);
    precast_model_free(model);
    precast_device_free(device);
    return status != PRECAST_OK;
}
