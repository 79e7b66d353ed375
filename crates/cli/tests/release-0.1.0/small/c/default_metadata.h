/* Describes default to the generic executor. */
#ifndef PRECAST_METADATA_default_H
#define PRECAST_METADATA_default_H

#include "default.h"
#include "precast_micro.h"

PRECAST_MICRO_FUNCTION const struct precast_micro_model *default_metadata(void) {
    static const char input0_name[] = "input_0";
    static const int32_t input0_shape[] = {1, 4, 4, 2};
    static const char output0_name[] = "SOFTMAX_int8_8";
    static const int32_t output0_shape[] = {1, 2};
    static const struct precast_micro_tensor inputs[] = {
        {input0_name, "i8", 4, input0_shape, 32, 0.03125f, -3, 0, 88},
    };
    static const struct precast_micro_tensor outputs[] = {
        {output0_name, "i8", 2, output0_shape, 2, 0.00390625f, -128, 0, 0},
    };
    static const struct precast_micro_pool pools[] = {
        {"workspace", 120, NULL},
    };
    static const struct precast_micro_pool constant_pools[] = {
        {"constants", 1128, default_constants0},
    };
    static const struct precast_micro_model model = {
        1, "default",
        DEFAULT_INPUT_COUNT, inputs,
        DEFAULT_OUTPUT_COUNT, outputs,
        DEFAULT_POOL_COUNT, pools,
        DEFAULT_CONSTANT_POOL_COUNT, constant_pools,
        default_reset, default_run,
    };
    return &model;
}

#endif
