// Runs a model from C++ on DLPack's own types, as its own header declares them.

#include <dlpack/dlpack.h>

#include <initializer_list>

#include "check.h"

static_assert(int{PRECAST_ON_HOST} == kDLCPU && int{PRECAST_IN_BUFFER} == kDLExtDev, "devices");
static_assert(int{PRECAST_ON_CUDA} == kDLCUDA, "cards");
static_assert(int{PRECAST_INT} == kDLInt && int{PRECAST_UINT} == kDLUInt, "integers");
static_assert(int{PRECAST_FLOAT} == kDLFloat && int{PRECAST_BFLOAT} == kDLBfloat, "floats");

int main() {
    int32_t ids[] = {9, 2, 9, 0};
    int64_t shape = 2, stride = 2;
    const DLTensor given{ids, {kDLCPU, 0}, 1, {kDLInt, 32, 1}, &shape, &stride, sizeof *ids}, *inputs = &given;
    precast_model *model;
    precast_result *result;
    OK(precast_model_load("lookup.onnx", nullptr, &model));
    OK(precast_model_run(model, &inputs, 1, &result, 1));
    const DLTensor &found = result->dl_tensor;
    CHECK(found.device.device_type == kDLCPU && found.dtype.code == kDLFloat && found.shape[0] == 2);
    CHECK(static_cast<float *>(found.data)[0] == 30 && static_cast<float *>(found.data)[1] == 10);
    result->deleter(result);
    for (DLDeviceType pinned : {kDLCUDAHost, kDLROCMHost}) {
        DLTensor same = given;
        same.device.device_type = pinned;
        inputs = &same;
        OK(precast_model_run(model, &inputs, 1, &result, 1));
        CHECK(static_cast<float *>(result->dl_tensor.data)[0] == 30);
        result->deleter(result);
    }
    precast_model_free(model);
}
