/* Runs two linked models where no memory can become executable, and compares their bits with their artifacts'.
 * It runs in the folder that has the artifacts, and `dense` was built without its data. */

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "check.h"
#include "dense/dense.h"
#include "digits/digits.h"

static void forbid_executable_memory(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter));
}

static size_t read_file(const char *path, char *to, size_t room) {
    FILE *file = fopen(path, "rb");
    CHECK(file);
    size_t size = fread(to, 1, room, file);
    CHECK(size < room && !fclose(file));
    return size;
}

/* Gives the model's last output, and frees the model. */
static precast_result *run(precast_model *model, const precast_tensor *input) {
    precast_result *outputs[2] = {0};
    size_t count = precast_model_output_count(model);
    OK(precast_model_run(model, &input, 1, outputs, count));
    if (count == 2) precast_result_free(outputs[0]);
    precast_model_free(model);
    return outputs[count - 1];
}

static void check_equal(precast_result *found, precast_result *expected, size_t floats) {
    CHECK(!memcmp(found->dl_tensor.data, expected->dl_tensor.data, 4 * floats));
    precast_result_free(found);
    precast_result_free(expected);
}

int main(void) {
    static float pixels[7 * 64];
    static char data[1 << 20];
    for (int n = 0; n < 7 * 64; n++) pixels[n] = n * 37 % 101 / 101.0f;
    const precast_tensor images = F32(pixels, 7, 1, 8, 8), row = F32(pixels, 1, 64);

    precast_model *digits, *dense;
    OK(precast_model_load("digits.precast", NULL, &digits));
    OK(precast_model_load("dense.precast", NULL, &dense));
    precast_result *probabilities = run(digits, &images), *products = run(dense, &row);

    forbid_executable_memory();
    CHECK(precast_model_load("digits.precast", NULL, &digits) == PRECAST_ERROR_DEVICE);

    size_t size = read_file("digits/digits.c.precast", data, sizeof data);
    FAILS(precast_model_load_static_bytes(&dense_library, data, size, NULL, &dense), PRECAST_ERROR_ARTIFACT, "same compile");
    FAILS(precast_model_load_artifact_bytes(data, size, NULL, &digits), PRECAST_ERROR_ARTIFACT, "static library");
    FAILS(precast_model_load_static(&dense_library, NULL, &dense), PRECAST_ERROR_ARTIFACT, "without its data");
    const uint64_t later[6] = {99};
    FAILS(precast_model_load_static((const void *)later, NULL, &dense), PRECAST_ERROR_ARTIFACT, "version 99");
    REFUSED(precast_model_load_static(NULL, NULL, &dense), "library is null");

    size = read_file("dense/dense.c.precast", data, sizeof data);
    OK(precast_model_load_static(&digits_library, NULL, &digits));
    OK(precast_model_load_static_bytes(&dense_library, data, size, NULL, &dense));
    check_equal(run(digits, &images), probabilities, 7 * 10);
    check_equal(run(dense, &row), products, 64);
    return 0;
}
