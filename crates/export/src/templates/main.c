#include <stdio.h>

int @name@_self_test(void);

int main(void) {
    int status = @name@_self_test();
    puts(status == 0 ? "@name@: the self-test passed" : "@name@: the self-test FAILED");
    return status != 0;
}
