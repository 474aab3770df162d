// A libfabric.so.1 that stands before the real one, and makes its TCP provider as demanding as the providers that
// need hardware. It aborts at the first rule broken. PHYLLO_TEST_PROFILE picks whose rules hold.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(holds, rule) ((holds) ? (void)0 : (fprintf(stderr, "strict fabric: %s\n", rule), abort()))
#define REAL(name, version) ((__typeof__(&name))dlvsym(dlopen(REAL_LIBRARY, RTLD_NOW), #name, version))
// Gives an object a copy of its table of functions, and keeps the original in `saved`.
#define COPY(table, saved) (saved = *table, table = memcpy(malloc(sizeof saved), &saved, sizeof saved))

enum { MAX_MESSAGE = 100000, ADDRESSED = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY };

static const struct profile {
  const char *name;
  int mr_mode;
  size_t key_size;
  int narrow_atomics, waitable;
} profiles[] = {
    {"cxi", FI_MR_ENDPOINT | FI_MR_ALLOCATED | FI_MR_PROV_KEY, 4, 0, 1},
    {"efa", FI_MR_LOCAL | ADDRESSED, 8, 1, 0},
    {"opx", 0, 4, 1, 1},
}, *profile;

struct region {
  struct fid_mr outer, *inner;
  const char *start;
  size_t length;
  int bound, enabled;
};

static struct fi_ops_fabric fabric_ops;
static struct fi_ops_domain domain_ops;
static struct fi_ops_mr mr_ops;
static struct fi_ops_cq cq_ops;
static struct fi_ops endpoint_ops;
static struct fi_ops_msg msg_ops;
static struct fi_ops_rma rma_ops;
static struct fi_ops_atomic atomic_ops;
static int real_mr_mode;
static long bound_regions, operations, attempts;

// The provider owns all of a context until the completion, so this writes to all of it and looks again then.
static uintptr_t mark(const struct fi_context2 *context, int word) { return ~(uintptr_t)context + word; }

static ssize_t posted(struct fi_context2 *context, ssize_t code) {
  REQUIRE(context, "an operation has no context");
  REQUIRE((uintptr_t)context->internal[0] != mark(context, 0), "a context is in use twice");
  for (int word = 0; code == 0 && word < 8; word++) context->internal[word] = (void *)mark(context, word);
  operations += code == 0;
  return code;
}

// Refusing some attempts lets later operations overtake earlier ones.
#define POST(context, call) (++attempts % 5 == 0 ? -FI_EAGAIN : posted(context, call))

static ssize_t read_completions(struct fid_cq *cq, void *buffer, size_t most) {
  ssize_t count = cq_ops.read(cq, buffer, most);
  for (ssize_t index = 0; index < count; index++) {
    struct fi_cq_data_entry *entry = (struct fi_cq_data_entry *)buffer + index;
    if (entry->flags & FI_REMOTE_CQ_DATA) continue;
    struct fi_context2 *context = entry->op_context;
    for (int word = 0; word < 8; word++)
      REQUIRE((uintptr_t)context->internal[word] == mark(context, word), "a context changed in flight");
    memset(context, 0, sizeof *context);
  }
  return count;
}

static void *local(const void *start, size_t length, struct region *region) {
  REQUIRE(length <= MAX_MESSAGE, "an operation is longer than max_msg_size");
  REQUIRE(region || !(profile->mr_mode & FI_MR_LOCAL), "a local buffer has no descriptor");
  REQUIRE(!region || (region->enabled && region->start <= (char *)start &&
                      (char *)start + length <= region->start + region->length), "a descriptor is of other memory");
  return NULL;
}

static uint64_t remote(uint64_t key) {
  REQUIRE(key != FI_KEY_NOTAVAIL, "a key was read before its region was enabled");
  return key;
}

static ssize_t receive(struct fid_ep *ep, void *at, size_t n, void *desc, fi_addr_t peer, void *context) {
  return POST(context, msg_ops.recv(ep, at, n, local(at, n, desc), peer, context));
}

static ssize_t transmit(struct fid_ep *ep, const void *at, size_t n, void *desc, fi_addr_t peer, void *context) {
  return POST(context, msg_ops.send(ep, at, n, local(at, n, desc), peer, context));
}

static ssize_t get(struct fid_ep *ep, void *at, size_t n, void *desc, fi_addr_t peer, uint64_t address, uint64_t key,
                   void *context) {
  return POST(context, rma_ops.read(ep, at, n, local(at, n, desc), peer, address, remote(key), context));
}

static ssize_t put(struct fid_ep *ep, const struct fi_msg_rma *message, uint64_t flags) {
  REQUIRE(flags & (FI_DELIVERY_COMPLETE | FI_REMOTE_CQ_DATA), "nobody would learn when a write is visible");
  void *desc = local(message->msg_iov->iov_base, message->msg_iov->iov_len, message->desc[0]);
  struct fi_msg_rma inner = *message;
  inner.desc = &desc;
  remote(message->rma_iov->key);
  return POST(message->context, rma_ops.writemsg(ep, &inner, flags));
}

static int offered(enum fi_datatype type) { return profile->narrow_atomics || type > FI_UINT16; }

static int fetch_valid(struct fid_ep *ep, enum fi_datatype type, enum fi_op op, size_t *count) {
  return offered(type) ? atomic_ops.readwritevalid(ep, type, op, count) : -FI_EOPNOTSUPP;
}

static ssize_t fetch(struct fid_ep *ep, const void *at, size_t n, void *desc, void *result, void *result_desc,
                     fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op,
                     void *context) {
  REQUIRE(offered(type), "an atomic is of a type that the provider lacks");
  return POST(context, atomic_ops.readwrite(ep, at, n, local(at, 8, desc), result, local(result, 8, result_desc), peer,
                                            address, remote(key), type, op, context));
}

static ssize_t compare(struct fid_ep *ep, const void *at, size_t n, void *desc, const void *old, void *old_desc,
                       void *result, void *result_desc, fi_addr_t peer, uint64_t address, uint64_t key,
                       enum fi_datatype type, enum fi_op op, void *context) {
  REQUIRE(offered(type), "a type's atomics take two paths");
  return POST(context, atomic_ops.compwrite(ep, at, n, local(at, 8, desc), old, local(old, 8, old_desc), result,
                                            local(result, 8, result_desc), peer, address, remote(key), type, op,
                                            context));
}

static int close_region(struct fid *fid) {
  struct region *region = (struct region *)fid;
  bound_regions -= region->bound;
  // It is never freed, so that a later use is seen.
  region->enabled = 0;
  return fi_close(&region->inner->fid);
}

static int bind_region(struct fid *fid, struct fid *to, uint64_t flags) {
  REQUIRE(profile->mr_mode & FI_MR_ENDPOINT && to->fclass == FI_CLASS_EP && !flags, "a region is bound wrongly");
  bound_regions += ((struct region *)fid)->bound = 1;
  return 0;
}

static void enable(struct region *region) {
  region->enabled = 1;
  region->outer.mem_desc = region;
  region->outer.key = region->inner->key;
}

static int control_region(struct fid *fid, int command, void *argument) {
  REQUIRE(command == FI_ENABLE && !argument && ((struct region *)fid)->bound, "a region is enabled before it is bound");
  enable((struct region *)fid);
  return 0;
}

static int register_region(struct fid *domain, const void *start, size_t length, uint64_t access, uint64_t offset,
                           uint64_t key, uint64_t flags, struct fid_mr **out, void *context) {
  static struct fi_ops ops = {.size = sizeof ops, .close = close_region, .bind = bind_region, .control = control_region};
  static uint32_t next_key = 1000;
  if (profile->mr_mode & FI_MR_PROV_KEY) key = next_key++;
  REQUIRE(profile->key_size == 8 || key >> 8 * profile->key_size == 0, "a key is longer than mr_key_size");
  struct region *region = malloc(sizeof *region);
  *region = (struct region){.outer = {{FI_CLASS_MR, NULL, &ops}, NULL, FI_KEY_NOTAVAIL}, .start = start, .length = length};
  int code = mr_ops.reg(domain, start, length, access, offset, key, flags, &region->inner, context);
  if (code == 0 && !(profile->mr_mode & FI_MR_ENDPOINT)) enable(region);
  *out = &region->outer;
  return code;
}

static int close_endpoint(struct fid *fid) {
  REQUIRE(bound_regions == 0, "an endpoint is closed before its regions");
  fprintf(stderr, "strict fabric: checked %ld operations\n", operations);
  return endpoint_ops.close(fid);
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **out, void *context) {
  int code = domain_ops.endpoint(domain, info, out, context);
  if (code) return code;
  struct fid_ep *ep = *out;
  COPY(ep->fid.ops, endpoint_ops), COPY(ep->msg, msg_ops), COPY(ep->rma, rma_ops), COPY(ep->atomic, atomic_ops);
  ep->fid.ops->close = close_endpoint;
  // Any other call finds a null pointer.
  *ep->msg = (struct fi_ops_msg){.recv = receive, .send = transmit};
  *ep->rma = (struct fi_ops_rma){.read = get, .writemsg = put};
  *ep->atomic = (struct fi_ops_atomic){
      .readwrite = fetch, .compwrite = compare, .readwritevalid = fetch_valid, .compwritevalid = atomic_ops.compwritevalid};
  return 0;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **out, void *context) {
  if (attr->wait_obj != FI_WAIT_NONE && !profile->waitable) return -FI_ENOSYS;
  int code = domain_ops.cq_open(domain, attr, out, context);
  if (code == 0) COPY((*out)->ops, cq_ops), (*out)->ops->read = read_completions;
  return code;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **out, void *context) {
  info->domain_attr->mr_mode = real_mr_mode;
  int code = fabric_ops.domain(fabric, info, out, context);
  if (code) return code;
  COPY((*out)->ops, domain_ops), COPY((*out)->mr, mr_ops);
  (*out)->ops->endpoint = open_endpoint;
  (*out)->ops->cq_open = open_queue;
  (*out)->mr->reg = register_region;
  return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **out, void *context) {
  int code = REAL(fi_fabric, "FABRIC_1.1")(attr, out, context);
  if (code == 0) COPY((*out)->ops, fabric_ops), (*out)->ops->domain = open_domain;
  return code;
}

int fi_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags, const struct fi_info *hints,
               struct fi_info **out) {
  const char *name = getenv("PHYLLO_TEST_PROFILE");
  for (size_t index = 0; name && index < count_of(profiles); index++)
    if (strcmp(name, profiles[index].name) == 0) profile = &profiles[index];
  REQUIRE(profile, "PHYLLO_TEST_PROFILE names no profile");
  REQUIRE(hints->mode & FI_CONTEXT2, "FI_CONTEXT2 is not offered");
  REQUIRE(!(profile->mr_mode & ~hints->domain_attr->mr_mode), "a registration mode is not offered");
  REQUIRE(getenv("FI_OPX_UUID") && getenv("FI_PSM3_UUID"), "the job has no UUID");
  struct fi_info *inner = fi_dupinfo(hints);
  // Exactly this mode makes the TCP provider take virtual addresses.
  if (profile->mr_mode & FI_MR_VIRT_ADDR) inner->domain_attr->mr_mode = FI_MR_BASIC;
  int code = REAL(fi_getinfo, "FABRIC_1.3")(version, node, service, flags, inner, out);
  fi_freeinfo(inner);
  for (struct fi_info *info = code ? NULL : *out; info; info = info->next) {
    real_mr_mode = info->domain_attr->mr_mode;
    info->mode |= FI_CONTEXT2;
    info->domain_attr->mr_mode = profile->mr_mode;
    info->domain_attr->mr_key_size = profile->key_size;
    info->ep_attr->max_msg_size = MAX_MESSAGE;
  }
  return code;
}

struct fi_info *fi_dupinfo(const struct fi_info *info) { return REAL(fi_dupinfo, "FABRIC_1.3")(info); }
void fi_freeinfo(struct fi_info *info) { REAL(fi_freeinfo, "FABRIC_1.3")(info); }
uint32_t fi_version(void) { return REAL(fi_version, "FABRIC_1.0")(); }
const char *fi_strerror(int code) { return REAL(fi_strerror, "FABRIC_1.0")(code); }
