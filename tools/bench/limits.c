// Prints how many GFLOP/s of f32 multiply-adds and GB/s of memory reads the machine gives.
// Usage: limits THREADS

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#if defined __AVX512F__
#define VECTOR_BYTES 64
#elif defined __AVX__
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

typedef float vector __attribute__((vector_size(VECTOR_BYTES)));

// Enough independent sums to hide the latency, and few enough for sixteen registers.
enum { SUMS = 12, STEPS = 20000000, STREAMS = 4, MAX_THREADS = 256, TRIALS = 8 };
// For each thread: far more than any cache.
static const size_t BYTES = (size_t)512 << 20;
static volatile float opaque = 0.5f;

static void *multiply_add(void *result) {
  vector sums[SUMS], factor = (vector){0} + opaque;
  for (int n = 0; n < SUMS; n++) sums[n] = factor * (float)n;
  for (int step = 0; step < STEPS; step++) {
#pragma GCC unroll 12
    for (int n = 0; n < SUMS; n++) sums[n] = sums[n] * factor + factor;
  }
  for (int n = 0; n < SUMS; n++) *(vector *)result += sums[n];
  return NULL;
}

// Several streams keep more loads in flight than one.
static void *read_memory(void *memory) {
  vector *data = memory, sums[STREAMS] = {0};
  size_t length = BYTES / VECTOR_BYTES / STREAMS;
  for (size_t at = 0; at < length; at++) {
#pragma GCC unroll 4
    for (int n = 0; n < STREAMS; n++) sums[n] += data[n * length + at];
  }
  for (int n = 0; n < STREAMS; n++) data[n] = sums[n];
  return NULL;
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

static double least_seconds(void *(*work)(void *), char *memory, int threads) {
  double least = 1e9;
  for (int trial = 0; trial < TRIALS; trial++) {
    pthread_t running[MAX_THREADS];
    double start = now();
    for (int n = 0; n < threads; n++) {
      if (pthread_create(&running[n], NULL, work, memory + n * BYTES)) exit(1);
    }
    for (int n = 0; n < threads; n++) pthread_join(running[n], NULL);
    double seconds = now() - start;
    if (seconds < least) least = seconds;
  }
  return least;
}

int main(int argc, char **argv) {
  int threads = argc == 2 ? atoi(argv[1]) : 0;
  char *memory = threads > 0 && threads <= MAX_THREADS ? aligned_alloc(64, threads * BYTES) : NULL;
  if (!memory) return 1;
  memset(memory, 0x3c, threads * BYTES);
  double flops = 2.0 * (VECTOR_BYTES / sizeof(float)) * SUMS * STEPS;
  printf("%f\n", threads * flops / least_seconds(multiply_add, memory, threads) / 1e9);
  printf("%f\n", threads * BYTES / least_seconds(read_memory, memory, threads) / 1e9);
  return 0;
}
