// A libfabric client that belongs to no job. It does one thing to an endpoint on loopback, waits briefly and exits.
//   stray-client PORT ACTION BYTES
#include <arpa/inet.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MUST(call) \
  if ((call) < 0) return fprintf(stderr, "%s failed\n", #call), 1

static struct fid_ep *ep;
static fi_addr_t peer;
static char buffer[4 << 20];

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

// Keys and signal numbers are small ones, as another program's would be.
static ssize_t post(const char *action, size_t bytes, uint64_t number) {
  if (!strcmp(action, "send")) return fi_send(ep, buffer, bytes, NULL, peer, NULL);
  if (!strcmp(action, "send-data")) return fi_senddata(ep, buffer, bytes, NULL, number, peer, NULL);
  if (!strcmp(action, "write")) return fi_write(ep, buffer, bytes, NULL, peer, 0, number, NULL);
  if (!strcmp(action, "write-data")) return fi_writedata(ep, buffer, bytes, NULL, number, peer, 0, number, NULL);
  if (!strcmp(action, "read")) return fi_read(ep, buffer, bytes, NULL, peer, 0, number, NULL);
  if (!strcmp(action, "atomic")) return fi_atomic(ep, buffer, 1, NULL, peer, 0, number, FI_UINT32, FI_SUM, NULL);
  return -FI_EINVAL;
}

int main(int count, char **words) {
  if (count != 4) return 2;
  struct fi_info *hints = fi_allocinfo(), *info;
  hints->caps = FI_MSG | FI_RMA | FI_ATOMIC;
  hints->ep_attr->type = FI_EP_RDM;
  hints->addr_format = FI_SOCKADDR_IN;
  hints->fabric_attr->prov_name = strdup("tcp;ofi_rxm");
  struct fid_fabric *fabric;
  struct fid_domain *domain;
  struct fid_av *av;
  struct fid_cq *cq;
  MUST(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
  MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
  MUST(fi_domain(fabric, info, &domain, NULL));
  MUST(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
  MUST(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT}, &cq, NULL));
  MUST(fi_endpoint(domain, info, &ep, NULL));
  MUST(fi_ep_bind(ep, &av->fid, 0));
  MUST(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
  MUST(fi_enable(ep));
  struct sockaddr_in address = {AF_INET, htons(atoi(words[1])), {htonl(INADDR_LOOPBACK)}};
  MUST(fi_av_insert(av, &address, 1, &peer, 0, NULL));

  memset(buffer, 1, sizeof buffer);
  // More than a PE has receive buffers, so that one which lost a buffer to each would be left with none.
  const int wanted = !strncmp(words[2], "send", 4) ? 40 : 1;
  int posted = 0;
  for (double end = now() + 10; now() < end; usleep(100)) {
    if (posted < wanted && post(words[2], atol(words[3]), posted + 1) == 0 && ++posted == wanted) end = now() + 0.3;
    struct fi_cq_entry entry;
    if (fi_cq_read(cq, &entry, 1) == -FI_EAVAIL) fi_cq_readerr(cq, &(struct fi_cq_err_entry){0}, 0);
  }
  _exit(posted == wanted ? 0 : 3);
}
