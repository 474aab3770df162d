/* The libfabric peer: two processes on tcp;ofi_rxm over loopback, both polling. The parent works on the child's
 * memory, one operation at a time, each complete at its target as Phyllo's are. */
#define _GNU_SOURCE
#include "peer.h"
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>

enum { HEAP_BYTES = 64 << 20, KEY = 1, NAME_BYTES = 128 };

/* Shared memory for the barrier and the endpoint addresses. The timed data never passes through it. */
static struct {
  atomic_long arrivals;
  char names[2][NAME_BYTES];
} *shared;

static int pe;
static void *heap;
static struct fid_ep *endpoint;
static struct fid_cq *queue;
static fi_addr_t other;

static int poll_once(void) {
  struct fi_cq_entry entry;
  ssize_t got = fi_cq_read(queue, &entry, 1);
  REQUIRE(got == 1 || got == -FI_EAGAIN);
  return got == 1;
}

/* A barrier that polls, so that the target serves the other process's operations while it waits. */
static void barrier(void) {
  static long barriers;
  atomic_fetch_add(&shared->arrivals, 1);
  for (barriers++; atomic_load(&shared->arrivals) < 2 * barriers;) poll_once();
}

#define TIMED_ON_PE_0(count, post)                                                                                     \
  barrier();                                                                                                           \
  double start = now();                                                                                                \
  for (long i = 0; pe == 0 && i < count; i++) {                                                                        \
    ssize_t status;                                                                                                    \
    while ((status = post) == -FI_EAGAIN) poll_once();                                                                 \
    REQUIRE(status == 0);                                                                                              \
    while (!poll_once()) {}                                                                                            \
  }                                                                                                                    \
  double seconds = (now() - start) / count;                                                                            \
  barrier()

static double put(size_t size, long count) {
  REQUIRE(size <= HEAP_BYTES);
  if (pe == 0) write_pattern(heap, size);
  else memset(heap, 0, size);
  struct iovec source = {heap, size};
  struct fi_rma_iov target = {0, size, KEY};
  struct fi_msg_rma message = {.msg_iov = &source, .iov_count = 1, .addr = other, .rma_iov = &target, .rma_iov_count = 1};
  TIMED_ON_PE_0(count, fi_writemsg(endpoint, &message, FI_COMPLETION | FI_DELIVERY_COMPLETE));
  REQUIRE(has_pattern(heap, size));
  return seconds;
}

static double get(size_t size, long count) {
  REQUIRE(size <= HEAP_BYTES);
  if (pe == 1) write_pattern(heap, size);
  else memset(heap, 0, size);
  TIMED_ON_PE_0(count, fi_read(endpoint, heap, size, NULL, other, 0, KEY, NULL));
  REQUIRE(has_pattern(heap, size));
  return seconds;
}

static double fetch_add(size_t size, long count) {
  int64_t one = 1, last = -1;
  memset(heap, 0, sizeof one);
  TIMED_ON_PE_0(count, fi_fetch_atomic(endpoint, &one, 1, NULL, &last, NULL, other, 0, KEY, FI_INT64, FI_SUM, NULL));
  REQUIRE(pe != 0 || last == count - 1);
  return seconds;
}

static void connect_pair(void) {
  struct fi_info *hints = fi_allocinfo(), *info;
  hints->caps = FI_RMA | FI_ATOMIC;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  hints->fabric_attr->prov_name = strdup("tcp;ofi_rxm");
  REQUIRE(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info) == 0);

  struct fid_fabric *fabric;
  struct fid_domain *domain;
  struct fid_av *addresses;
  struct fid_mr *region;
  REQUIRE(fi_fabric(info->fabric_attr, &fabric, NULL) == 0);
  REQUIRE(fi_domain(fabric, info, &domain, NULL) == 0);
  REQUIRE(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &queue, NULL) == 0);
  REQUIRE(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &addresses, NULL) == 0);
  REQUIRE(fi_endpoint(domain, info, &endpoint, NULL) == 0);
  REQUIRE(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV) == 0);
  REQUIRE(fi_ep_bind(endpoint, &addresses->fid, 0) == 0);
  REQUIRE(fi_enable(endpoint) == 0);
  heap = allocate(HEAP_BYTES);
  REQUIRE(fi_mr_reg(domain, heap, HEAP_BYTES, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &region, NULL) == 0);

  REQUIRE(fi_getname(&endpoint->fid, shared->names[pe], &(size_t){NAME_BYTES}) == 0);
  barrier();
  REQUIRE(fi_av_insert(addresses, shared->names[1 - pe], 1, &other, 0, NULL) == 1);
}

/* Binds each process to a core, as mpirun does: two pollers on one core take a time slice for each operation. */
static void bind_to_own_core(void) {
  cpu_set_t cpus;
  REQUIRE(sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) >= 2);
  for (int cpu = 0, seen = 0; cpu < CPU_SETSIZE; cpu++)
    if (CPU_ISSET(cpu, &cpus) && seen++ != pe) CPU_CLR(cpu, &cpus);
  REQUIRE(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
}

static void end_with_child(int signal) { _exit(1); }

static const Kernel kernels[] = {{"put", put}, {"get", get}, {"fetch-add-64", fetch_add}, {0}};

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  REQUIRE(shared != MAP_FAILED);
  /* If either process dies, the other must end too, or it would poll for ever. */
  signal(SIGCHLD, end_with_child);
  pid_t child = fork();
  REQUIRE(child >= 0);
  pe = child == 0;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  bind_to_own_core();
  connect_pair();
  serve(argv[1], kernels);
  if (pe == 1) pause();
  _exit(0);
}
