#include <stdio.h>

int counter_self_test(void);

int main(void) {
    int status = counter_self_test();
    puts(status == 0 ? "counter: the self-test passed" : "counter: the self-test FAILED");
    return status != 0;
}
