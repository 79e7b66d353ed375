/* 100,000 runs with changing shapes from four threads, and 1,000 loads and unloads, after which the
 * process must hold no more than it did early on. Usage: soak FOLDER_TO_WRITE_IN */
#define _GNU_SOURCE

#include <dirent.h>
#include <malloc.h>
#include <pthread.h>
#include <unistd.h>

#include "check.h"

enum { THREADS = 4, RUNS = 100000, LOADS = 1000, LONGEST = 3000 };

/* A leak of one smallest block in each run or of a page in each load would be several times these. */
enum { HEAP_SLACK = 256 << 10, RESIDENT_SLACK = 2 << 20 };

struct holdings {
    long heap, resident, mappings, descriptors, threads;
};

static float ones[LONGEST];
static precast_model *cache;
static int runs_each;

static long entries(const char *path) {
    long count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static struct holdings measure(void) {
    struct holdings now = {0};
    /* A thread that has been joined may be listed for a moment more. */
    usleep(200000);
    malloc_trim(0);
    FILE *memory = fopen("/proc/self/statm", "r"), *maps = fopen("/proc/self/maps", "r");
    CHECK(fscanf(memory, "%*d %ld", &now.resident) == 1);
    for (int c; (c = getc(maps)) != EOF;) now.mappings += c == '\n';
    fclose(memory), fclose(maps);
    now.resident *= getpagesize(), now.heap = (long)(mallinfo2().uordblks + mallinfo2().hblkhd);
    now.descriptors = entries("/proc/self/fd") - 3, now.threads = entries("/proc/self/task") - 2;
    return now;
}

static void check_flat(const char *what, struct holdings before) {
    struct holdings after = measure();
    printf("%s: heap %ld to %ld, resident %ld to %ld, mappings %ld to %ld, descriptors %ld to %ld, threads %ld to %ld\n",
           what, before.heap, after.heap, before.resident, after.resident, before.mappings, after.mappings,
           before.descriptors, after.descriptors, before.threads, after.threads);
    CHECK(after.heap <= before.heap + HEAP_SLACK && after.resident <= before.resident + RESIDENT_SLACK);
    CHECK(after.mappings <= before.mappings + 32);
    CHECK(after.descriptors == before.descriptors && after.threads <= before.threads);
}

static void *run(void *seed) {
    for (int n = 0; n < runs_each; n++) {
        int past = rand_r(seed) % LONGEST, added = 1 + rand_r(seed) % 100;
        precast_result *outputs[2];
        OK(precast_model_run(cache, TENSORS(&F32(ones, 1, past), &F32(ones, 1, added)), 2, outputs, 2));
        CHECK(outputs[0]->dl_tensor.shape[1] == past + added && *(float *)outputs[1]->dl_tensor.data == past + added);
        precast_result_free(outputs[0]), precast_result_free(outputs[1]);
    }
    return NULL;
}

static void run_on_threads(int runs) {
    static unsigned seeds[THREADS] = {1, 2, 3, 4};
    pthread_t threads[THREADS];
    runs_each = runs / THREADS;
    for (int n = 0; n < THREADS; n++) CHECK(!pthread_create(&threads[n], NULL, run, &seeds[n]));
    for (int n = 0; n < THREADS; n++) pthread_join(threads[n], NULL);
}

/* Each load has a device of its own, and its run is large enough to start that device's threads. */
static void load_and_unload(const char *path, int loads) {
    for (int n = 0; n < loads; n++) {
        precast_device *device;
        precast_model *model;
        precast_result *outputs[2];
        OK(precast_device_open("cpu", 2, NULL, &device));
        OK(precast_model_load(path, device, &model));
        OK(precast_model_run(model, TENSORS(&F32(ones, 1 + n % 16, 1, 8, 8)), 1, outputs, 2));
        CHECK(n != 15 || entries("/proc/self/task") - 2 > 1);
        precast_device_free(device), precast_model_free(model);
        precast_result_free(outputs[0]), precast_result_free(outputs[1]);
    }
}

int main(int argc, char **argv) {
    char path[4096];
    CHECK(argc == 2);
    for (int n = 0; n < LONGEST; n++) ones[n] = 1;
    OK(precast_model_load("cache.onnx", NULL, &cache));
    run_on_threads(RUNS / 20);
    struct holdings early = measure();
    /* The pool starts a worker when it first needs one, up to one for each CPU. */
    early.threads = 1 + sysconf(_SC_NPROCESSORS_ONLN);
    run_on_threads(RUNS);
    check_flat("runs", early);
    precast_model_free(cache);

    snprintf(path, sizeof path, "%s/digits.precast", argv[1]);
    OK(precast_compile(DIGITS, path, NULL));
    load_and_unload(path, LOADS / 20);
    early = measure();
    load_and_unload(path, LOADS);
    check_flat("loads", early);
    return 0;
}
