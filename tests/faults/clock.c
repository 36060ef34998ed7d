/* Preloaded, this moves one process's wall clock by the seconds in the file CLOCK_STEP_FILE, which
 * a test may change at any time. Monotonic clocks go on as they do when a real clock is set. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static const volatile int64_t *step;

__attribute__((constructor)) static void map_step(void) {
    int fd = open(getenv("CLOCK_STEP_FILE"), O_RDONLY);
    step = mmap(nullptr, sizeof *step, PROT_READ, MAP_SHARED, fd, 0);
    if (step == MAP_FAILED) abort();
    close(fd);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    int result = syscall(SYS_clock_gettime, clock, now);
    if (!result && step && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE))
        now->tv_sec += *step;
    return result;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    TIMESPEC_TO_TIMEVAL(now, &exact);
    return 0;
}

time_t time(time_t *result) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    if (result) *result = exact.tv_sec;
    return exact.tv_sec;
}

/* Some builds of Python wait by the wall clock, and such a wait must follow its steps too. */
int sem_timedwait(sem_t *restrict semaphore, const struct timespec *restrict deadline) {
    constexpr int64_t second = 1'000'000'000;
    constexpr int64_t slice = second / 50;
    while (true) {
        struct timespec now, soon;
        clock_gettime(CLOCK_REALTIME, &now);
        clock_gettime(CLOCK_MONOTONIC, &soon);
        int64_t left = (deadline->tv_sec - now.tv_sec) * second + deadline->tv_nsec - now.tv_nsec;
        int64_t end = soon.tv_nsec + (left < 0 ? 0 : left < slice ? left : slice);
        soon = (struct timespec){soon.tv_sec + end / second, end % second};
        int result = sem_clockwait(semaphore, CLOCK_MONOTONIC, &soon);
        if (!result || errno != ETIMEDOUT || left <= slice) return result;
    }
}
