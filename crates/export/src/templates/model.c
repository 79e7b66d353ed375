/* The kernels of @name@, and the order in which they run. */
#include "@name@.h"
#include "@name@_prelude.h"
@kernels@@seed@
void @name@_reset(void *const pools[]) {
  (void)pools;
@resets@}

void *@name@_input(void *const pools[], int index) {
  (void)pools, (void)index;
@inputs@  return NULL;
}

void *@name@_output(void *const pools[], int index) {
  (void)pools, (void)index;
@outputs@  return NULL;
}

int @name@_run(void *const pools[]) {
  (void)pools;
@count_run@@steps@}
