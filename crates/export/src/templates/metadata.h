/* Describes @name@ to the generic executor. */
#ifndef PRECAST_METADATA_@name@_H
#define PRECAST_METADATA_@name@_H

#include "@name@.h"
#include "precast_micro.h"

PRECAST_MICRO_FUNCTION const struct precast_micro_model *@name@_metadata(void) {
@arrays@    static const struct precast_micro_tensor inputs[] = {
@inputs@    };
    static const struct precast_micro_tensor outputs[] = {
@outputs@    };
    static const struct precast_micro_pool pools[] = {
@pools@    };
    static const struct precast_micro_pool constant_pools[] = {
@constant_pools@    };
    static const struct precast_micro_model model = {
        1, "@name@",
        @NAME@_INPUT_COUNT, inputs,
        @NAME@_OUTPUT_COUNT, outputs,
        @NAME@_POOL_COUNT, pools,
        @NAME@_CONSTANT_POOL_COUNT, constant_pools,
        @name@_reset, @name@_run,
    };
    return &model;
}

#endif
