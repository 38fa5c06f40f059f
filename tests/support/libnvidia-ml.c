/* A stand-in for libnvidia-ml.so.1, so that the real binding runs without a GPU.
 *
 * Each answer is a file under $STAND_IN_NVML: `<name>` for the driver, `<index>.<name>` for a card, and
 * `<index>.mig<n>_<name>` for a MIG device. It holds a text or numbers, "error N", "hang" (until the file
 * changes) or "crash". A missing file means "not supported". The answer `all`, of the driver or of a card,
 * comes before its others. With -DOLD_DRIVER the library lacks the calls that drivers before 510 lack.
 */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_SUPPORTED,
    NOT_FOUND = 6, INSUFFICIENT_SIZE, TIMEOUT = 10, VERSION_MISMATCH = 25,
};
enum { MAX_CARDS = 64, MAX_MIG_DEVICES = 7, MAX_LINKS = 18, MAX_NUMBERS = 96, TEXT = 1024 };
typedef unsigned long long u64;
typedef struct { int index, is_watched; char prefix[32]; } device_t, *card_t;

#define FORMAT(...) ({ snprintf(scratch, TEXT, __VA_ARGS__); scratch; })
#define TRY(call) do { int status = (call); if (status) return status; } while (0)
#define REQUIRE(condition, status) do { if (!(condition)) return status; } while (0)
#define REQUIRE_VERSION(given, number) \
    REQUIRE((given)->version == (number << 24 | sizeof *(given)), VERSION_MISMATCH)

static __thread char scratch[TEXT];
static device_t driver, devices[MAX_CARDS][1 + MAX_MIG_DEVICES];
static unsigned is_started, card_count;

/* Answers */

static int read_answer(const char *prefix, const char *name, char text[TEXT], int if_missing) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s%s", getenv("STAND_IN_NVML"), prefix, name);
    for (;; usleep(10000)) {
        FILE *file = fopen(path, "r");
        REQUIRE(file, if_missing);
        if (!fgets(text, TEXT, file)) text[0] = 0;
        fclose(file);
        if (!strcmp(text, "crash")) _exit(139);
        if (strcmp(text, "hang")) return strncmp(text, "error ", 6) ? SUCCESS : atoi(text + 6);
    }
}

static int answer(card_t card, const char *name, char text[TEXT]) {
    if (!card) _exit(139); /* So does the real one. */
    REQUIRE(is_started, UNINITIALIZED);
    TRY(read_answer("", "all", text, SUCCESS));
    if (card != &driver) TRY(read_answer(devices[card->index]->prefix, "all", text, SUCCESS));
    return read_answer(card->prefix, name, text, NOT_SUPPORTED);
}

static int string(card_t card, const char *name, char *out, unsigned size) {
    char text[TEXT];
    TRY(answer(card, name, text));
    REQUIRE(strlen(text) < size, INSUFFICIENT_SIZE);
    strcpy(out, text);
    return SUCCESS;
}

/* Those that the answer leaves out are 0. */
static int wides(card_t card, const char *name, u64 *values, int count) {
    char text[TEXT], *rest = text;
    TRY(answer(card, name, text));
    for (int i = 0; i < count; i++) values[i] = strtoull(rest, &rest, 0);
    return SUCCESS;
}

static int wide(card_t card, const char *name, u64 *value) { return wides(card, name, value, 1); }

static int narrow(card_t card, const char *name, unsigned *value) {
    u64 whole;
    TRY(wide(card, name, &whole));
    *value = whole;
    return SUCCESS;
}

#define STRING(call, name) \
    int nvmlDeviceGet##call(card_t card, char *out, unsigned size) { return string(card, name, out, size); }
#define NARROW(call, name) \
    int nvmlDeviceGet##call(card_t card, unsigned *out) { return narrow(card, name, out); }
#define WIDE(call, name) int nvmlDeviceGet##call(card_t card, u64 *out) { return wide(card, name, out); }
/* The name is an expression of `which`. */
#define CHOICE(call, name) \
    int nvmlDeviceGet##call(card_t card, unsigned which, unsigned *out) { return narrow(card, name, out); }

/* The driver, which counts its cards only as it starts */

int nvmlInitWithFlags(unsigned flags) {
    TRY(read_answer("", "init", scratch, NOT_SUPPORTED));
    for (int index = 0; index < MAX_CARDS; index++)
        for (int slot = 0; slot <= MAX_MIG_DEVICES; slot++) {
            devices[index][slot].index = index;
            sprintf(devices[index][slot].prefix, slot ? "%d.mig%d_" : "%d.", index, slot - 1);
        }
    is_started = 1;
    return narrow(&driver, "count", &card_count);
}

const char *nvmlErrorString(int status) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return string(&driver, "driver", out, size); }
int nvmlSystemGetCudaDriverVersion(unsigned *out) { return narrow(&driver, "cuda", out); }

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = card_count;
    return is_started ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, card_t *card) {
    REQUIRE(index < card_count, INVALID_ARGUMENT);
    TRY(wide(devices[index], "handle", &(u64){0}));
    *card = devices[index];
    return SUCCESS;
}

/* Identity */

typedef struct { char legacy_address[16]; unsigned numbers[5]; char address[32]; } pci_t;

STRING(UUID, "uuid")
STRING(Name, "name")
STRING(Serial, "serial")
STRING(VbiosVersion, "vbios")
int nvmlDeviceGetPciInfo_v3(card_t card, pci_t *pci) { return string(card, "pci", pci->address, 32); }

int nvmlDeviceGetCudaComputeCapability(card_t card, int *major, int *minor) {
    char text[TEXT];
    TRY(answer(card, "capability", text));
    sscanf(text, "%d.%d", major, minor);
    return SUCCESS;
}

int nvmlDeviceGetMemoryAffinity(card_t card, unsigned size, u64 *nodes, unsigned scope) {
    return wides(card, scope == 0 ? "numa_mask" : "other", nodes, size);
}

/* Readings */

NARROW(PowerUsage, "power")
NARROW(EnforcedPowerLimit, "limit")
WIDE(TotalEnergyConsumption, "energy")
WIDE(CurrentClocksThrottleReasons, "reasons")
NARROW(PcieReplayCounter, "replays")
NARROW(CurrPcieLinkGeneration, "pcie_gen")
NARROW(MaxPcieLinkGeneration, "pcie_gen_top")
NARROW(CurrPcieLinkWidth, "pcie_width")
NARROW(MaxPcieLinkWidth, "pcie_width_top")
CHOICE(ClockInfo, which == 1 ? "sm_clock" : which == 2 ? "mem_clock" : "other")
CHOICE(MaxClockInfo, which == 1 ? "sm_clock_top" : "other")
CHOICE(Temperature, which == 0 ? "temp" : "other")
CHOICE(TemperatureThreshold, which == 1 ? "slowdown_temp" : "other")

int nvmlDeviceGetUtilizationRates(card_t card, unsigned rates[2]) {
    narrow(card, "mem_busy", &rates[1]);
    return narrow(card, "busy", &rates[0]);
}

int nvmlDeviceGetTotalEccErrors(card_t card, int uncorrected, int lifetime, u64 *count) {
    char *name = FORMAT("ecc_%scorrected%s", uncorrected ? "un" : "", lifetime ? "_lifetime" : "");
    return wide(card, name, count);
}

int nvmlDeviceGetRemappedRows(card_t card, int *corrected, int *uncorrected, int *pending, int *failed) {
    u64 rows[4];
    TRY(wides(card, "remapped", rows, 4));
    *corrected = rows[0], *uncorrected = rows[1], *pending = rows[2], *failed = rows[3];
    return SUCCESS;
}

typedef struct { u64 total, free, used; } memory_t;

int nvmlDeviceGetMemoryInfo(card_t card, memory_t *memory) {
    u64 reserved = 0;
    wide(card, "reserved", &reserved);
    TRY(wide(card, "used", &memory->used));
    memory->used += reserved;
    return wide(card, "total", &memory->total);
}

/* Fields. Their answers are `field<id>`, or `field<id>_<link>` for those of a link. */

typedef struct { unsigned id, scope; long timestamp, latency; int type, status; u64 value; } field_t;

static int field_value(card_t card, unsigned id, unsigned scope, u64 *value) {
    int is_traffic = id == 138 || id == 139;
    if (is_traffic && scope == ~0u) {
        int status = NOT_SUPPORTED;
        u64 part;
        for (int link = 0; link < MAX_LINKS; link++)
            if (!field_value(card, id, link, &part)) *value += part, status = SUCCESS;
        return status;
    }
    if (is_traffic || (id >= 161 && id <= 163) || (id >= 201 && id <= 222))
        return scope < MAX_LINKS ? wide(card, FORMAT("field%u_%u", id, scope), value) : INVALID_ARGUMENT;
    return scope ? INVALID_ARGUMENT : wide(card, id == 82 ? "mem_temp" : FORMAT("field%u", id), value);
}

int nvmlDeviceGetFieldValues(card_t card, int count, field_t *fields) {
    REQUIRE(count > 0, INVALID_ARGUMENT);
    for (field_t *field = fields; field < fields + count; field++) {
        unsigned id = field->id;
        field->value = 0;
        field->status = field_value(card, id, field->scope, &field->value);
        field->type = (id >= 29 && id <= 31) || id == 82 || id == 91 || id == 186 || id == 230 ? 1 : 3;
        if (field->type == 1) field->value |= 0xdead00000000; /* uiVal is only the union's lower half. */
    }
    return SUCCESS;
}

/* Processes. The answer has three numbers for each: pid, bytes and GPU instance, with -1 for none. */

typedef struct { unsigned pid; u64 bytes; unsigned gpu_instance, compute_instance; } process_t;

static int processes(card_t card, const char *name, int *count, process_t *list) {
    u64 numbers[MAX_NUMBERS];
    int room = *count;
    TRY(wides(card, name, numbers, MAX_NUMBERS));
    *count = 0;
    for (u64 *one = numbers; one < numbers + MAX_NUMBERS && *one; one += 3)
        if (++*count <= room) *list++ = (process_t){one[0], one[1], one[2], one[2] == ~0ull ? ~0u : 0};
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

#define PROCESSES(call, name) \
    int nvmlDeviceGet##call(card_t card, int *n, process_t *out) { return processes(card, name, n, out); }

PROCESSES(ComputeRunningProcesses_v2, "compute")
PROCESSES(GraphicsRunningProcesses_v2, "graphics")

/* MIG */

NARROW(GpuInstanceId, "instance")
NARROW(Attributes_v2, "sms") /* The first member of its struct. */

int nvmlDeviceGetMigMode(card_t card, unsigned *current, unsigned *pending) {
    *pending = 1;
    return narrow(card, "mig", current);
}

int nvmlDeviceGetMaxMigDeviceCount(card_t card, unsigned *count) {
    *count = MAX_MIG_DEVICES;
    return narrow(card, "mig", &(unsigned){0});
}

int nvmlDeviceGetMigDeviceHandleByIndex(card_t card, unsigned index, card_t *device) {
    REQUIRE(index < MAX_MIG_DEVICES, INVALID_ARGUMENT);
    int status = wide(card + 1 + index, "instance", &(u64){0});
    if (!status) *device = card + 1 + index;
    return status == NOT_SUPPORTED ? NOT_FOUND : status;
}

/* Topology. `link<n>` is "down", "switch" or the far card's PCI address.
 * `p2p<m>` and `ancestor<m>` are about the way to card m. */

static int far_end(card_t card, unsigned link, char text[TEXT]) {
    return link < MAX_LINKS ? answer(card, FORMAT("link%u", link), text) : INVALID_ARGUMENT;
}

int nvmlDeviceGetNvLinkState(card_t card, unsigned link, unsigned *is_active) {
    char text[TEXT];
    TRY(far_end(card, link, text));
    *is_active = strcmp(text, "down") != 0;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(card_t card, unsigned link, unsigned *type) {
    char text[TEXT];
    TRY(far_end(card, link, text));
    REQUIRE(strcmp(text, "down"), NOT_SUPPORTED);
    *type = strcmp(text, "switch") ? 0 : 2;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(card_t card, unsigned link, pci_t *pci) {
    char text[TEXT];
    TRY(far_end(card, link, text));
    REQUIRE(strchr(text, ':'), NOT_SUPPORTED);
    strcpy(pci->address, text);
    return SUCCESS;
}

int nvmlDeviceGetP2PStatus(card_t card, card_t other, int capability, unsigned *status) {
    return narrow(card, capability == 2 ? FORMAT("p2p%d", other->index) : "other", status);
}

int nvmlDeviceGetTopologyCommonAncestor(card_t card, card_t other, unsigned *level) {
    return narrow(card, FORMAT("ancestor%d", other->index), level);
}

/* Events. A file in `xids` holds a card's index and a code, and is announced once that card is watched.
 * They have a folder of their own so that waiting, which costs the real driver nothing, lists no answers. */

typedef struct { card_t card; u64 type, data; unsigned gpu_instance, compute_instance; } event_t;

int nvmlEventSetCreate(void **set) {
    *set = &driver;
    return is_started ? SUCCESS : UNINITIALIZED;
}

int nvmlDeviceRegisterEvents(card_t card, u64 types, void *set) {
    REQUIRE(set == &driver, INVALID_ARGUMENT);
    TRY(wide(card, "events", &(u64){0}));
    card->is_watched = types & 8;
    return SUCCESS;
}

static int take_xid(event_t *event) {
    glob_t files = {0};
    unsigned index, code, is_taken = 0;
    glob(FORMAT("%s/xids/*", getenv("STAND_IN_NVML")), 0, NULL, &files);
    for (size_t i = 0; i < files.gl_pathc && !is_taken; i++) {
        char text[TEXT] = "";
        read_answer("xids/", strrchr(files.gl_pathv[i], '/') + 1, text, SUCCESS);
        is_taken = sscanf(text, "%u %u", &index, &code) == 2 && devices[index]->is_watched;
        if (is_taken) unlink(files.gl_pathv[i]);
    }
    globfree(&files);
    if (is_taken) *event = (event_t){devices[index], 8, code, ~0u, ~0u};
    return is_taken;
}

int nvmlEventSetWait_v2(void *set, event_t *event, unsigned timeout_ms) {
    REQUIRE(set == &driver, INVALID_ARGUMENT);
    for (unsigned waited_ms = 0; !take_xid(event); waited_ms += 50, usleep(50000))
        REQUIRE(waited_ms < timeout_ms, TIMEOUT);
    return SUCCESS;
}

#ifndef OLD_DRIVER

int nvmlDeviceGetGspFirmwareVersion(card_t card, char *out) { return string(card, "firmware", out, 64); }
WIDE(CurrentClocksEventReasons, "reasons")
PROCESSES(ComputeRunningProcesses_v3, "compute")
PROCESSES(GraphicsRunningProcesses_v3, "graphics")

typedef struct { unsigned version; u64 total, reserved, free, used; } memory_v2_t;

int nvmlDeviceGetMemoryInfo_v2(card_t card, memory_v2_t *memory) {
    REQUIRE_VERSION(memory, 2);
    wide(card, "reserved", &memory->reserved);
    TRY(wide(card, "used", &memory->used));
    return wide(card, "total", &memory->total);
}

typedef struct { unsigned version, sensor, degrees; } temperature_t;

int nvmlDeviceGetTemperatureV(card_t card, temperature_t *temperature) {
    REQUIRE_VERSION(temperature, 1);
    return nvmlDeviceGetTemperature(card, temperature->sensor, &temperature->degrees);
}

typedef struct { unsigned version, degrees; } margin_t;

int nvmlDeviceGetMarginTemperature(card_t card, margin_t *margin) {
    REQUIRE_VERSION(margin, 1);
    return narrow(card, "margin", &margin->degrees);
}

/* The NVLink domain. `fabric` holds state, status and clique, and then the cluster UUID's bytes. */

typedef struct { unsigned char cluster[16]; unsigned status, clique; unsigned char state; } fabric_t;

int nvmlDeviceGetGpuFabricInfo(card_t card, fabric_t *fabric) {
    u64 numbers[3 + 16];
    TRY(wides(card, "fabric", numbers, 3 + 16));
    fabric->state = numbers[0], fabric->status = numbers[1], fabric->clique = numbers[2];
    for (int i = 0; i < 16; i++) fabric->cluster[i] = numbers[3 + i];
    return SUCCESS;
}

typedef struct { unsigned version; fabric_t fabric; unsigned health; } fabric_v2_t;

int nvmlDeviceGetGpuFabricInfoV(card_t card, fabric_v2_t *info) {
    REQUIRE_VERSION(info, 2);
    TRY(narrow(card, "fabric_health", &info->health));
    return nvmlDeviceGetGpuFabricInfo(card, &info->fabric);
}

/* Performance monitors. A metric is `gpm<id>` of the card, or `gpm<id>_<GPU instance>`.
 * The file `gpm_buffers` has a "+" for each buffer that was allocated, and a "-" for each that was freed. */

typedef struct { card_t card; int gpu_instance, is_freed; double taken_s; } sample_t;
typedef struct { unsigned id, status; double value; char *words[3]; } metric_t;
typedef struct { unsigned version, count; sample_t *first, *second; metric_t metrics[]; } metrics_t;

static int tally(char sign) {
    FILE *file = fopen(FORMAT("%s/gpm_buffers", getenv("STAND_IN_NVML")), "a");
    fputc(sign, file);
    return fclose(file);
}

static sample_t *live(sample_t *sample) {
    if (!sample || sample->is_freed) _exit(139);
    return sample;
}

int nvmlGpmSampleAlloc(sample_t **sample) { return *sample = calloc(1, sizeof **sample), tally('+'); }
int nvmlGpmSampleFree(sample_t *sample) { return live(sample)->is_freed = 1, tally('-'); }

typedef struct { unsigned version, is_supported; } support_t;

int nvmlGpmQueryDeviceSupport(card_t card, support_t *support) {
    REQUIRE(support->version == 1, INVALID_ARGUMENT);
    return narrow(card, "gpm", &support->is_supported);
}

int nvmlGpmMigSampleGet(card_t card, int gpu_instance, sample_t *sample) {
    struct timespec now;
    unsigned is_supported;
    TRY(narrow(card, "gpm", &is_supported));
    REQUIRE(is_supported, NOT_SUPPORTED);
    clock_gettime(CLOCK_MONOTONIC, &now);
    *live(sample) = (sample_t){card, gpu_instance, 0, now.tv_sec + now.tv_nsec / 1e9};
    return SUCCESS;
}

int nvmlGpmSampleGet(card_t card, sample_t *sample) { return nvmlGpmMigSampleGet(card, -1, sample); }

int nvmlGpmMetricsGet(metrics_t *request) {
    sample_t *first = live(request->first), *second = live(request->second);
    REQUIRE(request->version == 1 && first->card && first->card == second->card, INVALID_ARGUMENT);
    REQUIRE(first->gpu_instance == second->gpu_instance, INVALID_ARGUMENT);
    REQUIRE(second->taken_s - first->taken_s > 0.1, INVALID_ARGUMENT);
    for (metric_t *metric = request->metrics; metric < request->metrics + request->count; metric++) {
        char text[TEXT];
        char *name = FORMAT(first->gpu_instance < 0 ? "gpm%u" : "gpm%u_%d", metric->id, first->gpu_instance);
        metric->status = answer(first->card, name, text);
        metric->value = metric->status ? 0 : atof(text);
    }
    return SUCCESS;
}

#endif
