/* Describes counter to the generic executor. */
#ifndef PRECAST_METADATA_counter_H
#define PRECAST_METADATA_counter_H

#include "counter.h"
#include "precast_micro.h"

PRECAST_MICRO_FUNCTION const struct precast_micro_model *counter_metadata(void) {
    static const char input0_name[] = "t0";
    static const int32_t input0_shape[] = {3};
    static const char input1_name[] = "t1";
    static const int32_t input1_shape[] = {1};
    static const char input2_name[] = "t2";
    static const int32_t input2_shape[] = {1};
    static const char output0_name[] = "IF_float32_3";
    static const int32_t output0_shape[] = {3};
    static const char output1_name[] = "t4";
    static const int32_t output1_shape[] = {1};
    static const char output2_name[] = "t5";
    static const int32_t output2_shape[] = {3};
    static const char output3_name[] = "t9";
    static const int32_t output3_shape[] = {3};
    static const struct precast_micro_tensor inputs[] = {
        {input0_name, "f32", 1, input0_shape, 12, 0.0f, 0, 0, 56},
        {input1_name, "bool", 1, input1_shape, 1, 0.0f, 0, 0, 0},
        {input2_name, "i32", 1, input2_shape, 4, 0.0f, 0, 0, 16},
    };
    static const struct precast_micro_tensor outputs[] = {
        {output0_name, "f32", 1, output0_shape, 12, 0.0f, 0, 0, 96},
        {output1_name, "i32", 1, output1_shape, 4, 0.0f, 0, 0, 0},
        {output2_name, "f32", 1, output2_shape, 12, 0.0f, 0, 0, 56},
        {output3_name, "f32", 1, output3_shape, 12, 0.0f, 0, 0, 72},
    };
    static const struct precast_micro_pool pools[] = {
        {"sram", 132, NULL},
    };
    static const struct precast_micro_pool constant_pools[] = {
        {"constants", 16, counter_constants0},
    };
    static const struct precast_micro_model model = {
        1, "counter",
        COUNTER_INPUT_COUNT, inputs,
        COUNTER_OUTPUT_COUNT, outputs,
        COUNTER_POOL_COUNT, pools,
        COUNTER_CONSTANT_POOL_COUNT, constant_pools,
        counter_reset, counter_run,
    };
    return &model;
}

#endif
