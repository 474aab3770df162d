/* The OpenSHMEM peer. In the point-to-point kernels PE 0 works on the memory of PE 1. */
#include "peer.h"
#include <shmem.h>

#define TIMED_ON_PE_0(count, step)                                                                                     \
  shmem_barrier_all();                                                                                                 \
  double start = now();                                                                                                \
  if (pe == 0)                                                                                                         \
    for (long i = 0; i < count; i++) step;                                                                             \
  double seconds = (now() - start) / count;                                                                            \
  shmem_barrier_all()

enum { HEAP_BYTES = 64 << 20, UPDATES = 10000000, LOOK_AHEAD = 1024 };

static int pe, pes;
static void *heap;

#define SCALAR_KERNELS(type)                                                                                           \
  static double store_##type(size_t size, long count) {                                                                \
    type *word = heap;                                                                                                 \
    *word = -1;                                                                                                        \
    TIMED_ON_PE_0(count, (shmem_##type##_p(word, i, 1), shmem_quiet()));                                               \
    REQUIRE(pe != 1 || *word == count - 1);                                                                            \
    return seconds;                                                                                                    \
  }                                                                                                                    \
  static double load_##type(size_t size, long count) {                                                                 \
    type *word = heap;                                                                                                 \
    long sum = 0;                                                                                                      \
    *word = pe;                                                                                                        \
    TIMED_ON_PE_0(count, sum += shmem_##type##_g(word, 1));                                                            \
    REQUIRE(pe != 0 || sum == count);                                                                                  \
    return seconds;                                                                                                    \
  }                                                                                                                    \
  static double fetch_add_##type(size_t size, long count) {                                                            \
    type *word = heap, last = -1;                                                                                      \
    *word = 0;                                                                                                         \
    TIMED_ON_PE_0(count, last = shmem_##type##_atomic_fetch_add(word, 1, 1));                                          \
    REQUIRE(pe != 0 || last == count - 1);                                                                             \
    return seconds;                                                                                                    \
  }

SCALAR_KERNELS(int)
SCALAR_KERNELS(long)

static double put(size_t size, long count) {
  REQUIRE(size <= HEAP_BYTES);
  uint8_t *source = allocate(size);
  write_pattern(source, size);
  memset(heap, 0, size);
  TIMED_ON_PE_0(count, (shmem_putmem(heap, source, size, 1), shmem_quiet()));
  REQUIRE(pe != 1 || has_pattern(heap, size));
  free(source);
  return seconds;
}

static double get(size_t size, long count) {
  REQUIRE(size <= HEAP_BYTES);
  uint8_t *target = allocate(size);
  write_pattern(heap, size);
  TIMED_ON_PE_0(count, shmem_getmem(target, heap, size, 1));
  REQUIRE(pe != 0 || has_pattern(target, size));
  free(target);
  return seconds;
}

static uint64_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005u + 1442695040888963407u;
  return *state >> 32;
}

/* A histogram by one atomic for each update, in a cyclic table of `size` entries on each PE. Indexing is not timed. */
static double histogram(size_t size, long count) {
  REQUIRE(size * sizeof(long) <= HEAP_BYTES);
  long *table = memset(heap, 0, size * sizeof(long));
  struct { uint32_t owner, offset; } *updates = allocate(UPDATES * sizeof *updates);
  uint64_t state = pe;
  for (long i = 0; i < UPDATES; i++) {
    uint64_t index = next_random(&state) * (size * pes) >> 32;
    updates[i].owner = index % pes, updates[i].offset = index / pes;
  }
  shmem_barrier_all();
  double start = now();
  for (long round = 0; round < count; round++)
    for (long i = 0; i < UPDATES; i++) shmem_long_atomic_add(table + updates[i].offset, 1, updates[i].owner);
  shmem_barrier_all();
  double seconds = (now() - start) / count / UPDATES;
  for (int sender = 0; sender < pes; sender++) {
    state = sender;
    for (long i = 0; i < UPDATES; i++) {
      uint32_t index = next_random(&state) * (size * pes) >> 32;
      if (index % pes == (uint32_t)pe) table[index / pes] -= count;
    }
  }
  for (size_t i = 0; i < size; i++) REQUIRE(table[i] == 0);
  free(updates);
  return seconds;
}

static uint64_t next_hpcc(uint64_t value) { return value << 1 ^ (value >> 63 ? 7 : 0); }

/* HPCC RandomAccess on a cyclic table of `size` words in all, a power of two. */
static double random_access(size_t size, long count) {
  uint32_t owned = (size + pes - 1 - pe) / pes, each = 4 * size / pes, mask = size - 1;
  REQUIRE(owned * sizeof(uint64_t) <= HEAP_BYTES && count == 1);
  uint64_t *table = heap, value = 1;
  for (uint32_t i = 0; i < owned; i++) table[i] = i * pes + pe;
  for (uint32_t i = 0; i < each * pe; i++) value = next_hpcc(value);
  shmem_barrier_all();
  double start = now();
  for (uint32_t i = 1; i <= each; i++) {
    value = next_hpcc(value);
    uint32_t index = value & mask;
    shmem_uint64_atomic_xor(table + index / pes, value, index % pes);
    if (i % LOOK_AHEAD == 0) shmem_quiet();
  }
  shmem_barrier_all();
  double seconds = (now() - start) / each;
  value = 1;
  for (uint32_t i = 0; i < each * pes; i++) {
    value = next_hpcc(value);
    uint32_t index = value & mask;
    if (index % pes == (uint32_t)pe) table[index / pes] ^= value;
  }
  for (uint32_t i = 0; i < owned; i++) REQUIRE(table[i] == i * pes + pe);
  return seconds;
}

static const Kernel kernels[] = {
    {"store-32", store_int},
    {"store-64", store_long},
    {"load-32", load_int},
    {"load-64", load_long},
    {"fetch-add-32", fetch_add_int},
    {"fetch-add-64", fetch_add_long},
    {"put", put},
    {"get", get},
    {"histogram", histogram},
    {"random-access", random_access},
    {0},
};

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  shmem_init();
  pe = shmem_my_pe();
  pes = shmem_n_pes();
  REQUIRE(heap = shmem_align(4096, HEAP_BYTES));
  serve(argv[1], kernels);
  shmem_finalize();
  return 0;
}
