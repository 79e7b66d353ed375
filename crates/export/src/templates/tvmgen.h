/* The model @name@, behind the interface that microTVM generated. */
#ifndef TVMGEN_@NAME@_H_
#define TVMGEN_@NAME@_H_

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In bytes. Align workspace pools to 16. */
@sizes@@structures@
/* Computes the outputs, and returns 0 on success. It never writes to the inputs. */
@run@;

/* Makes the next run start from the first value of any recurrent state, as the first run does. */
@reset@;
@set_seed@
#ifdef __cplusplus
}
#endif

#endif
