/* What the C peers share. Each process of a job connects to the driver's socket and sleeps there, so an idle peer
 * takes no CPU from the side that is being timed. A command is "KERNEL SIZE COUNT"; every process answers with the
 * seconds that it took for each operation. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define REQUIRE(condition)                                                                                             \
  do {                                                                                                                 \
    if (!(condition)) {                                                                                                \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);                                          \
      _exit(1);                                                                                                        \
    }                                                                                                                  \
  } while (0)

typedef struct {
  const char *name;
  /* Runs `count` iterations, checks the result, and returns the seconds for each operation. */
  double (*run)(size_t size, long count);
} Kernel;

static inline double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

/* Allocates page-aligned memory and touches it, so that no page fault is timed. */
static inline void *allocate(size_t bytes) {
  void *memory;
  REQUIRE(posix_memalign(&memory, 4096, bytes) == 0);
  return memset(memory, 1, bytes);
}

static inline void write_pattern(uint8_t *bytes, size_t size) {
  for (size_t i = 0; i < size; i++) bytes[i] = 1 + i % 251;
}

static inline int has_pattern(const uint8_t *bytes, size_t size) {
  for (size_t i = 0; i < size; i++)
    if (bytes[i] != 1 + i % 251) return 0;
  return 1;
}

/* Answers the driver's commands until it disconnects. `kernels` ends with a null name. */
static inline void serve(const char *socket_path, const Kernel *kernels) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  REQUIRE(strlen(socket_path) < sizeof address.sun_path);
  strcpy(address.sun_path, socket_path);
  int driver = socket(AF_UNIX, SOCK_STREAM, 0);
  REQUIRE(connect(driver, (struct sockaddr *)&address, sizeof address) == 0);
  FILE *commands = fdopen(driver, "r");
  char name[64];
  size_t size;
  long count;
  while (fscanf(commands, "%63s %zu %ld", name, &size, &count) == 3) {
    const Kernel *kernel = kernels;
    while (kernel->name && strcmp(kernel->name, name) != 0) kernel++;
    REQUIRE(kernel->name);
    dprintf(driver, "%.6e\n", kernel->run(size, count));
  }
}
