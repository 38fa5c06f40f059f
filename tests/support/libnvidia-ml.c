/* A stand-in for libnvidia-ml.so.1, so that the real binding runs without a GPU.
 *
 * Each answer is a file under $STAND_IN_NVML: `init`, `count`, and `<index>.<name>` for a card. It holds a
 * value, "error N", "hang" (until the file changes) or "crash". A missing file means "not supported".
 * With -DOLD_DRIVER the library lacks the calls that drivers before 510 lack.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, VERSION_MISMATCH = 25 };
typedef unsigned long long u64;
typedef struct { int index; } *card_t;

static int answer(card_t card, const char *name, char text[96]) {
    char path[4096];
    if (card) snprintf(path, sizeof path, "%s/%d.%s", getenv("STAND_IN_NVML"), card->index, name);
    else snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_NVML"), name);
    for (;;) {
        FILE *file = fopen(path, "r");
        if (!file) return NOT_SUPPORTED;
        if (!fgets(text, 96, file)) text[0] = 0;
        fclose(file);
        if (!strcmp(text, "crash")) _exit(139);
        if (strcmp(text, "hang")) break;
        usleep(10000);
    }
    return strncmp(text, "error ", 6) ? SUCCESS : atoi(text + 6);
}

static int wide(card_t card, const char *name, u64 *value) {
    char text[96];
    int status = answer(card, name, text);
    *value = status ? 0 : strtoull(text, NULL, 0);
    return status;
}

static int narrow(card_t card, const char *name, unsigned *value) {
    u64 whole;
    int status = wide(card, name, &whole);
    *value = (unsigned)whole;
    return status;
}

int nvmlInitWithFlags(unsigned flags) { return wide(NULL, "init", &(u64){0}); }
const char *nvmlErrorString(int status) { return "stand-in error"; }
int nvmlDeviceGetCount_v2(unsigned *count) { return narrow(NULL, "count", count); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, card_t *card) {
    static int cards[64];
    cards[index] = index;
    int status = wide((card_t)&cards[index], "handle", &(u64){0});
    if (status == SUCCESS) *card = (card_t)&cards[index];
    return status;
}

int nvmlDeviceGetUUID(card_t card, char *uuid, unsigned size) {
    return size < 96 ? INVALID_ARGUMENT : answer(card, "uuid", uuid);
}

int nvmlDeviceGetUtilizationRates(card_t card, unsigned rates[2]) { return narrow(card, "busy", &rates[0]); }
int nvmlDeviceGetPowerUsage(card_t card, unsigned *mw) { return narrow(card, "power", mw); }
int nvmlDeviceGetEnforcedPowerLimit(card_t card, unsigned *mw) { return narrow(card, "limit", mw); }
int nvmlDeviceGetPcieReplayCounter(card_t card, unsigned *count) { return narrow(card, "replays", count); }

int nvmlDeviceGetClockInfo(card_t card, int clock, unsigned *mhz) {
    return narrow(card, clock == 1 ? "sm_clock" : "other_clock", mhz);
}

int nvmlDeviceGetTotalEccErrors(card_t card, int uncorrected, int lifetime, u64 *count) {
    return wide(card, uncorrected && !lifetime ? "ecc_uncorrected" : "other_ecc", count);
}

typedef struct { unsigned id, scope; int64_t timestamp, latency; int type, status; u64 value; } field_t;

int nvmlDeviceGetFieldValues(card_t card, int count, field_t *fields) {
    for (field_t *field = fields; field < fields + count; field++) {
        field->type = 1; /* uiVal: the upper half of the union is not part of the value */
        field->value = 0xdead00000000;
        field->status = narrow(card, field->id == 82 ? "mem_temp" : "other_field", (unsigned *)&field->value);
    }
    return SUCCESS;
}

typedef struct { u64 total, free, used; } memory_t;

int nvmlDeviceGetMemoryInfo(card_t card, memory_t *memory) {
    u64 reserved;
    wide(card, "reserved", &reserved);
    wide(card, "used", &memory->used);
    memory->used += reserved;
    return wide(card, "total", &memory->total);
}

#ifdef OLD_DRIVER
int nvmlDeviceGetTemperature(card_t card, int sensor, unsigned *degrees) { return narrow(card, "temp", degrees); }
int nvmlDeviceGetCurrentClocksThrottleReasons(card_t card, u64 *bits) { return wide(card, "reasons", bits); }
#else
typedef struct { unsigned version; u64 total, reserved, free, used; } memory_v2_t;
typedef struct { unsigned version, sensor, degrees; } temperature_t;

int nvmlDeviceGetMemoryInfo_v2(card_t card, memory_v2_t *memory) {
    if (memory->version != (2 << 24 | sizeof *memory)) return VERSION_MISMATCH;
    wide(card, "reserved", &memory->reserved);
    wide(card, "used", &memory->used);
    return wide(card, "total", &memory->total);
}

int nvmlDeviceGetTemperatureV(card_t card, temperature_t *temperature) {
    if (temperature->version != (1 << 24 | sizeof *temperature)) return VERSION_MISMATCH;
    return narrow(card, "temp", &temperature->degrees);
}

int nvmlDeviceGetCurrentClocksEventReasons(card_t card, u64 *bits) { return wide(card, "reasons", bits); }
#endif
