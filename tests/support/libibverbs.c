/* A stand-in for libibverbs, with just what ib_write_bw and ib_write_lat call. Load it with LD_PRELOAD.
 *
 * Each file $RACKPULSE_ROOT/verbs/ADAPTER is an adapter with one active port, and holds the Mb/s that it
 * carries. No data moves. The two ends learn each other's rate from the number of the queue pair, which
 * perftest exchanges over its own TCP connection. At a rate of 0, writes fail as on a broken link.
 *
 * Every write is reported, so ib_write_bw needs sizes above 8 KiB: below, it expects one in a hundred.
 *
 * Define LATENCY_NS, and SECOND_US: how long a second of perftest's pauses and durations lasts. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr

#define NEW(type, ...) memcpy(malloc(sizeof(type)), &(type){__VA_ARGS__}, sizeof(type))
enum { MOST_ADAPTERS = 16, MOST_WRITES = 1 << 16, QUEUE_BYTES = 64 << 10, FIRST_QUEUE_PAIR = 2 };

static int word_count;
static unsigned own_mbps, path_mbps;
static struct ibv_mr memory;
static uint64_t write_ids[MOST_WRITES], posted, completed;
static double started_ns, write_ns;

__attribute__((constructor)) static void count_words(int argc) { word_count = argc; }

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

/* perftest divides by the cycles that have passed, so shorter seconds leave its results as they are. */
unsigned sleep(unsigned seconds) { return usleep(seconds * SECOND_US), 0; }

unsigned alarm(unsigned seconds) {
    long us = (long)seconds * SECOND_US;
    return setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {us / 1000000, us % 1000000}}, NULL);
}

static void mask_alarm(int how) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGALRM);
    sigprocmask(how, &set, NULL);
}

static int is_latency_test(void) { return !strcmp(program_invocation_short_name, "ib_write_lat"); }

/* ib_write_lat spins until the peer's count of writes shows in the second half of its memory. We write that
 * count ourselves: two spinning programs that share a CPU would take a time slice for each exchange. */
static void answer(void) {
    int is_client = optind < word_count; /* It names the server, which writes first. */
    memset((char *)memory.addr + memory.length / 2, posted + is_client, memory.length / 2);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *write, struct ibv_send_wr **refused) {
    double posted_ns = now_ns();
    if (!posted) {
        started_ns = posted_ns;
        write_ns = path_mbps && !is_latency_test() ? write->sg_list->length * 8e3 / path_mbps : 0;
        mask_alarm(SIG_BLOCK);
    }
    write_ids[posted++ % MOST_WRITES] = write->wr_id;
    if (is_latency_test()) {
        answer();
        while (now_ns() < posted_ns + 2 * LATENCY_NS) {}
    }
    return 0;
}

/* The link never idles, and the alarm that ends a test comes through only when all that is due was reported.
 * So a program that had to wait for a CPU still measures the link's rate. */
static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *done) {
    enum ibv_wc_status status = path_mbps ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR;
    int count = 0;
    while (count < most && completed < posted && started_ns + (completed + 1) * write_ns <= now_ns())
        done[count++] = (struct ibv_wc){.wr_id = write_ids[completed++ % MOST_WRITES], .status = status};
    if (!count) {
        mask_alarm(SIG_UNBLOCK);
        mask_alarm(SIG_BLOCK);
        usleep(1000);
    }
    return count;
}

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device *devices[MOST_ADAPTERS + 1];
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/verbs", getenv("RACKPULSE_ROOT"));
    DIR *folder = opendir(path);
    *count = 0;
    for (struct dirent *file; folder && *count < MOST_ADAPTERS && (file = readdir(folder));)
        if (file->d_name[0] != '.') {
            struct ibv_device *device = devices[(*count)++] = calloc(1, sizeof *device);
            strncpy(device->name, file->d_name, sizeof device->name - 1);
        }
    return devices;
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/verbs/%s", getenv("RACKPULSE_ROOT"), device->name);
    FILE *file = fopen(path, "r");
    if (!file || fscanf(file, "%u", &own_mbps) != 1) return NULL;
    return NEW(struct ibv_context, .device = device, .ops = {.post_send = post_send, .poll_cq = poll_cq});
}

/* Of a model that perftest does not know, so it posts with ibv_post_send. */
int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device) {
    *device = (struct ibv_device_attr){.phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t number, struct _compat_ibv_port_attr *old) {
    struct ibv_port_attr *port = (struct ibv_port_attr *)old;
    port->state = IBV_PORT_ACTIVE;
    port->active_mtu = IBV_MTU_4096;
    port->link_layer = IBV_LINK_LAYER_INFINIBAND;
    return number == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid) {
    *gid = (union ibv_gid){.raw = {0xfe, 0x80}};
    return 0;
}

/* The kernel counts registered memory, and the queues, against the limit on locked memory. */
struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access) {
    struct rlimit limit;
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if (length + QUEUE_BYTES > limit.rlim_cur) return errno = ENOMEM, NULL;
    memory = (struct ibv_mr){.context = pd->context, .pd = pd, .addr = address, .length = length};
    return &memory;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
                                unsigned access) {
    return ibv_reg_mr(pd, address, length, access);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) { return NEW(struct ibv_pd, .context = context); }

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *owner,
                             struct ibv_comp_channel *channel, int vector) {
    return NEW(struct ibv_cq, .context = context);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wishes) {
    return NEW(struct ibv_qp, .context = pd->context, .qp_num = FIRST_QUEUE_PAIR + own_mbps);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *changes, int mask) {
    if (mask & IBV_QP_DEST_QPN) {
        path_mbps = MIN(own_mbps, changes->dest_qp_num - FIRST_QUEUE_PAIR);
        if (is_latency_test()) answer();
    }
    return 0;
}

const char *ibv_get_device_name(struct ibv_device *device) { return device->name; }
void ibv_free_device_list(struct ibv_device **devices) {}
int ibv_destroy_qp(struct ibv_qp *qp) { return 0; }
int ibv_destroy_cq(struct ibv_cq *cq) { return 0; }
int ibv_dereg_mr(struct ibv_mr *mr) { return 0; }
int ibv_dealloc_pd(struct ibv_pd *pd) { return 0; }
int ibv_close_device(struct ibv_context *context) { return 0; }
