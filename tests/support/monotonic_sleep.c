/* libfaketime 0.9.10 shifts the deadline of a sleep on the monotonic clock even when it does not fake that
 * clock, so Python's time.sleep fails with EINVAL. Preloaded before it, this hands the call to the kernel. */
#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
    return syscall(SYS_clock_nanosleep, clock, flags, time, left) ? errno : 0;
}
