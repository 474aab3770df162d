/* The MPI peer. With no argument it only starts and ends, for the row that times an empty job. */
#include "peer.h"
#include <mpi.h>

#define WORLD MPI_COMM_WORLD
#define TIMED(count, step)                                                                                             \
  MPI_Barrier(WORLD);                                                                                                  \
  double start = now();                                                                                                \
  for (long i = 0; i < count; i++) step;                                                                               \
  double seconds = (now() - start) / count

static int pe, pes;

static double barrier(size_t size, long count) {
  TIMED(count, MPI_Barrier(WORLD));
  return seconds;
}

static double allreduce_scalar(size_t size, long count) {
  double one = 1, sum, total = 0;
  TIMED(count, (MPI_Allreduce(&one, &sum, 1, MPI_DOUBLE, MPI_SUM, WORLD), total += sum));
  REQUIRE(total == (double)count * pes);
  return seconds;
}

static void bounce(double *ball) {
  if (pe == 0) MPI_Send(ball, 1, MPI_DOUBLE, 1, 0, WORLD);
  if (pe <= 1) MPI_Recv(ball, 1, MPI_DOUBLE, 1 - pe, 0, WORLD, MPI_STATUS_IGNORE);
  if (pe == 1) ++*ball, MPI_Send(ball, 1, MPI_DOUBLE, 0, 0, WORLD);
}

static double round_trip(size_t size, long count) {
  double ball = 0;
  TIMED(count, bounce(&ball));
  REQUIRE(pe > 1 || ball == count);
  return seconds;
}

enum { WINDOW = 64, MAX_WORDS = 4 };

/* Sends a window of messages to the next rank while it receives as many; returns the sum of their first words. */
static double exchange_window(int words) {
  static double outgoing[WINDOW][MAX_WORDS], incoming[WINDOW][MAX_WORDS];
  MPI_Request requests[2 * WINDOW];
  for (int i = 0; i < WINDOW; i++) MPI_Irecv(incoming[i], words, MPI_DOUBLE, (pe + pes - 1) % pes, 0, WORLD, &requests[i]);
  for (int i = 0; i < WINDOW; i++) {
    outgoing[i][0] = i;
    MPI_Isend(outgoing[i], words, MPI_DOUBLE, (pe + 1) % pes, 0, WORLD, &requests[WINDOW + i]);
  }
  MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
  double sum = 0;
  for (int i = 0; i < WINDOW; i++) sum += incoming[i][0], incoming[i][0] = 0;
  return sum;
}

static double message_rate(int words, long count) {
  double sum = 0;
  long windows = (count + WINDOW - 1) / WINDOW;
  TIMED(windows, sum += exchange_window(words));
  REQUIRE(sum == (double)windows * WINDOW * (WINDOW - 1) / 2);
  return seconds / WINDOW;
}

static double send_numbers(size_t size, long count) { return message_rate(2, count); }
static double send_struct(size_t size, long count) { return message_rate(MAX_WORDS, count); }

/* The collectives work on a vector of one block for each rank. Reductions are in place, as Phyllo's are. */
static float *input, *output;
static int block, length;

static void prepare_vectors(size_t size) {
  block = size / sizeof(float) / pes > 0 ? size / sizeof(float) / pes : 1;
  if (length != block * pes) {
    length = block * pes;
    free(input), free(output);
    input = allocate(length * sizeof(float)), output = allocate(length * sizeof(float));
  }
  for (int i = 0; i < length; i++) input[i] = (i & 1023) + pe;
}

static float sum_over(int ranks, int i) { return ranks * (i & 1023) + ranks * (ranks - 1) / 2; }

/* Repeated in-place sums overflow, so this checks a further call on fresh input. */
#define COLLECTIVE(name, call, checked_length, element_is_right)                                                       \
  static double name(size_t size, long count) {                                                                        \
    prepare_vectors(size);                                                                                             \
    TIMED(count, call);                                                                                                \
    prepare_vectors(size);                                                                                             \
    call;                                                                                                              \
    for (int i = 0; i < (checked_length); i++) REQUIRE(element_is_right);                                              \
    return seconds;                                                                                                    \
  }

COLLECTIVE(allreduce, MPI_Allreduce(MPI_IN_PLACE, input, length, MPI_FLOAT, MPI_SUM, WORLD),
           length, input[i] == sum_over(pes, i))
COLLECTIVE(reduce, MPI_Reduce(pe == 0 ? MPI_IN_PLACE : input, input, length, MPI_FLOAT, MPI_SUM, 0, WORLD),
           pe == 0 ? length : 0, input[i] == sum_over(pes, i))
COLLECTIVE(scan, MPI_Scan(MPI_IN_PLACE, input, length, MPI_FLOAT, MPI_SUM, WORLD),
           length, input[i] == sum_over(pe + 1, i))
COLLECTIVE(broadcast, MPI_Bcast(input, length, MPI_FLOAT, 0, WORLD),
           length, input[i] == (i & 1023))
COLLECTIVE(reduce_scatter, MPI_Reduce_scatter_block(input, output, block, MPI_FLOAT, MPI_SUM, WORLD),
           block, output[i] == sum_over(pes, pe * block + i))
COLLECTIVE(allgather, MPI_Allgather(input, block, MPI_FLOAT, output, block, MPI_FLOAT, WORLD),
           length, output[i] == (i % block & 1023) + i / block)
COLLECTIVE(gather, MPI_Gather(input, block, MPI_FLOAT, output, block, MPI_FLOAT, 0, WORLD),
           pe == 0 ? length : 0, output[i] == (i % block & 1023) + i / block)
COLLECTIVE(scatter, MPI_Scatter(input, block, MPI_FLOAT, output, block, MPI_FLOAT, 0, WORLD),
           block, output[i] == ((pe * block + i) & 1023))
COLLECTIVE(alltoall, MPI_Alltoall(input, block, MPI_FLOAT, output, block, MPI_FLOAT, WORLD),
           length, output[i] == ((pe * block + i % block) & 1023) + i / block)

static const Kernel kernels[] = {
    {"barrier", barrier},
    {"allreduce-scalar", allreduce_scalar},
    {"round-trip", round_trip},
    {"send-numbers", send_numbers},
    {"send-struct", send_struct},
    {"allreduce", allreduce},
    {"reduce", reduce},
    {"scan", scan},
    {"broadcast", broadcast},
    {"reduce-scatter", reduce_scatter},
    {"allgather", allgather},
    {"gather", gather},
    {"scatter", scatter},
    {"alltoall", alltoall},
    {0},
};

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &pe);
  MPI_Comm_size(WORLD, &pes);
  if (argc > 1) serve(argv[1], kernels);
  return MPI_Finalize();
}
