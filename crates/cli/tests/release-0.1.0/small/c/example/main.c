#include <stdio.h>

int default_self_test(void);

int main(void) {
    int status = default_self_test();
    puts(status == 0 ? "default: the self-test passed" : "default: the self-test FAILED");
    return status != 0;
}
