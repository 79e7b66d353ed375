/* What the tests in C have in common. They run in the folder of the command's tiny models. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <precast.h>

#define CHECK(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "%s:%d: %s\nlast error: %s\n", __FILE__, __LINE__, #condition, precast_last_error()), \
                    exit(1)))
#define OK(call) CHECK((call) == PRECAST_OK)
#define FAILS(call, status, phrase) CHECK((call) == (status) && strstr(precast_last_error(), phrase))
#define REFUSED(call, phrase) FAILS(call, PRECAST_ERROR_INPUT, phrase)

#define DIGITS "../../../../examples/digits/model.onnx"

#define SIZES(...) ((int64_t[]){__VA_ARGS__})
#define F32(address, ...) \
    ((precast_tensor){address, {PRECAST_ON_HOST, 0}, sizeof SIZES(__VA_ARGS__) / 8, {PRECAST_FLOAT, 32, 1}, \
                      SIZES(__VA_ARGS__), NULL, 0})
#define TENSORS(...) ((const precast_tensor *[]){__VA_ARGS__})
