/* Runs a model on tensors that the caller has put on a card, with a stream of its own. */

#include <cuda.h>

#include "check.h"

#define CU(call) CHECK((call) == CUDA_SUCCESS)

static precast_tensor on_card(CUdeviceptr address, uint8_t code, int64_t *length) {
    return (precast_tensor){(void *)address, {PRECAST_ON_CUDA, 0}, 1, {code, 32, 1}, length, NULL, 0};
}

int main(void) {
    CUcontext context, current;
    CUstream stream;
    CUdeviceptr ids, found;
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&context, 0));
    CU(cuCtxPushCurrent(context));
    CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    CU(cuMemAlloc(&ids, 8));
    CU(cuMemAlloc(&found, 8));

    precast_device *device;
    precast_model *model;
    precast_session *session;
    precast_result *result;
    OK(precast_device_open("cuda:0", 0, NULL, &device));
    OK(precast_model_load("lookup.onnx", device, &model));
    OK(precast_session_new(model, &session));

    /* The indices 0 and 2 are only queued when the run is asked for. */
    int64_t length = 2;
    float values[2];
    precast_tensor given = on_card(ids, PRECAST_INT, &length), wanted = on_card(found, PRECAST_FLOAT, &length);
    const precast_tensor *inputs = &given, *destinations = &wanted;
    precast_set_cuda_stream(stream);
    CU(cuMemsetD8Async(ids, 0, 8, stream));
    CU(cuMemsetD8Async(ids + 4, 2, 1, stream));
    OK(precast_session_run_into(session, &inputs, 1, &destinations, 1));
    CU(cuMemcpyDtoH(values, found, 8));
    CHECK(values[0] == 10 && values[1] == 30);

    /* The first result is freed while a copy of it is queued, and the second takes its memory.
     * The stream of that copy is named only after the run. */
    precast_set_cuda_stream(NULL);
    OK(precast_model_run_on_cuda(model, &inputs, 1, &result, 1));
    precast_set_cuda_stream(stream);
    CUdeviceptr first = (CUdeviceptr)result->dl_tensor.data;
    CHECK(result->dl_tensor.device.device_type == PRECAST_ON_CUDA && result->dl_tensor.shape[0] == 2);
    CU(cuMemsetD8Async(found, 0, 8, stream));
    CU(cuMemcpyAsync(found, first, 8, stream));
    precast_result_free(result);
    int32_t others[] = {1, 1};
    given.data = others;
    given.device.device_type = PRECAST_ON_HOST;
    OK(precast_model_run_on_cuda(model, &inputs, 1, &result, 1));
    CHECK((CUdeviceptr)result->dl_tensor.data == first);
    CU(cuMemcpyDtoH(values, first, 8));
    CHECK(values[0] == 20 && values[1] == 20);
    CU(cuStreamSynchronize(stream));
    CU(cuMemcpyDtoH(values, found, 8));
    CHECK(values[0] == 10 && values[1] == 30);
    precast_result_free(result);

    given.device.device_type = PRECAST_ON_CUDA;
    CHECK(precast_model_run(model, &inputs, 1, &result, 1) != PRECAST_OK);
    CHECK(strstr(precast_last_error(), "is not in CUDA memory of cuda:0"));
    CU(cuCtxGetCurrent(&current));
    CHECK(current == context);

    precast_session_free(session);
    precast_model_free(model);
    precast_device_free(device);
    CU(cuMemFree(ids));
    CU(cuMemFree(found));
    CU(cuStreamDestroy(stream));
    CU(cuCtxPopCurrent(&current));
    CU(cuDevicePrimaryCtxRelease(0));
}
