/* Copies the caller's tensors into and out of the pools. */
#include "tvmgen_@name@.h"

#include <stddef.h>

#include "@name@.h"

void *memcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);
@workspace@
@reset@ {
@pools@    @forget@
}
@set_seed@
@run@ {
@pools@    if (!inputs || !outputs) return -1;
@first_run@@copy_in@    int status = @name@_run(pools);
    if (status) return status;
@copy_out@    return 0;
}
