
/* The pools hold the seed, the number of the latest run, and this mark once those two are set. */
#define SEEDED 0x5eed3c1fa84b92d7

void @name@_set_seed(void *const pools[], uint64_t seed) {
  const uint64_t words[3] = {seed, (uint64_t)-1, SEEDED};
  memcpy(@seed@, words, sizeof words);
}

static void count_run(void *const pools[]) {
  uint64_t words[3];
  memcpy(words, @seed@, sizeof words);
  if (words[2] != SEEDED) words[0] = 0, words[1] = (uint64_t)-1, words[2] = SEEDED;
  words[1]++;
  memcpy(@seed@, words, sizeof words);
}
